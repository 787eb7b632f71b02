"""Delimited text. Arrow parses regular blocks; any other block is split line by line, which finds the bad rows."""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, pairwise

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tiercel.encoding.list_columns import whole
from tiercel.errors import InputError
from tiercel.formats.csv.dialect import Dialect, detect_dialect
from tiercel.formats.csv.records import is_blank, one_character, split_records
from tiercel.formats.files.listing import SourceFile
from tiercel.formats.files.streams import text_blocks
from tiercel.formats.raw import BadRow, RawBatch
from tiercel.job.schema import Csv, Table
from tiercel.values.arrow import NULL_IDS, matches, may_contain
from tiercel.values.columns import plain_name
from tiercel.values.limits import MAX_LINE_BYTES

ROW_WORD = "line"


def names(file: SourceFile, options: Table, expected: Collection[str]) -> list[str]:
    return _header(file, options.csv, expected)[1]


def batches(file: SourceFile, options: Table, wanted: Sequence[str]) -> Iterator[RawBatch]:
    dialect, header = _header(file, options.csv, wanted)
    reader = _BlockReader(dialect, header, wanted, options.csv.nulls)
    held, line = b"", dialect.first_line
    blocks = chain(text_blocks(file, options.csv.encoding), [(0, b"")])
    for (first, block), (_, following) in pairwise(blocks):
        if first < dialect.first_line:
            block = _without_lines(block, dialect.first_line - first)
        block, totals = (held + block, b"") if following else _split_off_totals(held + block, dialect)
        batch, held = reader.read(block, line, more=bool(following) and len(held) <= MAX_LINE_BYTES)
        line += block.count(b"\n") - held.count(b"\n")
        if totals:
            batch.malformed.append(BadRow(line, "this looks like a row of totals. Remove it", totals.decode().strip()))
        yield batch


def _split_off_totals(block: bytes, dialect: Dialect) -> tuple[bytes, bytes]:
    """A spreadsheet's last row may be `Total,,20.5`, which would pass for a user or an item."""
    start = block.rstrip().rfind(b"\n") + 1
    fields = [field.strip(b' "') for field in block[start:].strip(b"\n").split(dialect.delimiter.encode())]
    if re.fullmatch(rb"(?i)(grand )?(totals?|sum):?", fields[0]) and not all(fields):
        return block[:start], block[start:]
    return block, b""


def _header(file: SourceFile, csv: Csv, expected: Collection[str]) -> tuple[Dialect, list[str]]:
    dialect = detect_dialect(file, csv, expected)
    if dialect.names is None:
        raise InputError(
            f"{file.name} has no header: its first row holds data. Name its {dialect.width} columns in the job, "
            "as `csv: {columns: [...]}`; `tiercel init` proposes them."
        )
    return dialect, dialect.names


def _without_lines(block: bytes, count: int) -> bytes:
    parts = block.split(b"\n", count)
    return parts[count] if len(parts) > count else b""


