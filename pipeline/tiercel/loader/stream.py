"""An epoch of batches, read one window ahead."""

from collections.abc import Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import numpy as np
import pyarrow as pa

from tiercel.loader.arrays import Batch, Cut, join, split
from tiercel.loader.blocks import Parts
from tiercel.loader.schedule import Schedule, Window

WINDOW_ROWS = 1 << 19
WINDOW_BYTES = 1 << 27
MOST_THREADS = 4


def plan(parts: Parts, batch_size: int, ranks: int, drop_last: bool) -> Schedule:
    window_rows = min(WINDOW_ROWS, WINDOW_BYTES // parts.bytes_per_row)
    return Schedule([block.rows for block in parts.blocks], batch_size, window_rows, ranks, drop_last)


def stream(
    parts: Parts, schedule: Schedule, rank: int, seed: tuple[int, ...] | None, first_step: int, cut: Cut
) -> Generator[Batch, None, None]:
    """A rank's batches from `first_step` on, shuffled if there is a seed. A step with no rows gives an empty dict."""

    def load(window: Window) -> Iterable[Batch]:
        if not window.spans:
            return [{} for _ in window.batch_sizes]
        rows = sum(window.batch_sizes)
        order = None if seed is None else np.random.default_rng([*seed, window.first_step, rank, 1]).permutation(rows)
        pieces = parts.read(window.spans)
        # Shuffling takes most of a window's time, and frees the interpreter's lock.
        with ThreadPoolExecutor(min(pa.cpu_count(), MOST_THREADS), "tiercel-shuffle") as pool:
            joined = pool.map(lambda name: join(pieces.pop(name), order), parts.widths)
            columns = dict(zip(parts.widths, joined, strict=True))
        return islice(split(columns, window.batch_sizes, cut), max(0, first_step - window.first_step), None)

    windows = schedule.windows(rank, None if seed is None else np.random.default_rng(seed))
    windows = [window for window in windows if window.first_step + len(window.batch_sizes) > first_step]
    if not windows:
        return
    # A future always ends, with a result or an error, so the consumer cannot wait for a reader that is gone.
    with ThreadPoolExecutor(1, "tiercel-loader") as reader:
        ahead = reader.submit(load, windows[0])
        for window in windows[1:]:
            batches = ahead.result()
            ahead = reader.submit(load, window)
            yield from batches
        yield from ahead.result()
