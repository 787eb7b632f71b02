"""The one set of rules that turns raw values into typed ones, for files, data frames and requests alike."""

import pyarrow as pa

from tiercel.encoding.list_columns import whole
from tiercel.errors import InputError
from tiercel.values.arrow import Parsed, decoded, is_list, is_text, list_lengths, null_where
from tiercel.values.codes import without_padding
from tiercel.values.columns import Column
from tiercel.values.free_text import sentence_vectors, words_of
from tiercel.values.ids import as_text, parse_ids
from tiercel.values.list_values import parse_id_lists, parse_vectors, with_elements, written_as_lists, written_out
from tiercel.values.numbers import parse_flags, parse_numbers
from tiercel.values.times import TimeRule, parse_times, settle_rule

PLAIN_TYPES = {
    "id": pa.string(),
    "text": pa.string(),
    "number": pa.float64(),
    "flag": pa.int8(),
    "time": pa.int64(),
    "position": pa.int64(),
    "id_list": pa.list_(pa.string()),
    "vector": pa.list_(pa.float32()),
}
SHOWN_CHARACTERS = 60
UNFOLD_REMEDY = "For one event for each element, set `events.unfold`"


def id_text(array: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Ids as strings in their one spelling: 7, "7" and 7.0 all give "7"."""
    array = whole(array)
    parsed = parse_ids(array)
    if parsed.bad is not None:
        raise InputError(f"{shown(array, int(parsed.bad.argmax()))} {parsed.problem}.")
    return decoded(parsed.values).cast(pa.string())


def convert(
    array: pa.Array | pa.ChunkedArray, column: Column, where: str, first_row: int = 1, rule: TimeRule | None = None
) -> pa.Array:
    """`array` as the column's kind. The first value that breaks a rule is an error, which begins with `where`."""
    array = whole(array)
    parsed = parse(array, column, where, rule)
    if parsed.bad is not None:
        row = int(parsed.bad.argmax())
        raise InputError(f"{where}, row {first_row + row:,}: {complaint(array, row, column, parsed)}.")
    return parsed.values


def parse(array: pa.Array, column: Column, where: str, rule: TimeRule | None = None) -> Parsed:
    """`array` as the column's kind, with the values that break a rule marked."""
    if array.null_count == len(array):
        return Parsed(pa.nulls(len(array), PLAIN_TYPES[column.kind]))
    try:
        return _parse(array, column, rule)
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid, pa.ArrowTypeError, UnicodeError) as error:
        remedy = "Declare a list under `multi_hot` or `vector`, and name a nested field as `outer.inner`"
        remedy = remedy if pa.types.is_nested(array.type) else "Declare it as another kind of feature"
        remedy = UNFOLD_REMEDY if column.is_item and is_list(array.type) else remedy
        kind = column.kind.replace("_", " ")
        raise InputError(
            f"{where}: the column {column.name!r} holds {array.type}, which cannot be read as {kind}s. {remedy}."
        ) from error


def complaint(array: pa.Array, row: int, column: Column, parsed: Parsed) -> str:
    """What is wrong with one value, and the remedy."""
    return f"{shown(array, row)} in the column {column.name!r} {parsed.problem}"


def shown(array: pa.Array, row: int) -> str:
    """A value, short enough for a message."""
    text = repr(array[row].as_py())
    return text if len(text) <= SHOWN_CHARACTERS else f"{text[:SHOWN_CHARACTERS]}..."


def single_values(array: pa.Array) -> pa.Array:
    """TFRecord, and some exports, keep every value in a list of one."""
    if not is_list(array.type) or (lengths := list_lengths(array)).max(initial=0) > 1:
        return array
    return array.flatten().take(null_where(pa.array(lengths.cumsum() - 1), lengths == 0))


def _single_ids(array: pa.Array) -> Parsed:
    parsed, lists = parse_ids(array), written_as_lists(array)
    if not lists.any():
        return parsed
    bad = lists if parsed.bad is None else lists | parsed.bad
    problem = f"is a list, not one id. {UNFOLD_REMEDY}" if lists[bad.argmax()] else parsed.problem
    return Parsed(parsed.values, bad, problem)


def _parse(array: pa.Array, column: Column, rule: TimeRule | None) -> Parsed:
    if column.text:
        text = as_text(single_values(array))
        return Parsed(sentence_vectors(text, column.text.encoder) if column.text.encoder else words_of(text))
    if column.codes and column.kind == "id_list" and is_list(array.type):
        lists = without_padding(array)
        return with_elements(Parsed(lists), column.codes.decode(lists.flatten()))
    if column.codes:
        return column.codes.decode(single_values(array))
    if column.kind == "id_list":
        return parse_id_lists(array, column.separator)
    if column.kind == "vector":
        return parse_vectors(array, column.separator)
    array = single_values(array)
    if column.kind == "id":
        return _single_ids(array) if column.is_item else parse_ids(array)
    if column.kind == "position":
        return Parsed(array)
    array = decoded(array)
    if column.kind == "text":
        return Parsed(written_out(array) if is_list(array.type) else as_text(array))
    if is_text(array.type):
        array = as_text(array)
    if column.kind == "time":
        return parse_times(array, rule or settle_rule(column.time, [array]))
    return (parse_flags if column.kind == "flag" else parse_numbers)(array, column.decimal)
