"""Arrays that are too large to copy. They are mapped from disk, and read a block at a time.

A process is charged for every page of a map that it has touched, so each block is let go of once it has been used.
"""

import itertools
import math
import mmap
import uuid
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Protocol

import numpy as np

LARGE_BYTES = 1 << 26
BLOCK_BYTES = 1 << 24


class Rows(Protocol):
    """An array, or what gives one's rows on request."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, rows: Any, /) -> Any: ...


def is_large(shape: tuple[int, ...]) -> bool:
    """For float32."""
    return 4 * math.prod(shape) >= LARGE_BYTES


def blocks(rows: Rows, span: range | None = None) -> Iterator[tuple[slice, np.ndarray]]:
    """All the rows, or those of a `span`, with their places. A block is valid until the next is asked for."""
    span = range(rows.shape[0]) if span is None else span
    step = _rows_in_a_block(rows)
    for start in range(span.start, span.stop, step):
        place = slice(start, min(start + step, span.stop))
        yield place, rows[place]
        release(rows)


def take_rows(table: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """[*ids.shape, dim]"""
    distinct, places = np.unique(ids, return_inverse=True)
    found = np.empty((len(distinct), *table.shape[1:]), table.dtype)
    # The kernel maps up to 2 MiB around each row that is read, so a few scattered rows would bring in the whole table.
    starts = np.flatnonzero(np.diff(distinct // _rows_in_a_block(table), prepend=-1))
    for start, stop in itertools.pairwise([*starts, len(distinct)]):
        found[start:stop] = table[distinct[start:stop]]
        release(table)
    return found[places.reshape(ids.shape)]


def _rows_in_a_block(rows: Rows) -> int:
    return max(BLOCK_BYTES // (4 * math.prod(rows.shape[1:]) or 1), 1)


def release(held: object) -> None:
    """Give back the pages of a map, or of an array over one. They are read again if they are needed."""
    while isinstance(held, np.ndarray | memoryview):
        held = held.base if isinstance(held, np.ndarray) else held.obj
    if isinstance(held, mmap.mmap):
        held.madvise(mmap.MADV_DONTNEED)


def pieces(content: bytes | mmap.mmap) -> Iterator[bytes]:
    """A file's bytes, a block at a time."""
    for start in range(0, len(content), BLOCK_BYTES):
        yield content[start : start + BLOCK_BYTES]
        release(content)


def new_file(folder: Path, shape: tuple[int, ...]) -> np.memmap:
    """A float32 array in a file of its own, for `write_rows`. The file is deleted when the array is."""
    path = folder / f"{uuid.uuid4().hex}.bin"
    with path.open("wb") as file:
        file.truncate(4 * math.prod(shape))
    array = np.memmap(path, np.float32, "r", shape=shape)
    weakref.finalize(array._mmap, path.unlink, missing_ok=True)  # type: ignore[attr-defined]
    return array


def write_rows(path: Any, first_row: int, values: np.ndarray) -> None:
    """Into a `new_file`. Not through its map, where a full disk would end the process."""
    with Path(path).open("r+b") as file:
        file.seek(4 * first_row * math.prod(values.shape[1:]))
        file.write(np.ascontiguousarray(values, np.float32).data)


def copied(rows: Rows, folder: Path | None) -> np.ndarray:
    """A large array's copy goes into `folder`, if there is one."""
    if folder is None or not is_large(rows.shape):
        return np.array(rows[...])
    return on_disk(rows, folder)


def on_disk(rows: Rows, folder: Path) -> np.memmap:
    """A copy that any process can map, however small it is."""
    copy = new_file(folder, rows.shape)
    for place, values in blocks(rows):
        write_rows(copy.filename, place.start, values)
    return copy
