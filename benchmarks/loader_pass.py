"""Time one shuffled pass of a loader, with its construction. Usage: loader_pass.py stock|tiercel FOLDER BATCH_SIZE"""

import json
import sys
import time

import merlin.models.tf as mm
from merlin.io import Dataset

from tiercel.loader import Loader


def main(system: str, folder: str, batch_size: int) -> None:
    dataset = Dataset(folder, engine="parquet")
    started = time.perf_counter()
    loader = {"stock": mm.Loader, "tiercel": Loader}[system](dataset, batch_size, shuffle=True)
    batches = sum(1 for _ in loader)
    seconds = time.perf_counter() - started
    if batches * batch_size < dataset.num_rows:
        sys.exit(f"{batches} batches cannot hold all {dataset.num_rows} rows.")
    print(json.dumps({"rows_per_second": dataset.num_rows / seconds}))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
