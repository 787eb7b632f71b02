"""The files by which tasks hand on their results.

Each is written by one task, and appears whole or not at all. So a task can be repeated, and two machines never write
into one file, which a network file system would not keep apart.
"""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa


@contextmanager
def replacing(path: Path, scratch: Path) -> Iterator[Path]:
    """Yields a path under `scratch` to write to. A killed task leaves its half-written file there."""
    partial = scratch / f"{uuid.uuid4().hex}.partial"
    yield partial
    partial.replace(path)


def write_array(path: Path, values: np.ndarray) -> None:
    """The values' bytes, with no header."""
    with replacing(path, path.parent) as partial:
        partial.write_bytes(np.ascontiguousarray(values).view(np.uint8).data)


def write_tables(path: Path, tables: Iterator[pa.Table]) -> None:
    """As an Arrow stream. There has to be one table, though it may be empty, for its schema."""
    first = next(tables)
    with (
        replacing(path, path.parent) as partial,
        pa.OSFile(str(partial), "wb") as file,
        pa.ipc.new_stream(file, first.schema) as writer,
    ):
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)


def map_array(path: Path, dtype: np.dtype) -> np.ndarray:
    """Read-only. Its pages leave the process's memory with the array."""
    return np.memmap(path, dtype, "r").view(np.ndarray) if path.stat().st_size else np.zeros(0, dtype)


def read_range(path: Path, dtype: np.dtype, start: int, stop: int) -> np.ndarray:
    """The values `start` to `stop`."""
    return np.fromfile(path, dtype, stop - start, offset=start * dtype.itemsize)
