"""`tiercel recommend`, whole process, beside a bare chunked NumPy product with argpartition.

The command scans the catalogue for every user: only the server reads the lists that a bundle stores.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from embeddings import write_synthetic_bundle
from tiercel.bundle import layout

CHUNK_USERS = 512


def time_numpy(bundle: Path, k: int) -> tuple[float, float]:
    """Wall and CPU seconds. It leaves nothing out, orders nothing and writes nothing."""
    users, items = np.load(bundle / layout.USER_VECTORS), np.load(bundle / layout.ITEM_VECTORS)
    wall, cpu = time.perf_counter(), time.process_time()
    for start in range(0, len(users), CHUNK_USERS):
        np.argpartition(users[start : start + CHUNK_USERS] @ items.T, -k, axis=1)
    return time.perf_counter() - wall, time.process_time() - cpu


def time_tiercel(bundle: Path, k: int, output: Path) -> tuple[float, float, float]:
    """Wall seconds, CPU seconds and peak MiB."""
    started = time.perf_counter()
    child = subprocess.Popen([sys.executable, "-m", "tiercel", "recommend", bundle, f"--k={k}", "--output", output])
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit("tiercel recommend failed")
    return time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--users", type=int, default=160_000)
    parser.add_argument("--items", type=int, default=50_000)
    parser.add_argument("--k", type=int, default=10)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        bundle = write_synthetic_bundle(Path(folder), args.users, args.items)
        wall, cpu, peak = time_tiercel(bundle, args.k, Path(folder, "recommendations.csv"))
        numpy_wall, numpy_cpu = time_numpy(bundle, args.k)
    print(f"{args.users:,} users, {args.items:,} items, top {args.k}")
    print(f"tiercel recommend  {wall:6.1f} s  {cpu:6.1f} CPU s  peak {peak:,.0f} MiB")
    print(f"bare NumPy         {numpy_wall:6.1f} s  {numpy_cpu:6.1f} CPU s")
    print(f"ratio              {wall / numpy_wall:6.2f}    {cpu / numpy_cpu:6.2f}")


if __name__ == "__main__":
    main()
