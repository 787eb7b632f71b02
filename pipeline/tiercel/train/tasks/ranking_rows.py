"""A split's rows, each with its user. They depend neither on the workers nor on how the parts are cut."""

from collections.abc import Callable, Iterator
from itertools import groupby
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from merlin.schema import Schema

from tiercel.loader.arrays import Batch
from tiercel.loader.blocks import BLOCK_ROWS, Parts, parquet_files
from tiercel.loader.schedule import Span
from tiercel.models.columns import row_shape
from tiercel.models.targets import Target
from tiercel.store.processed import SESSION, USER_NUM
from tiercel.tabular.columns import take

# The column that tells independent cases apart: a row's user or, in a job without users, its position in the split.
CASE = "\0case"
# However large the split is, only this many evenly spaced stretches of BLOCK_ROWS rows are drawn from.
STRETCHES = 16


def read_rows(folder: Path, columns: Schema, wanted: range) -> Iterator[Batch]:
    """The `wanted` rows of the parts in `folder`, in pieces of bounded size, with CASE and any SESSION."""
    return _read(
        _parts(parquet_files(folder), columns), wanted.start, wanted.stop, lambda start, stop: np.arange(start, stop)
    )


def read_sample(files: list[Path], columns: Schema, most: int, seed: int, beat: Callable[[], None]) -> Batch:
    """At most `most` rows of these parts, in their order there, with CASE."""
    parts, pieces = _parts(files, columns), []
    rows = sum(block.rows for block in parts.blocks)
    positions = _positions(rows, most, np.random.default_rng(seed))
    for piece in _read(parts, 0, rows, lambda *ends: positions[slice(*positions.searchsorted(ends))]):
        pieces.append(piece)
        beat()
    return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}


def labelled(rows: Batch, target: Target) -> tuple[Batch, np.ndarray | None]:
    """The rows that count for a label, and how much, with a mean of 1. None if all count alike."""
    if (weights := target.weights_in(rows)) is None:
        return rows, None
    kept = weights > 0
    return take(rows, kept), weights[kept] / weights[kept].mean(dtype=np.float64) if kept.any() else None


def _parts(files: list[Path], columns: Schema) -> Parts:
    widths = {column.name: next(iter(row_shape(column)), None) for column in columns}
    return Parts(files, widths | dict.fromkeys(sorted({USER_NUM, SESSION} & set(pq.read_schema(files[0]).names))))


def _read(parts: Parts, first: int, last: int, between: Callable[[int, int], np.ndarray]) -> Iterator[Batch]:
    """A piece for each block. `between` gives the wanted positions from one up to another."""
    starts = np.cumsum([0, *(block.rows for block in parts.blocks)])
    ends = starts.clip(first, last)
    wanted = [number for number in range(len(parts.blocks)) if len(between(ends[number], ends[number + 1]))]
    # A large row group is read from its start, so a few of its blocks are taken in one pass.
    for _, neighbours in groupby(wanted, lambda number: number // 4):
        numbers = list(neighbours)
        read = parts.read([Span(number, 0, parts.blocks[number].rows) for number in numbers])
        rows = {name: np.concatenate([own for own in read[name] if isinstance(own, np.ndarray)]) for name in read}
        held = np.concatenate([np.arange(starts[number], starts[number + 1]) for number in numbers])
        rows[CASE] = rows.pop(USER_NUM, held)
        for number in numbers:
            yield take(rows, held.searchsorted(between(ends[number], ends[number + 1])))


def _positions(rows: int, most: int, rng: np.random.Generator) -> np.ndarray:
    if rows <= STRETCHES * BLOCK_ROWS:
        candidates = np.arange(rows)
    else:
        firsts = np.linspace(0, rows - BLOCK_ROWS, STRETCHES).astype(np.int64)
        candidates = (firsts[:, None] + np.arange(BLOCK_ROWS)).ravel()
    return np.sort(rng.permutation(candidates)[:most])
