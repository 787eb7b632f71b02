"""A text file's delimiter and header, found from its first lines."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from tiercel.errors import InputError
from tiercel.formats.csv.records import is_blank, split_records
from tiercel.formats.files.listing import SourceFile
from tiercel.formats.files.streams import text_blocks
from tiercel.job.schema import Csv
from tiercel.values.columns import plain_name
from tiercel.values.limits import check_column_count

DELIMITERS = ("::", "\t", ";", ",", "|")  # a tie goes to the one that is least likely inside a value
LAST_RESORTS = ("\x01", " ")  # Hive's, and that of many research data sets
SAMPLE_LINES = 200
SAMPLE_BYTES = 2**18
TITLE_ROWS = 30


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quote: str
    names: list[str] | None  # None where the file has no header and the job gives no columns
    width: int
    first_line: int  # of the data, from 1


class _Row(NamedTuple):
    first: int
    end: int
    fields: list[str]
    filled: int  # fields up to the last one that is not empty


def detect_dialect(file: SourceFile, csv: Csv, expected: Collection[str] = ()) -> Dialect:
    """`expected` are names that the header probably holds: they tell it from a title, or from data."""
    skipped = csv.skip_rows or 0
    quote = '"' if csv.quote is None else csv.quote
    lines = _first_lines(file, csv.encoding, skipped)
    delimiters = [csv.delimiter.replace("\\t", "\t")] if csv.delimiter else _possible_delimiters(lines)
    readings = {delimiter: list(_rows(lines, delimiter, quote, file.name)) for delimiter in delimiters}
    readings = {delimiter: rows for delimiter, rows in readings.items() if rows}
    if csv.columns:
        return _with_given_names(readings, csv.columns, quote, skipped)
    if not readings:
        raise InputError(f"{file.name} has no header and no rows. Export it again.")

    wanted = {plain_name(name) for name in expected}
    candidates = [(mark, index) for mark, rows in readings.items() for index in range(min(len(rows), TITLE_ROWS))]
    delimiter, index = max(candidates, key=lambda choice: _merit(readings[choice[0]], choice[1], wanted))
    header, *body = readings[delimiter][index:]
    names = [field.strip() for field in header.fields[: header.filled]]
    if not wanted & {plain_name(name) for name in names} and _looks_like_data(names, body):
        return Dialect(delimiter, quote, None, len(header.fields), skipped + 1)
    if 2 * sum(row.filled > header.filled for row in body) > len(body):  # most rows fill a column that has no name
        names += [""] * (len(header.fields) - len(names))
    names[0] = names[0] if plain_name(names[0]) in wanted else names[0].removeprefix("#").strip() or names[0]
    return Dialect(delimiter, quote, names, len(names), skipped + header.end + 1)


def _possible_delimiters(lines: list[str]) -> tuple[str, ...]:
    filled = [line for line in lines if line.strip()]
    has_one = sum(any(delimiter in line for delimiter in DELIMITERS) for line in filled)
    return DELIMITERS if 2 * has_one >= len(filled) else DELIMITERS + LAST_RESORTS


def _first_lines(file: SourceFile, encoding: str | None, skipped: int) -> list[str]:
    lines: list[str] = []
    for first, block in text_blocks(file, encoding, SAMPLE_BYTES):
        lines += block.decode().split("\n")[max(skipped + 1 - first, 0) : -1]
        filled = [line for line in lines if line]
        if len(filled) >= SAMPLE_LINES or len(lines) > SAMPLE_BYTES or sum(map(len, filled)) > 4 * SAMPLE_BYTES:
            break
    blank = next((index for index, line in enumerate(lines) if line), 0)
    return lines[: blank + SAMPLE_LINES]


def _rows(lines: list[str], delimiter: str, quote: str, name: str) -> Iterator[_Row]:
    for record in split_records(lines, delimiter, quote):
        if record.fields and not is_blank(record.fields):
            filled = max(index for index, field in enumerate(record.fields, 1) if field.strip())
            if record.first == 0:
                check_column_count(range(filled), name)
            yield _Row(record.first, record.end, record.fields, filled)


def _fitting(rows: list[_Row], width: int) -> int:
    return sum(row.filled <= width <= len(row.fields) for row in rows)


def _merit(rows: list[_Row], index: int, wanted: set[str]) -> tuple[int, bool, int, int]:
    """How well row `index` does as the header."""
    row = rows[index]
    named = len(wanted & {plain_name(field.lstrip("# ")) for field in row.fields}) if wanted else 0
    fitting = _fitting(rows[index:], row.filled)
    return named, row.filled > 1 and 2 * fitting >= len(rows) - index > (index > 0), fitting, -index


def _looks_like_data(names: list[str], body: list[_Row]) -> bool:
    if names == [str(index) for index in range(len(names))] and len(names) > 2:
        return False  # what pandas calls columns that have no names

    def shape(field: str) -> str:
        return re.sub(r"\d+", "9", field.strip())

    for index, name in enumerate(names):
        below = {shape(row.fields[index]) for row in body if index < len(row.fields)}
        if re.search(r"\d", name) and (shape(name) in below or (not body and name.isdigit())):
            return True
    return False


def _with_given_names(readings: dict[str, list[_Row]], names: list[str], quote: str, skipped: int) -> Dialect:
    """No line is taken for a title here, since it might be a malformed row."""

    def merit(delimiter: str) -> tuple[int, int]:
        rows = readings[delimiter]
        return _fitting(rows, len(names)), sum(len(row.fields) > 1 for row in rows)

    return Dialect(max(readings, key=merit, default=","), quote, names, len(names), skipped + 1)