class _BlockReader:
    def __init__(self, dialect: Dialect, header: list[str], wanted: Sequence[str], nulls: list[str] | None) -> None:
        self._dialect = dialect
        self._header = [plain_name(name) for name in header]
        self._positions = {name: header.index(name) for name in wanted}
        self._nulls = pa.array(NULL_IDS if nulls is None else ["", *nulls], pa.string())
        self._mark = one_character(dialect.delimiter)
        mark, quote = f"\\x{ord(self._mark):02x}", f"\\x{ord(dialect.quote or chr(0)):02x}"
        # Empty rows, and the header again where files were joined end to end.
        again = "".join(f"\\x{byte:02x}" for byte in header[0].encode())
        again = f"|[{quote} ]*{again}[{quote} ]*[{mark}\\n]" if again else f"|[{quote}]*[{mark}]"
        self._odd_line = f"(?i)(^|\\n)([{mark}{quote} \\t]*\\n{again})"
        field = f"({quote}([^{quote}\\n]|{quote}{quote})*{quote}| *([^{mark}{quote} \\n][^{mark}\\n]*)?)"
        self._simple_quotes = f"^({field}[{mark}\\n])*$"

    def read(self, block: bytes, line: int, more: bool) -> tuple[RawBatch, bytes]:
        """The block's rows, and its end if that is inside a quoted field and `more` text follows."""
        batch = self._read_regular(block, line)
        return (batch, b"") if batch else self._read_by_line(block, line, more)

    def _read_regular(self, block: bytes, line: int) -> RawBatch | None:
        dialect = self._dialect
        if not block:
            return None
        has_quotes = bool(dialect.quote) and dialect.quote.encode() in block
        if self._mark != dialect.delimiter:
            if has_quotes:
                return None
            block = block.replace(dialect.delimiter.encode(), self._mark.encode())
        one_value = pa.array([block], pa.binary())
        if matches(one_value, self._odd_line)[0] or (has_quotes and not matches(one_value, self._simple_quotes)[0]):
            return None
        first = block[: block.find(b"\n")].decode()
        fields = next(split_records([first], self._mark, dialect.quote)).fields or []
        labels = [str(position) for position in range(max(len(fields), dialect.width))]
        trailing = labels[dialect.width :]
        read = [*{labels[position] for position in self._positions.values()}, *trailing] or labels[:1]
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(block),
                pyarrow.csv.ReadOptions(column_names=labels, use_threads=False, block_size=len(block) + 1),
                pyarrow.csv.ParseOptions(delimiter=self._mark, quote_char=dialect.quote or False),
                pyarrow.csv.ConvertOptions(include_columns=read, column_types=dict.fromkeys(read, pa.string())),
            )
        except pa.ArrowInvalid:
            return None
        if any(pc.max(pc.binary_length(table[label])).as_py() for label in trailing):
            return None
        columns = {name: self._tidy(whole(table[labels[position]])) for name, position in self._positions.items()}
        return RawBatch(columns, range(line, line + table.num_rows))

    def _read_by_line(self, block: bytes, line: int, more: bool) -> tuple[RawBatch, bytes]:
        lines = block.decode().split("\n")[:-1]
        rows, numbers, malformed, held = [], [], [], b""
        width = self._dialect.width
        for first, end, fields, open_quote in split_records(lines, self._dialect.delimiter, self._dialect.quote):
            if open_quote and more:
                held = "\n".join([*lines[first:], ""]).encode()
                break
            if fields is None:
                problem = "a quote is not closed. Correct it, or set `csv.quote: ''` if quotes are plain text"
                malformed.append(BadRow(line + first, problem, lines[first]))
            elif end - first > 1 and self._are_rows(lines[first:end]):
                problem = "a quote here joins whole rows into one. Set `csv.quote: ''` if quotes are plain text"
                malformed.append(BadRow(line + first, problem, "\n".join(lines[first:end])))
            elif is_blank(fields) or (self._is_header(fields) and (width > 1 or line + first == 1)):
                continue
            elif len(fields) == width or (len(fields) > width and is_blank(fields[width:])):
                rows.append(fields)
                numbers.append(line + first)
            else:
                problem = f"expected {width} fields separated by {self._dialect.delimiter!r}, found {len(fields)}"
                malformed.append(BadRow(line + first, f"{problem}. Correct the row", "\n".join(lines[first:end])))
        columns = {
            name: self._tidy(pa.array([row[position] for row in rows], pa.string()))
            for name, position in self._positions.items()
        }
        return RawBatch(columns, numbers, malformed), held

    def _are_rows(self, lines: list[str]) -> bool:
        """Writers of these dialects seldom quote, and real text seldom holds their delimiter."""
        delimiter, width = self._dialect.delimiter, self._dialect.width
        return delimiter in ("\t", "::") and width > 1 and all(line.count(delimiter) == width - 1 for line in lines)

    def _is_header(self, fields: list[str]) -> bool:
        if fields[0].strip()[:1].isdigit():
            return False
        pairs = zip(fields, self._header, strict=False)
        return len(fields) >= len(self._header) and all(plain_name(field) == name for field, name in pairs)

    def _tidy(self, text: pa.Array) -> pa.Array:
        text = pc.utf8_trim_whitespace(text)
        if may_contain(text, b"="):  # `="007"` keeps a spreadsheet from dropping the zeros
            text = pc.replace_substring_regex(text, '^="(.*)"$', r"\1")
        null = pc.is_in(text, value_set=self._nulls)
        return pc.if_else(null, None, text) if null.true_count else text
