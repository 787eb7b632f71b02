"""A DLRM with a table of 1.5 GB, and as much again for Adagrad, in one process and sharded over ranks.

Each line has the peak memory of every training process, and the test AUC.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from measuring import TIERCEL, measure

DIM, ROWS = 64, 300_000
JOB = """version: 1
events:
  path: events.parquet
  label: click
  categorical: {{a: {{hash_buckets: {buckets}, min_count: 2}}, b: {{}}, c: {{}}}}
split: {{by: row_order}}
ranking: {{model: dlrm, embedding_dim: {dim}, epochs: 2}}
"""


def write_job(folder: Path, gigabytes: float) -> None:
    """The rare ids of one column are hashed over all the table's rows."""
    rng = np.random.default_rng(0)
    a, b, c = rng.zipf(1.1, ROWS), rng.integers(0, 2_000, ROWS), rng.integers(0, 300, ROWS)
    logits = np.sin(a % 1_000) + rng.normal(size=2_000)[b] + np.sin(b % 7 * (c % 5))
    events = {"a": a, "b": b, "c": c, "click": rng.random(ROWS) < 1 / (1 + np.exp(1 - logits))}
    pd.DataFrame(events).to_parquet(folder / "events.parquet")
    (folder / "job.yaml").write_text(JOB.format(buckets=int(gigabytes * 1e9 / (4 * DIM)), dim=DIM))


def peaks_of(command: list[str], folder: Path) -> list[float]:
    """In GiB, for each process that has loaded a framework."""
    peaks: dict[int, int] = {}
    with (
        tempfile.TemporaryFile("w+") as log,
        psutil.Popen(command, cwd=folder, stdout=log, stderr=subprocess.STDOUT) as job,
    ):
        while job.poll() is None:
            with suppress(psutil.Error, OSError, IndexError):
                for process in (job, *job.children(recursive=True)):
                    status = Path(f"/proc/{process.pid}/status").read_text()
                    peaks[process.pid] = int(status.split("VmHWM:")[1].split()[0])
            time.sleep(0.1)
        log.seek(0)
        if job.returncode:
            raise SystemExit(log.read()[-3000:])
    return sorted(peak / 2**20 for peak in peaks.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=1.5)
    parser.add_argument(
        "--runs", nargs="+", default=["tensorflow", "1", "2", "3"], help="PyTorch's ranks, or tensorflow"
    )
    options = parser.parse_args()
    for name in options.runs:
        with tempfile.TemporaryDirectory(prefix="tiercel-bench-") as scratch:
            write_job(folder := Path(scratch), options.gigabytes)
            measure(TIERCEL, "preprocess", "job.yaml", cwd=folder)
            ranks, started = int(name) if name.isdigit() else 1, time.monotonic()
            launcher = ["-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={ranks}"] * (ranks > 1)
            keys = [f"framework={'torch' if name.isdigit() else name}", *["shard_embeddings=true"] * (ranks > 1)]
            command = [
                sys.executable,
                *launcher,
                "-m",
                "tiercel",
                "train",
                "job.yaml",
                *(f"--set=training.{key}" for key in keys),
            ]
            peaks = ", ".join(f"{peak:.2f}" for peak in peaks_of(command, folder)[-ranks:])
            auc = json.loads((folder / "runs/job/metrics.json").read_text())["ranking"]["test"]["auc"]
            print(f"{name}: {peaks} GiB, AUC {auc:.4f}, {time.monotonic() - started:.0f} s", flush=True)


if __name__ == "__main__":
    main()
