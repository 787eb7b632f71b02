"""Lines of delimited text split into fields, for the header and for blocks that Arrow cannot take as they are."""

import csv
from collections.abc import Iterator
from typing import Any, NamedTuple

from tiercel.values.limits import MAX_LINE_BYTES

STAND_IN = "\x1f"  # for a delimiter such as `::`, since parsers take one character


class Record(NamedTuple):
    first: int  # the index of its first line
    end: int  # and of the line after its last
    fields: list[str] | None  # None where its quotes make no sense
    open_quote: bool = False  # the lines ran out inside a quoted field


def one_character(delimiter: str) -> str:
    return delimiter if len(delimiter.encode()) == 1 else STAND_IN


def split_records(lines: list[str], delimiter: str, quote: str) -> Iterator[Record]:
    """After a record with broken quotes, reading starts again on the next line, so that it swallows no others."""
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
                yield Record(first, end, _restored(fields, mark, delimiter))
                first = end
        except csv.Error as error:
            mended = _mended(marked[first], mark, quote)
            open_quote = "end of data" in str(error)
            yield Record(first, first + 1, mended and _restored(mended, mark, delimiter), open_quote)
            first += 1


def is_blank(fields: list[str]) -> bool:
    return not "".join(fields).strip()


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
