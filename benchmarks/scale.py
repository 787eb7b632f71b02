"""How time and memory grow: python benchmarks/scale.py [--scale 0.1] [--folder DIR]

`growth` preprocesses the clicks workload at 2M and 20M rows, and `training` trains on those with capped vocabularies.
`history` preprocesses 25M events with two joins and a history, stored as one row group, a tenth of them from one user.
`cluster` preprocesses 2M and 20M such events, with filters, on two Dask workers, and measures the client alone.
At full size each needs about 8 GB of disk, freed at the end.
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from measuring import TIERCEL, Measurement, measure
from workloads import write_workload

USERS, ITEMS, GENRES = 160_000, 60_000, 20
BUSIEST_SHARE = 0.1
CAPPED_VOCABULARIES = "events.categorical={C1..C26: {max_size: 50000}}"
FILTERS = "events.window=6500d", "users.min_events=3", "items.min_events=3", "split.by=user_time"
HISTORY_JOB = """\
version: 1
events: {path: events.parquet, time: time, label: {column: rating, at_least: 4}}
users: {id: user, path: users.parquet, categorical: [country], numeric: [age], history: {last: 50}}
items: {id: item, path: items.parquet, multi_hot: {genres: {separator: "|"}}}
split: {by: time}
retrieval: {model: two_tower}
ranking: {model: dlrm}
"""


def write_history_job(rows: int, folder: Path, row_group_size: int) -> Path:
    random = np.random.default_rng(0)
    folder.mkdir()
    users = np.where(random.random(rows) < BUSIEST_SHARE, 0, USERS * random.random(rows) ** 2).astype(np.int32)
    events = {
        "user": users,
        "item": (ITEMS * random.random(rows) ** 4).astype(np.int32),
        "time": random.integers(1_000_000_000, 1_600_000_000, rows),
        "rating": random.integers(1, 6, rows, np.int8),
    }
    pq.write_table(pa.table(events), folder / "events.parquet", row_group_size=row_group_size)
    countries = random.integers(0, 200, USERS).astype(str)
    pq.write_table(
        pa.table({"user": np.arange(USERS), "country": countries, "age": random.integers(18, 80, USERS)}),
        folder / "users.parquet",
    )
    genres = ["|".join(f"genre{n}" for n in random.integers(0, GENRES, 1 + item % 5)) for item in range(ITEMS)]
    pq.write_table(pa.table({"item": np.arange(ITEMS), "genres": genres}), folder / "items.parquet")
    (folder / "job.yaml").write_text(HISTORY_JOB)
    return folder / "job.yaml"


def preprocess(title: str, job: Path, *options: str) -> Measurement:
    cost = measure(TIERCEL, "preprocess", job, "--run-dir", job.with_name("run"), "--device", "cpu", *options)
    shutil.rmtree(job.parent)
    print(f"{title}: {cost.seconds:.1f} s, {cost.cpu_seconds:.1f} CPU s, peak {cost.peak_mib:,.0f} MiB", flush=True)
    return cost


def growth(scale: float, folder: Path) -> bool:
    small, large = (
        preprocess(f"clicks, {rows:,} rows", write_workload("clicks", rows, folder / "clicks"))
        for rows in (round(2e6 * scale), round(2e7 * scale))
    )
    time, memory = large.seconds / small.seconds, large.peak_mib / small.peak_mib
    print(f"ten times the rows: {time:.1f} times the time (at most 12), {memory:.2f} times the memory (at most 2)")
    return time <= 12 and memory <= 2 and large.peak_mib <= 1.5 * 1024


def training(scale: float, folder: Path) -> bool:
    peaks = []
    for rows in (round(2e6 * scale), round(2e7 * scale)):
        job = write_workload("clicks", rows, folder / "clicks")
        arguments = job, "--run-dir", job.with_name("run"), "--device", "cpu", "--set", CAPPED_VOCABULARIES
        measure(TIERCEL, "preprocess", *arguments)
        peaks.append(measure(TIERCEL, "train", *arguments).peak_mib)
        shutil.rmtree(job.parent)
        print(f"training on clicks, {rows:,} rows: peak {peaks[-1]:,.0f} MiB", flush=True)
    return peaks[1] < 1.25 * peaks[0]


def history(scale: float, folder: Path) -> bool:
    rows = round(25e6 * scale)
    job = write_history_job(rows, folder / "log", row_group_size=rows)
    return preprocess(f"joins and history, {rows:,} events", job).peak_mib < 4096


def cluster(scale: float, folder: Path) -> bool:
    from distributed import LocalCluster

    costs = []
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as workers:
        for rows in (round(2e6 * scale), round(2e7 * scale)):
            job = write_history_job(rows, folder / "log", row_group_size=250_000)
            options = f"--scheduler={workers.scheduler_address}", *(f"--set={setting}" for setting in FILTERS)
            costs.append(preprocess(f"a cluster's client, {rows:,} events", job, *options))
    return costs[1].peak_mib < 1.25 * costs[0].peak_mib and costs[1].cpu_seconds < 2 * costs[0].cpu_seconds


def main() -> None:
    checks = {"growth": growth, "training": training, "history": history, "cluster": cluster}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", choices=checks)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies every row count")
    parser.add_argument("--folder", type=Path, help="where the data goes meanwhile")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=args.folder) as folder:
        missed = [name for name in checks if args.only in (None, name) and not checks[name](args.scale, Path(folder))]
    sys.exit(f"Missed the target: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
