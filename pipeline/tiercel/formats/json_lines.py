"""JSON Lines. Numbers are kept as they were written, so that a long id loses no digit."""

import json
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import pyarrow as pa

from tiercel.errors import InputError
from tiercel.formats.files.source_file import SourceFile
from tiercel.formats.files.streams import text_blocks
from tiercel.formats.raw import BadRow, RawBatch
from tiercel.job.schema import Table
from tiercel.values.columns import plain_name
from tiercel.values.limits import check_column_count

ROW_WORD = "line"
MAX_DEPTH = 32
MAX_OBJECT_FIELDS = 200  # objects in a list that have more between them use their keys as data
Row = dict[str, Any]


def names(file: SourceFile, options: Table, expected: Collection[str]) -> list[str]:
    """The keys of the first block, and of later ones for as long as an expected name has not turned up."""
    found: dict[str, None] = {}
    wanted = {plain_name(name) for name in expected}
    for rows, _, malformed, _ in _blocks(file, options):
        if malformed and not rows and not found:
            raise InputError(f"{file.name}, line {malformed[0].number:,}: {malformed[0].problem}.")
        for row in rows:
            found.update(dict.fromkeys(row))
        check_column_count(found, file.name)
        if found and wanted <= {plain_name(name) for name in found}:
            break
    return list(found)


def batches(file: SourceFile, options: Table, wanted: Sequence[str]) -> Iterator[RawBatch]:
    """The `wanted` keys, as text or as lists of text."""
    for rows, numbers, malformed, _ in _blocks(file, options):
        yield RawBatch({name: _column([row.get(name) for row in rows]) for name in wanted}, numbers, malformed)


def checked_lines(file: SourceFile, options: Table) -> Iterator[tuple[list[str], list[BadRow]]]:
    """For each block, the lines that are objects, and the others."""
    return ((lines, malformed) for _, _, malformed, lines in _blocks(file, options))


def _blocks(file: SourceFile, options: Table) -> Iterator[tuple[list[Row], list[int], list[BadRow], list[str]]]:
    decode = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=_constant).decode
    for first, block in text_blocks(file, options.csv.encoding):
        rows, numbers, malformed, lines = [], [], [], []
        for number, line in enumerate(block.decode().split("\n"), first):
            if not line.strip():
                continue
            try:
                row = decode(line)
                if not isinstance(row, dict):
                    raise ValueError("not an object")
                if "\\ud" in line or "\\uD" in line:
                    json.dumps(row, ensure_ascii=False).encode()  # half a surrogate pair is no text
                rows.append(_flat(row, "", 1) if line.count("{") > 1 else row)
                numbers.append(number)
                lines.append(line)
            except (ValueError, RecursionError) as error:
                cause = "nested too deeply" if isinstance(error, RecursionError) else getattr(error, "msg", error)
                problem = f"not a JSON object ({cause}). Write one object a line, as `jq -c '.[]'` does for an array"
                malformed.append(BadRow(number, problem, line))
        yield rows, numbers, malformed, lines


def _constant(word: str) -> str | None:
    return None if word == "NaN" else word


def _flat(row: Row, prefix: str, depth: int) -> Row:
    """A nested field is `outer.inner`. In a list of objects, that is the list of each object's `inner`."""
    if depth > MAX_DEPTH:
        raise RecursionError
    flat = {}
    for key, value in row.items():
        if isinstance(value, dict):
            flat.update(_flat(value, f"{prefix}{key}.", depth + 1))
            continue
        flat[prefix + key] = value
        if isinstance(value, list) and dict in map(type, value):
            objects = [_flat(each, f"{prefix}{key}.", depth + 1) if isinstance(each, dict) else {} for each in value]
            fields = dict.fromkeys(name for each in objects for name in each)
            if len(fields) <= MAX_OBJECT_FIELDS:
                for name in fields:
                    flat.setdefault(name, [each.get(name) for each in objects])
    return flat


def _column(values: list[Any]) -> pa.Array:
    kinds = set(map(type, values)) - {type(None)}
    if kinds == {list}:
        return pa.array([value and [_text(element) for element in value] for value in values], pa.list_(pa.string()))
    return pa.array(values if kinds <= {str} else [_text(value) for value in values], pa.string())


def _text(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else json.dumps(value)
