"""One spelling for each id: 7, "7" and 7.0 are the same, as are the two Unicode forms of "é". "007" is another."""

import uuid

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tiercel.encoding.unicode import composed
from tiercel.values.arrow import Parsed, as_mask, decoded, matches, may_contain, null_where
from tiercel.values.limits import MAX_ID_BYTES

ROUNDED = "is an id that was stored as a floating-point number and has lost digits. Export the column as text"
TOO_LONG = f"is longer than {MAX_ID_BYTES:,} bytes, the limit for an id or a category. Shorten it"
_DICTIONARY = pa.dictionary(pa.int32(), pa.string())


def parse_ids(array: pa.Array) -> Parsed:
    """Ids as int64 where they are stored as whole numbers, and otherwise as text."""
    kind = array.type
    if pa.types.is_dictionary(kind):
        return _from_dictionary(array)
    if pa.types.is_integer(kind):
        too_large = kind == pa.uint64() and (pc.max(array).as_py() or 0) >= 2**63
        return Parsed(array.cast(pa.string() if too_large else pa.int64()))
    if pa.types.is_floating(kind):
        return _from_floats(array)
    return _from_text(as_text(array))


def as_text(array: pa.Array) -> pa.Array:
    """Single values of any type as strings."""
    array = decoded(array)
    if array.type == pa.string():
        return array
    if pa.types.is_decimal(array.type):
        return pa.array([None if value is None else f"{value:f}" for value in array.to_pylist()], pa.string())
    if pa.types.is_nested(array.type):
        raise pa.ArrowNotImplementedError("not single values")
    if isinstance(array, pa.ExtensionArray):
        if array.type.extension_name == "arrow.uuid":
            return uuid_text(array.storage)
        array = array.storage
    try:
        return array.cast(pa.string())
    except pa.ArrowInvalid:
        return pa.array([None if value is None else _bytes_as_text(value) for value in array.to_pylist()], pa.string())


def dominant_value(counts: np.ndarray) -> int | None:
    """The place of an id that has a fifth of the rows, and ten times as many as any other."""
    if len(counts) < 2:
        return None
    second, first = np.partition(counts, -2)[-2:]
    return int(counts.argmax()) if first >= max(counts.sum() / 5, 10 * second, 20) else None


def uuid_text(stored: pa.Array) -> pa.Array:
    """Arrow holds a UUID as its 16 bytes; every other file and request spells it with dashes."""
    return pa.array([value and str(uuid.UUID(bytes=value)) for value in stored.to_pylist()], pa.string())


def _bytes_as_text(value: bytes) -> str:
    try:
        return value.decode()
    except UnicodeDecodeError:
        return value.hex()


def _from_dictionary(array: pa.DictionaryArray) -> Parsed:
    """Only the distinct values are looked at, unless one of them has to change."""
    words = array.dictionary
    if words.type == pa.string() and words.null_count == 0:
        parsed = _from_text(words)
        if parsed.values is words and parsed.bad is None:
            return Parsed(array if array.type == _DICTIONARY else array.cast(_DICTIONARY))
    return parse_ids(decoded(array))


def _from_text(text: pa.Array) -> Parsed:
    sizes = pc.binary_length(text)
    extremes = pc.min_max(sizes).as_py()
    if (extremes["max"] or 0) > MAX_ID_BYTES:
        too_long = as_mask(pc.greater(sizes, MAX_ID_BYTES))
        rest = _from_text(null_where(text, too_long))
        bad = too_long if rest.bad is None else too_long | rest.bad
        return Parsed(rest.values, bad, TOO_LONG if too_long[bad.argmax()] else rest.problem)
    text = composed(text)
    if extremes["min"] == 0:
        text = null_where(text, as_mask(pc.equal(text, "")))
    if not may_contain(text, b"."):
        return Parsed(text)
    whole = r"^(0|-?[1-9]\d*)\.0+$"
    if matches(text, whole).any():
        text = pc.replace_substring_regex(text, whole, r"\1")
    rounded = matches(text, r"^\d\.\d+[eE]\+\d\d$")
    return Parsed(text, rounded if rounded.any() else None, ROUNDED)


def _from_floats(array: pa.Array) -> Parsed:
    numbers = array.to_numpy(zero_copy_only=False)
    rounded = np.abs(numbers) >= 2.0 ** (np.finfo(numbers.dtype).nmant + 1)
    null = np.isnan(numbers) | rounded
    numbers = np.where(null, 0, numbers)
    ids = pa.array(numbers.astype(np.int64), mask=null)
    fraction = numbers != np.floor(numbers)
    if fraction.any():
        ids = pc.if_else(pa.array(fraction), array.cast(pa.string()), ids.cast(pa.string()))
    return Parsed(ids, rounded if rounded.any() else None, ROUNDED)
