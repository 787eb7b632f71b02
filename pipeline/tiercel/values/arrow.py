"""Arrow idioms that the value rules share."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# `NA` is left out: it is Namibia, North America and somebody's id.
NULL_IDS = ("", "NULL", "null", "Null", "\\N", "NaN", "nan", "None", "N/A", "n/a", "#N/A", "<NA>", "(null)")
_NULL_MARKS = ("na", "n.a.", "nat", "nil", "-", "--", "\u2013", "\u2014", "?", ".")
NULL_VALUES = (*{word.lower() for word in NULL_IDS}, *_NULL_MARKS)


class Parsed(NamedTuple):
    """Typed values. Where `bad` is set, the value broke a rule, and `problem` completes "the value ..."."""

    values: pa.Array
    bad: np.ndarray | None = None
    problem: str = ""


def array_of(values: Sequence[Any]) -> pa.Array:
    """Single Python values in their own type, or as text where they have several."""
    try:
        return pa.array(values)
    except (pa.ArrowException, OverflowError):
        return pa.array([value if value is None or isinstance(value, bytes) else str(value) for value in values])


def is_list(kind: pa.DataType) -> bool:
    """Any of Arrow's list types."""
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def is_text(kind: pa.DataType) -> bool:
    """Any of Arrow's types for strings or bytes."""
    return str(kind) in ("string", "large_string", "string_view", "binary", "large_binary", "binary_view")


def decoded(array: pa.Array) -> pa.Array:
    """The values of a dictionary array, or any other array as it is."""
    return array.dictionary.take(array.indices) if pa.types.is_dictionary(array.type) else array


def as_mask(flags: pa.Array) -> np.ndarray:
    """Booleans for NumPy, with null as false."""
    return pc.fill_null(flags, False).to_numpy(zero_copy_only=False)


def matches(text: pa.Array, pattern: str) -> np.ndarray:
    """Which values hold a match of the RE2 pattern."""
    return as_mask(pc.match_substring_regex(text, pattern))


def null_where(array: pa.Array, mask: np.ndarray) -> pa.Array:
    """The array with nulls where `mask` is set."""
    return array.take(pa.array(np.arange(len(array)), mask=mask)) if mask.any() else array


def may_contain(text: pa.Array, character: bytes) -> bool:
    """One scan of the bytes, far cheaper than a test of each value."""
    data = text.buffers()[2]
    return data is not None and bool((np.frombuffer(data, np.uint8) == ord(character)).any())


def without_null_words(text: pa.Array) -> pa.Array:
    """Trimmed text for a number, flag or time, with every spelling of null made null."""
    text = pc.utf8_trim_whitespace(text.cast(pa.string()))
    return null_where(text, as_mask(pc.is_in(pc.utf8_lower(text), value_set=pa.array(NULL_VALUES))))


def list_lengths(lists: pa.Array) -> np.ndarray:
    """Each list's length, with 0 for null."""
    return pc.fill_null(pc.list_value_length(lists), 0).to_numpy()


def lists_of(lengths: np.ndarray, values: pa.Array, null: np.ndarray) -> pa.Array:
    """`values` cut into lists of these lengths, which are null where `null` is set."""
    offsets = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    return pa.ListArray.from_arrays(pa.array(offsets, mask=np.append(null, False) if null.any() else None), values)


def keep_elements(lists: pa.Array, elements: pa.Array, kept: np.ndarray) -> pa.Array:
    """Lists of the kept `elements`, which stand in for those of `lists`."""
    rows = np.arange(len(lists)).repeat(list_lengths(lists))[kept]
    return lists_of(np.bincount(rows, minlength=len(lists)), elements.filter(pa.array(kept)), as_mask(lists.is_null()))
