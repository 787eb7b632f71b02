"""A text file's delimiter and header, found from its first lines.

The header is the row that holds the job's column names, or else the one that most rows below it fit. No library's
sniffer can use those names. DuckDB's knows neither `::`, spaces nor Ctrl-A, and it, CleverCSV's and
Python's all stumble over a title row, and over a headerless file of tabs whose values hold commas.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from tiercel.errors import InputError
from tiercel.formats.csv.records import Record, is_blank, split_records
from tiercel.formats.files.source_file import SourceFile
from tiercel.formats.files.streams import text_blocks
from tiercel.job.schema import Csv
from tiercel.values.columns import plain_name
from tiercel.values.limits import check_column_count

DELIMITERS = ("::", "\t", ";", ",", "|")  # a tie goes to the one that is least likely inside a value
LAST_RESORTS = ("\x01", " ")  # Hive's, and that of many research data sets
SAMPLE_LINES = 200
SAMPLE_BYTES = 2**18
LONGEST_SAMPLED_LINE = 2**20  # each possible delimiter is tried on the whole sample
TITLE_ROWS = 30


@dataclass(frozen=True)
class Dialect:
    """How a file is laid out."""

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
    sample = _first_records(file, csv)
    lines = "".join(sample).split("\n")[:-1]
    delimiters = [csv.delimiter.replace("\\t", "\t")] if csv.delimiter else _possible_delimiters(sample)
    records = {delimiter: list(split_records(lines, delimiter, _quote(csv))) for delimiter in delimiters}
    return choose_dialect(records, csv, expected, file.name)


def choose_dialect(records: Mapping[str, list[Record]], csv: Csv, expected: Collection[str], where: str) -> Dialect:
    """The best of the delimiters, each given with the first `records` that it yields, and the header among those."""
    skipped, quote = csv.skip_rows or 0, _quote(csv)
    readings = {delimiter: list(_rows(sample, where)) for delimiter, sample in records.items()}
    readings = {delimiter: rows for delimiter, rows in readings.items() if rows}
    if csv.columns:
        return _with_given_names(readings, csv.columns, quote, skipped)
    if not readings:
        raise InputError(f"{where} has no header and no rows. Export it again.")

    wanted = {plain_name(name) for name in expected}
    candidates = [(mark, index) for mark, rows in readings.items() for index in range(min(len(rows), TITLE_ROWS))]
    delimiter, index = max(candidates, key=lambda choice: _merit(readings[choice[0]], choice[1], wanted))
    header, *body = readings[delimiter][index:]
    names = [field.strip() for field in header.fields[: header.filled]]
    if not wanted & {plain_name(name) for name in names} and _looks_like_data(names, body):
        return Dialect(delimiter, quote, None, len(header.fields), skipped + 1)
    if 2 * sum(row.filled > header.filled for row in body) > len(body):  # most rows fill a column that has no name
        names += [""] * (len(header.fields) - len(names))
    if plain_name(names[0]) not in wanted:  # the header may be written as a comment
        names[0] = names[0].removeprefix("#").strip() or names[0]
    return Dialect(delimiter, quote, names, len(names), skipped + header.end + 1)


def require_header(dialect: Dialect, where: str) -> list[str]:
    """The columns' names. A file that has none is an error."""
    if dialect.names is None:
        raise InputError(
            f"{where} has no header: its first row holds data. Name its {dialect.width} columns in the job, "
            "as `csv: {columns: [...]}`; `tiercel init` proposes them."
        )
    return dialect.names


def _quote(csv: Csv) -> str:
    return '"' if csv.quote is None else csv.quote


def _possible_delimiters(records: list[str]) -> tuple[str, ...]:
    filled = [record for record in records if record.strip()]
    has_one = sum(any(delimiter in record for delimiter in DELIMITERS) for record in filled)
    return DELIMITERS if 2 * has_one >= len(filled) else DELIMITERS + LAST_RESORTS


def _first_records(file: SourceFile, csv: Csv) -> list[str]:
    """The first lines, where those that a quoted field spans count as one, so that the sample never ends inside it."""
    quote = re.escape(_quote(csv) or "\0")
    record = re.compile(rf"(?:(?<![^\n\t,;|: \x01{quote}]){quote}[^{quote}]*(?:{quote}|\Z)|[^\n{quote}]+|{quote})*\n?")
    text, records = "", list[str]()
    for first, block in text_blocks(file, csv.encoding, SAMPLE_BYTES):
        lines = block.decode().split("\n")[max((csv.skip_rows or 0) + 1 - first, 0) : -1]
        text += "".join(f"{line[:LONGEST_SAMPLED_LINE]}\n" for line in lines)
        blank = len(text) - len(text.lstrip("\n"))
        found = (match[0] for match in record.finditer(text, blank) if match[0])
        records = ["\n"] * blank + list(islice(found, SAMPLE_LINES))
        if len(records) == blank + SAMPLE_LINES or len(text) > 4 * SAMPLE_BYTES:
            return records[:-1] if len(records) > blank + 2 else records
    return records


def _rows(records: list[Record], name: str) -> Iterator[_Row]:
    for record in records:
        if not record.problem and not is_blank(record.fields):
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
    from_here = len(rows) - index
    heads_a_table = row.filled > 1 and 2 * fitting >= from_here and (index == 0 or from_here > 1)
    return named, heads_a_table, fitting, -index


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
