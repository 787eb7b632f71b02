"""The bytes that a rank receives in a step of DLRM on `clicks`, at a global batch of 16,384.

Real ranks report theirs. `on paper` counts the same from the ids of one batch, for any number of ranks, beside what an
all-gather of every rank's gradients would bring.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from contest import LAUNCHERS, RANKS_BATCH, Contest
from tiercel.frameworks.traffic import all_reduce_bytes
from workloads import CATEGORIES, DLRM_DIM

ROWS = 200_000


def on_paper(ids: np.ndarray, ranks: int, dense_bytes: int) -> tuple[float, float]:
    """A rank's mean bytes, and those of an all-gather. `ids` is [batch, fields], with no id in two fields."""
    everyones = np.concatenate([np.unique(own) for own in np.array_split(ids, ranks)])
    holders, row_bytes, others = np.unique(everyones, return_counts=True)[1], 4 * DLRM_DIM, (ranks - 1) / ranks
    gathered = others * (4 * len(everyones) + row_bytes * np.count_nonzero(holders == 1))
    added = all_reduce_bytes(dense_bytes + row_bytes * np.count_nonzero(holders > 1), ranks)
    return gathered + added, others * len(everyones) * (4 + row_bytes) + (ranks - 1) * dense_bytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--ranks", type=int, nargs="+", default=[2, 4, 8])
    parser.add_argument("--frameworks", nargs="+", choices=LAUNCHERS, default=list(LAUNCHERS))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="tiercel-traffic-") as scratch:
        contest = Contest("clicks", ROWS, Path(scratch, "clicks"))
        for framework in arguments.frameworks:
            for ranks in arguments.ranks:
                result = contest.on_ranks(framework, ranks, pinned=False)
                print(f"{framework}, {ranks} ranks: {result['bytes_per_step'] / 1e6:.2f} MB", flush=True)
        rows = pq.read_table(Path(scratch, "clicks/run/processed/train/part-00000.parquet"), columns=CATEGORIES)
        ids = np.column_stack([rows[name].to_numpy().astype(np.int64) * len(CATEGORIES) for name in CATEGORIES])
        ids += np.arange(len(CATEGORIES))
        with np.load(Path(scratch, "clicks/run/bundle/weights/ranking.npz")) as weights:
            dense_bytes = sum(weights[name].nbytes for name in weights.files[1:])
    print(f"on paper, with {dense_bytes / 1e6:.2f} MB of dense weights")
    for batch in (RANKS_BATCH, 4 * RANKS_BATCH):
        for ranks in (2, 4, 8, 64):
            ours, gathered = on_paper(ids[:batch], ranks, dense_bytes)
            print(f"  batch {batch:,}, {ranks} ranks: {ours / 1e6:.2f} MB; by all-gather {gathered / 1e6:.2f} MB")


if __name__ == "__main__":
    main()
