"""`events.unfold`: a row that holds a list becomes one row for each element, in order."""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from tiercel.formats.raw import BadRow, RawBatch
from tiercel.values.arrow import Parsed, as_mask, decoded, is_list, is_text, list_lengths, matches
from tiercel.values.columns import Column
from tiercel.values.ids import as_text
from tiercel.values.limits import BLOCK_BYTES, MAX_LIST_LENGTH, PIECE_ROWS
from tiercel.values.list_values import as_lists
from tiercel.values.parsing import complaint, shown

_NO_SEPARATOR = "\0"  # where only some rows hold a list of structs, JSON's reader gives their fields as text


def unfolded(batch: RawBatch, columns: Mapping[str, Column], stored_as: Mapping[str, str]) -> Iterator[RawBatch]:
    """The batch unfolded along the list whose `position` is among the `columns`, or as it is if there is none.

    An empty list leaves one row of nulls, so that it is counted among the rows that are dropped.
    """
    positions = [output for output in stored_as if columns[output].kind == "position"]
    if not positions:
        yield batch
        return
    listed, column = stored_as[positions[0]], columns[positions[0]]
    raw = decoded(batch.columns[positions[0]])
    parsed = as_lists(raw, column.separator)
    lengths = list_lengths(parsed.values)
    problems = _problems(raw, parsed, column)

    lists, repeated = {}, {}
    for output in (output for output in stored_as if output not in positions):
        array, name = decoded(batch.columns[output]), stored_as[output]
        is_single = columns[output].kind not in ("id_list", "vector")
        if name == listed and is_single:
            lists[output] = parsed.values
        elif name.startswith(f"{listed}."):
            lists[output] = as_lists(array, _NO_SEPARATOR).values
        elif is_single and (parallel := _parallel_lists(array, columns[output], column.separator, lengths)):
            lists[output] = parallel
        else:
            repeated[output] = array
    for output, array in lists.items():
        for row in np.flatnonzero((list_lengths(array) != lengths) & as_mask(array.is_valid())).tolist():
            problems[row] = f"the lists in {stored_as[output]!r} and {listed!r} differ in length. Correct the row"

    malformed = [*batch.malformed, *(BadRow(batch.numbers[row], why, shown(raw, row)) for row, why in problems.items())]
    counts = np.maximum(lengths, 1)
    counts[list(problems)] = 0
    numbers = np.asarray(batch.numbers, np.int64)
    for rows, places in _slices(counts, sum(array.nbytes for array in repeated.values())):
        arrays = {output: array.take(rows) for output, array in repeated.items()}
        arrays |= {output: _elements(array, rows, places) for output, array in lists.items()}
        arrays |= dict.fromkeys(positions, pa.array((places + 1) * 10**6))
        yield RawBatch(arrays, numbers[rows].tolist(), malformed)
        malformed = []


def _problems(raw: pa.Array, lists: Parsed, column: Column) -> dict[int, str]:
    """What is wrong with each row whose list cannot be unfolded."""
    problems = {}
    for row in [] if lists.bad is None else np.flatnonzero(lists.bad).tolist():
        problems[row] = complaint(raw, row, column, lists).replace("the column's `separator`", "`unfold.separator`")
    for row in np.flatnonzero(list_lengths(lists.values) > MAX_LIST_LENGTH).tolist():
        problems[row] = f"the list in {column.name!r} has over {MAX_LIST_LENGTH:,} elements, the limit. Shorten it"
    return problems


def _slices(counts: np.ndarray, repeated_bytes: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each new row's old row and its place in that row's list. Repeating the other columns makes a batch larger."""
    rows = np.arange(len(counts)).repeat(counts)
    places = np.arange(len(rows)) - (counts.cumsum() - counts)[rows]
    row_bytes = repeated_bytes // max(len(counts), 1) + 1
    step = min(PIECE_ROWS, 4 * BLOCK_BYTES // row_bytes + 1)
    for start in range(0, max(len(rows), 1), step):
        yield rows[start : start + step], places[start : start + step]


def _parallel_lists(array: pa.Array, column: Column, separator: str | None, lengths: np.ndarray) -> pa.Array | None:
    """Another column's lists, if it holds a value for each element, as a list of times does beside one of items."""
    if is_list(array.type):
        return array if list_lengths(array).max(initial=0) > 1 else None  # TFRecord keeps any value in a list of one
    if not is_text(array.type) or array.null_count == len(array):
        return None
    is_bracketed = matches(as_text(array).drop_null(), r"(?s)^\[.*\]$").all()
    if column.kind in ("id", "text") and not is_bracketed:
        return None
    lists = as_lists(array, separator).values
    return lists if (list_lengths(lists) == lengths).mean() > 0.9 else None


def _elements(lists: pa.Array, rows: np.ndarray, places: np.ndarray) -> pa.Array:
    lengths = list_lengths(lists)
    starts = lengths.cumsum() - lengths
    return lists.flatten().take(pa.array(starts[rows] + places, mask=places >= lengths[rows]))
