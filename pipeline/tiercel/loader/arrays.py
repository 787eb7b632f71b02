"""Arrow columns as the arrays that Merlin models take, checked against the schema on the way."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from tiercel.errors import InputError

Batch = dict[str, np.ndarray]
Cut = Callable[[np.ndarray, np.ndarray], Sequence[Any]]  # an array's pieces between consecutive edges

RAGGED = -1
_BATCHES_CUT_AT_ONCE = 64


@dataclass(frozen=True)
class Ragged:
    """Lists of any lengths: their values end to end, and each row's length."""

    values: np.ndarray
    lengths: np.ndarray

    def __len__(self) -> int:
        return len(self.lengths)

    def take(self, rows: np.ndarray) -> "Ragged":
        """These rows, in this order."""
        lengths = self.lengths[rows]
        shift = (np.cumsum(self.lengths) - self.lengths)[rows] - (np.cumsum(lengths) - lengths)
        return Ragged(self.values[np.repeat(shift, lengths) + np.arange(lengths.sum())], lengths)


Column = np.ndarray | Ragged


def to_column(array: pa.Array, width: int | None, where: str) -> Column:
    """`width` is None for scalars, RAGGED, or the length to which shorter lists are padded."""
    if width is None:
        return _finite(array, where)
    values = _finite(array.flatten(), where)
    lengths = array.value_lengths().fill_null(0).to_numpy()
    if width == RAGGED:
        return Ragged(values, lengths)
    if (lengths == width).all():
        return values.reshape(len(array), width)
    if lengths.max() > width:
        raise InputError(f"{where} has a list of {lengths.max()}, but its schema says {width}. Cut it with ListSlice.")
    padded = np.zeros((len(array), width), values.dtype)
    padded[np.arange(width) < lengths[:, None]] = values
    return padded


def to_batch(table: pa.Table) -> Batch:
    """A table of encoded rows, whose lists have one length in each column."""
    batch = {}
    for name in table.column_names:
        array = table[name].combine_chunks()
        is_list = pa.types.is_nested(array.type)
        batch[name] = array.flatten().to_numpy().reshape(len(array), -1) if is_list else array.to_numpy()
    return batch


def join(pieces: list[Column], order: np.ndarray | None) -> Column:
    """One column of the pieces' rows, in the given order."""
    ragged = [piece for piece in pieces if isinstance(piece, Ragged)]
    if ragged:
        lists = Ragged(np.concatenate([p.values for p in ragged]), np.concatenate([p.lengths for p in ragged]))
        return lists if order is None else lists.take(order)
    rows = np.concatenate([piece for piece in pieces if isinstance(piece, np.ndarray)])
    if order is None:
        return rows
    return rows[order] if rows.ndim == 1 else rows.take(order, axis=0)  # Each is the faster by far in its case.


def views(array: np.ndarray, edges: np.ndarray) -> list[np.ndarray]:
    """The pieces between consecutive edges, with no copy."""
    return [array[start:stop] for start, stop in pairwise(edges.tolist())]


def split(columns: Mapping[str, Column], sizes: list[int], cut: Cut, offset_type: type = np.int32) -> Iterator[Batch]:
    """Consecutive batches. A ragged column becomes Merlin's pair of `__values` and `__offsets`."""
    bounds = np.r_[0, np.cumsum(sizes)]
    offsets = {name: np.r_[0, np.cumsum(c.lengths)] for name, c in columns.items() if isinstance(c, Ragged)}
    for first in range(0, len(sizes), _BATCHES_CUT_AT_ONCE):
        edges, pieces = bounds[first : first + _BATCHES_CUT_AT_ONCE + 1], {}
        for name, column in columns.items():
            if isinstance(column, Ragged):
                own = offsets[name]
                from_zero = np.concatenate([own[start : stop + 1] - own[start] for start, stop in pairwise(edges)])
                pieces[f"{name}__values"] = cut(column.values, own[edges])
                pieces[f"{name}__offsets"] = cut(
                    from_zero.astype(offset_type), edges - edges[0] + np.arange(len(edges))
                )
            else:
                pieces[name] = cut(column, edges)
        for batch in zip(*pieces.values(), strict=True):
            yield dict(zip(pieces, batch, strict=True))


def _finite(array: pa.Array, where: str) -> np.ndarray:
    values = array.to_numpy(zero_copy_only=False)
    if values.dtype.kind not in "iufb" and not array.null_count:
        raise InputError(f"{where} holds {array.type}, not numbers. Encode it, or leave it out of the schema.")
    if array.null_count or (values.dtype.kind == "f" and not np.isfinite(values).all()):
        raise InputError(f"{where} holds a null, NaN or infinity, which would ruin the weights. Fill it first.")
    return values
