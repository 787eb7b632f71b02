"""An epoch of batches, read one shuffle window ahead."""

from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Executor, ThreadPoolExecutor
from itertools import islice
from typing import Any

import numpy as np

from tiercel.hardware import usable_cores
from tiercel.loader.arrays import Batch, Column, Cut, join, split, views
from tiercel.loader.blocks import Parts
from tiercel.loader.schedule import Schedule, Window

WINDOW_ROWS = 1 << 19
WINDOW_BYTES = 1 << 27
MOST_THREADS = 8

# From each column's pieces, the order of their rows if shuffled, the batches' sizes and some threads, to batches.
# The call runs on the reading thread, and its result is iterated on the training one.
Assemble = Callable[[dict[str, list[Column]], np.ndarray | None, list[int], Executor], Iterable[dict[str, Any]]]


def plan(parts: Parts, batch_size: int, ranks: int, drop_last: bool) -> Schedule:
    """The schedule, with windows that are bounded in rows and in bytes."""
    window_rows = min(WINDOW_ROWS, WINDOW_BYTES // parts.bytes_per_row)
    return Schedule([block.rows for block in parts.blocks], batch_size, window_rows, ranks, drop_last)


def on_host(cut: Cut = views, offset_type: type = np.int32) -> Assemble:
    """Shuffles in the host's memory. `cut` turns a column into its batches' arrays or tensors."""

    def assemble(
        pieces: dict[str, list[Column]], order: np.ndarray | None, sizes: list[int], pool: Executor
    ) -> Iterable[Batch]:
        # Shuffling takes most of a window's time, and frees the interpreter's lock.
        names = list(pieces)
        joined = pool.map(lambda name: join(pieces.pop(name), order), names)
        return split(dict(zip(names, joined, strict=True)), sizes, cut, offset_type)

    return assemble


def stream(
    parts: Parts, schedule: Schedule, rank: int, seed: tuple[int, ...] | None, first_step: int, assemble: Assemble
) -> Generator[dict[str, Any], None, None]:
    """A rank's batches from `first_step` on, shuffled if there is a seed. A step with no rows gives an empty dict."""

    def load(window: Window) -> Iterable[dict[str, Any]]:
        if not window.spans:
            return [{} for _ in window.batch_sizes]
        order = pool.submit(_order, window, rank, seed)
        batches = assemble(parts.read(window.spans, pool.map), order.result(), window.batch_sizes, pool)
        return islice(batches, max(0, first_step - window.first_step), None)

    windows = [w for w in _windows(schedule, rank, seed) if w.first_step + len(w.batch_sizes) > first_step]
    if not windows:
        return
    # A future always ends, with a result or an error, so the consumer cannot wait for a reader that is gone.
    with (
        ThreadPoolExecutor(min(usable_cores(), MOST_THREADS), "tiercel-loader-pool") as pool,
        ThreadPoolExecutor(1, "tiercel-loader") as reader,
    ):
        ahead = reader.submit(load, windows[0])
        for window in windows[1:]:
            batches = ahead.result()
            ahead = reader.submit(load, window)
            yield from batches
        yield from ahead.result()


def first_rows(parts: Parts, schedule: Schedule, rank: int, seed: tuple[int, ...] | None) -> Batch:
    """The stream's first batch. Only its own rows are gathered, and no second window is read."""
    window = _windows(schedule, rank, seed)[0]
    order, rows = _order(window, rank, seed), window.batch_sizes[0]
    wanted = np.arange(rows) if order is None else order[:rows]
    columns = {name: join(pieces, wanted) for name, pieces in parts.read(window.spans).items()}
    return next(split(columns, [rows], views))


def _windows(schedule: Schedule, rank: int, seed: tuple[int, ...] | None) -> list[Window]:
    return schedule.windows(rank, None if seed is None else np.random.default_rng(seed))


def _order(window: Window, rank: int, seed: tuple[int, ...] | None) -> np.ndarray | None:
    if seed is None:
        return None
    return np.random.default_rng([*seed, window.first_step, rank, 1]).permutation(sum(window.batch_sizes))
