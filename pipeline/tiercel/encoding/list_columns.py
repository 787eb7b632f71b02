"""List columns as one flat array and the length of each row. A null list is an empty one."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def whole(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """The column as one array, copied only if it comes in several chunks."""
    if not isinstance(column, pa.ChunkedArray):
        return column
    if column.num_chunks == 0:
        return pa.nulls(0, column.type)
    return column.chunk(0) if column.num_chunks == 1 else pa.concat_arrays(column.chunks)


def is_list(column: pa.Array | pa.ChunkedArray) -> bool:
    """Whether it has any of Arrow's list types."""
    return isinstance(column.type, (pa.ListType, pa.LargeListType, pa.FixedSizeListType))


def lengths_of(lists: pa.Array) -> np.ndarray:
    """int64 [rows]."""
    if pa.types.is_null(lists.type) or len(lists) == 0:
        return np.zeros(len(lists), np.int64)
    return pc.list_value_length(lists).fill_null(0).to_numpy().astype(np.int64)


def elements_of(column: pa.Array) -> pa.Array:
    """The elements of a list column, or the values of any other."""
    return column.flatten() if is_list(column) else column


def as_lists(elements: pa.Array | np.ndarray, lengths: np.ndarray) -> pa.ListArray:
    """A list column from its elements, end to end, and the length of each row."""
    offsets = np.zeros(len(lengths) + 1, np.int32)
    np.cumsum(lengths, out=offsets[1:])
    return pa.ListArray.from_arrays(
        pa.array(offsets), elements if isinstance(elements, pa.Array) else pa.array(elements)
    )


def as_column(values: np.ndarray) -> pa.Array:
    """A vector as a plain column, a matrix as a list for each row."""
    return pa.array(values) if values.ndim == 1 else as_lists(values.ravel(), np.full(len(values), values.shape[1]))


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """`arange(start, start + length)` for each pair, end to end."""
    positions = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
    positions += np.arange(len(positions))
    return positions


def slice_rows(lists: pa.Array, start: int, end: int | None) -> tuple[pa.Array, np.ndarray]:
    """The elements and lengths of `row[start:end]` for each row."""
    lengths = lengths_of(lists)
    elements = lists.flatten() if is_list(lists) else pa.nulls(0)

    def position(bound: int) -> np.ndarray:
        return np.maximum(lengths + bound, 0) if bound < 0 else np.minimum(lengths, bound)

    first = position(start)
    kept = np.maximum((lengths if end is None else position(end)) - first, 0)
    if kept.sum() == len(elements):
        return elements, kept
    return elements.take(pa.array(ranges(np.cumsum(lengths) - lengths + first, kept))), kept


def pad_rows(elements: np.ndarray, lengths: np.ndarray, width: int, padding: object = 0) -> np.ndarray:
    """A [rows, width] matrix, padded at the end of each row."""
    matrix = np.full((len(lengths), width), padding, elements.dtype)
    matrix[np.arange(width, dtype=np.int32) < lengths.astype(np.int32)[:, None]] = elements
    return matrix
