"""Lines of delimited text split into fields, for the header and for blocks that Arrow cannot take as they are."""

import csv
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from tiercel.values.limits import MAX_LINE_BYTES

STAND_IN = "\x1f"  # for a delimiter such as `::`, since parsers take one character
_NOT_CLOSED = "a quote is not closed. Correct it, or set `csv.quote: ''` if quotes are plain text"
_JOINS_ROWS = (
    "a quote here joins whole rows into one. Set `csv.quote: ''` if quotes are plain text, "
    "or `csv.quote: '\"'` if this is one field"
)


class Record(NamedTuple):
    """The fields of one row, which may span several lines."""

    first: int  # the index of its first line
    end: int  # and of the line after its last
    fields: list[str]
    problem: str = ""  # what is wrong with its quotes; its one field is then the whole line
    open_quote: bool = False  # the lines ran out inside a quoted field


def one_character(delimiter: str) -> str:
    """The delimiter as a parser can take it."""
    return delimiter if len(delimiter.encode()) == 1 else STAND_IN


def split_records(lines: list[str], delimiter: str, quote: str, width: int = 0) -> Iterator[Record]:
    """After a record with broken quotes, reading starts again on the next line, so that it swallows no others.

    Given the table's `width`, quotes are also taken as broken where the lines between them look like rows.
    """
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
    mark = one_character(delimiter)
    marked = [line.replace(delimiter, mark) + "\n" for line in lines]
    first = 0
    while first < len(lines):
        start = first
        reader = _reader((marked[index] for index in range(start, len(marked))), mark, quote)
        try:
            for fields in reader:
                end = start + reader.line_num
                if end - first > 1 and _are_rows(lines[first:end], delimiter, quote, width):
                    yield Record(first, first + 1, [lines[first]], _JOINS_ROWS)
                    first += 1
                    break
                yield Record(first, end, _restored(fields, mark, delimiter))
                first = end
        except csv.Error as error:
            open_quote = "end of data" in str(error)
            if mended := _mended(marked[first], mark, quote):
                yield Record(first, first + 1, _restored(mended, mark, delimiter), "", open_quote)
            else:
                yield Record(first, first + 1, [lines[first]], _NOT_CLOSED, open_quote)
            first += 1


def is_blank(fields: list[str]) -> bool:
    """Whether no field holds anything but spaces."""
    return not "".join(fields).strip()


def _are_rows(lines: list[str], delimiter: str, quote: str, width: int) -> bool:
    """Whether the lines, with their quotes taken as plain text, are mostly rows of the same kind as the first."""
    first, *others = (line.split(delimiter) for line in lines if line.strip())
    if width < 2 or len(first) < width:
        return False
    if delimiter in ("\t", "::") and all(len(fields) == width for fields in (first, *others)):
        return True  # real text seldom holds these delimiters
    unquoted = [position for position, field in enumerate(first[:width]) if field and quote not in field]

    def is_row(fields: list[str]) -> bool:
        if len(fields) < width or not is_blank(fields[len(first) :]):
            return False
        alike = sum(_look(fields[position]) == _look(first[position]) for position in unquoted)
        return 3 * alike >= 2 * len(unquoted) > 0

    return 2 * sum(map(is_row, others)) > len(others)


def _look(field: str) -> tuple[bool, bool]:
    """Prose has a space after a comma, and few digits."""
    return field.startswith(" "), re.search(r"\d", field) is not None


def _reader(lines: Iterator[str], mark: str, quote: str, escape: str | None = None) -> Any:
    quoting: Any = csv.QUOTE_MINIMAL if quote else csv.QUOTE_NONE
    marks: dict[str, Any] = {"delimiter": mark, "quotechar": quote or None, "escapechar": escape}
    return csv.reader(lines, quoting=quoting, skipinitialspace=True, strict=True, **marks)


def _restored(fields: list[str], mark: str, delimiter: str) -> list[str]:
    return fields if mark == delimiter else [field.replace(mark, delimiter) for field in fields]


def _mended(line: str, mark: str, quote: str) -> list[str] | None:
    """Spark escapes quotes with a backslash, people pad them, and some writers never quote: `"Weird" Al`."""
    padless = mark.join(part.rstrip(" \n") for part in line.split(mark))
    for text, escape in ((line, "\\"), (padless, None)):
        try:
            return list(next(_reader(iter([text]), mark, quote, escape)))
        except csv.Error:
            continue
    fields = line[:-1].split(mark)
    return fields if all(field.count(quote) % 2 == 0 for field in fields) else None
