"""How the whole job's time and memory grow with the events and with the items, at default settings.

The log is synthetic. It has tastes, runs of related items and a long tail, so that the signals and the transformer have
something to find. There is a user for every 50 events.
"""

import argparse
import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from measuring import TIERCEL, Measurement, describe_machine, measure

EVENTS_A_USER, TASTES, FOLLOWS, ROWS_A_GROUP = 50, 50, 0.4, 250_000
SIZES = {"base": (1_000_000, 50_000), "items": (1_000_000, 500_000), "events": (10_000_000, 50_000)}
JOB = """\
version: 1
events: {path: events.parquet, time: time, label: {column: rating, at_least: 3}}
users: {id: user}
items: {id: item, path: items.parquet, categorical: [category], numeric: [price]}
retrieval: {model: two_tower}
ranking: {model: dlrm}
"""


def write_log(events: int, items: int, folder: Path) -> Path:
    """Returns the job file."""
    rng, shape = np.random.default_rng(0), (events // EVENTS_A_USER, EVENTS_A_USER)
    users = np.arange(shape[0])[:, None].repeat(EVENTS_A_USER, axis=1)
    # Item n belongs to taste n % TASTES, and the lower n is, the more popular.
    chosen = (items // TASTES * rng.random(shape) ** 3).astype(np.int64) * TASTES + users % TASTES
    for place in range(1, EVENTS_A_USER):
        follows = rng.random(shape[0]) < FOLLOWS
        chosen[follows, place] = (chosen[follows, place - 1] + TASTES) % items
    ratings = np.clip(np.rint(3.5 + rng.normal(0, 0.7, items)[chosen] + rng.normal(0, 1, shape)), 1, 5).astype(np.int8)
    times = np.sort(rng.integers(1_700_000_000, 1_730_000_000, shape), axis=1)
    log = pa.table({"user": users.ravel(), "item": chosen.ravel(), "time": times.ravel(), "rating": ratings.ravel()})
    folder.mkdir()
    pq.write_table(log.sort_by("time"), folder / "events.parquet", row_group_size=ROWS_A_GROUP)
    catalogue = {"item": np.arange(items), "category": np.arange(items) % (4 * TASTES), "price": rng.random(items)}
    pq.write_table(pa.table(catalogue), folder / "items.parquet")
    (folder / "job.yaml").write_text(JOB)
    return folder / "job.yaml"


def run(events: int, items: int, folder: Path, framework: str) -> Measurement:
    job = write_log(events, items, folder)
    cost = measure(TIERCEL, "run", job, "--run-dir", folder / "run", f"--set=training.framework={framework}")
    metrics = json.loads((folder / "run/metrics.json").read_text())
    stages = ", ".join(f"{stage} {seconds:.0f}" for stage, seconds in metrics["seconds"].items())
    print(f"{events:,} events, {items:,} items: {cost.seconds:.0f} s ({stages}), {cost.peak_mib:,.0f} MiB", flush=True)
    print(f"  the lists come from {', '.join(metrics['retrieval']['signals']['weights'] or ['towers'])}", flush=True)
    shutil.rmtree(folder)
    return cost


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--framework", choices=["tensorflow", "torch"], default="tensorflow")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the events and the items")
    arguments = parser.parse_args()
    scale = arguments.scale
    print(describe_machine(), flush=True)
    with tempfile.TemporaryDirectory(prefix="tiercel-growth-") as scratch:
        costs = {
            name: run(round(events * scale), round(items * scale), Path(scratch, name), arguments.framework)
            for name, (events, items) in SIZES.items()
        }
    base = costs.pop("base")
    for name, cost in costs.items():
        time, memory = cost.seconds / base.seconds, cost.peak_mib / base.peak_mib
        print(f"ten times the {name}: {time:.1f} times the time, {memory:.1f} times the memory")


if __name__ == "__main__":
    main()
