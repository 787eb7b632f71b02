"""A bounded sample of a split's rows, in memory. It depends neither on the workers nor on how the parts are cut."""

from collections.abc import Callable
from itertools import groupby
from pathlib import Path

import numpy as np
from merlin.schema import Schema

from tiercel.loader.arrays import Batch
from tiercel.loader.blocks import BLOCK_ROWS, Parts, parquet_files
from tiercel.loader.schedule import Span
from tiercel.models.columns import row_shape

# However large the split is, only this many evenly spaced stretches of BLOCK_ROWS rows are drawn from.
STRETCHES = 16


def read_sample(folder: Path, columns: Schema, most: int, seed: int, beat: Callable[[], None]) -> Batch:
    """At most `most` rows of the parts in `folder`, in their order there."""
    widths = {column.name: next(iter(row_shape(column)), None) for column in columns}
    parts = Parts(parquet_files(folder), widths)
    starts = np.cumsum([0, *(block.rows for block in parts.blocks)])
    positions = _positions(int(starts[-1]), most, np.random.default_rng(seed))
    by_block = np.split(positions, np.searchsorted(positions, starts[1:-1]))
    wanted = [number for number, own in enumerate(by_block) if len(own)]
    pieces: dict[str, list[np.ndarray]] = {name: [] for name in widths}
    # A large row group is read from its start, so a few of its blocks are taken in one pass.
    for _, neighbours in groupby(wanted, lambda number: number // 4):
        numbers = list(neighbours)
        read = parts.read([Span(number, 0, parts.blocks[number].rows) for number in numbers])
        held = np.concatenate([np.arange(starts[number], starts[number + 1]) for number in numbers])
        chosen = np.searchsorted(held, np.concatenate([by_block[number] for number in numbers]))
        for name, arrays in read.items():
            pieces[name].append(np.concatenate([own for own in arrays if isinstance(own, np.ndarray)])[chosen])
        beat()
    return {name: np.concatenate(own) for name, own in pieces.items()}


def _positions(rows: int, most: int, rng: np.random.Generator) -> np.ndarray:
    if rows <= STRETCHES * BLOCK_ROWS:
        candidates = np.arange(rows)
    else:
        firsts = np.linspace(0, rows - BLOCK_ROWS, STRETCHES).astype(np.int64)
        candidates = (firsts[:, None] + np.arange(BLOCK_ROWS)).ravel()
    return np.sort(rng.permutation(candidates)[:most])
