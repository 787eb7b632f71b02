"""`tiercel recommend`, whole process, beside a bare chunked NumPy product with argpartition.

By default k is past the lists that a bundle stores, so that the command scans the catalogue for every user.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

from embeddings import write_synthetic_bundle
from measuring import TIERCEL, measure
from tiercel.bundle import layout

CHUNK_USERS = 512


def time_numpy(bundle: Path, k: int) -> tuple[float, float]:
    """Wall and CPU seconds. It leaves nothing out, orders nothing and writes nothing."""
    users, items = (
        np.load(bundle / layout.USER_VECTORS.format("towers")),
        np.load(bundle / layout.SIGNAL_ARRAY.format("towers", "item_vectors")),
    )
    wall, cpu = time.perf_counter(), time.process_time()
    for start in range(0, len(users), CHUNK_USERS):
        np.argpartition(users[start : start + CHUNK_USERS] @ items.T, -k, axis=1)
    return time.perf_counter() - wall, time.process_time() - cpu


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--users", type=int, default=160_000)
    parser.add_argument("--items", type=int, default=50_000)
    parser.add_argument("--k", type=int, default=layout.READY_K + 1)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        bundle = write_synthetic_bundle(Path(folder), args.users, args.items)
        own = measure(TIERCEL, "recommend", bundle, "--k", args.k, "--output", Path(folder, "recommendations.csv"))
        numpy_wall, numpy_cpu = time_numpy(bundle, args.k)
    print(f"{args.users:,} users, {args.items:,} items, top {args.k}")
    print(f"tiercel recommend  {own.seconds:6.1f} s  {own.cpu_seconds:6.1f} CPU s  peak {own.peak_mib:,.0f} MiB")
    print(f"bare NumPy         {numpy_wall:6.1f} s  {numpy_cpu:6.1f} CPU s")
    print(f"ratio              {own.seconds / numpy_wall:6.2f}    {own.cpu_seconds / numpy_cpu:6.2f}")


if __name__ == "__main__":
    main()
