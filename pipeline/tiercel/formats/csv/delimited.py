"""Delimited text. Arrow parses regular blocks; any other block is split line by line, which finds the bad rows."""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, pairwise

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tiercel.encoding.list_columns import whole
from tiercel.formats.csv.dialect import Dialect, detect_dialect, require_header
from tiercel.formats.csv.records import one_character, split_records
from tiercel.formats.csv.rows import TOTALS_WORD, RowReader
from tiercel.formats.files.source_file import SourceFile
from tiercel.formats.files.streams import text_blocks
from tiercel.formats.raw import RawBatch
from tiercel.job.schema import Csv, Table
from tiercel.values.arrow import matches
from tiercel.values.limits import MAX_LINE_BYTES

ROW_WORD = "line"


def names(file: SourceFile, options: Table, expected: Collection[str]) -> list[str]:
    """The file's header, or the columns that the job gives it."""
    return require_header(detect_dialect(file, options.csv, expected), file.name)


def batches(file: SourceFile, options: Table, wanted: Sequence[str]) -> Iterator[RawBatch]:
    """The `wanted` columns as text, a block at a time."""
    dialect = detect_dialect(file, options.csv, wanted)
    reader = _BlockReader(dialect, require_header(dialect, file.name), wanted, options.csv)
    held, line = b"", dialect.first_line
    blocks = chain(text_blocks(file, options.csv.encoding), [(0, b"")])
    for (first, block), (_, following) in pairwise(blocks):
        if first < dialect.first_line:
            block = _without_lines(block, dialect.first_line - first)
        block = held + block
        is_last = not following
        batch = reader.read_regular(block, line, is_last)
        if batch is None:
            batch, held = reader.read_by_line(block, line, is_last, may_hold=len(held) <= MAX_LINE_BYTES)
        else:
            held = b""
        line += block.count(b"\n") - held.count(b"\n")
        yield batch


def _without_lines(block: bytes, count: int) -> bytes:
    parts = block.split(b"\n", count)
    return parts[count] if len(parts) > count else b""


class _BlockReader:
    def __init__(self, dialect: Dialect, header: list[str], wanted: Sequence[str], csv: Csv) -> None:
        self._dialect = dialect
        self._rows = RowReader(dialect, wanted, csv.nulls)
        self._trusts_quotes = csv.quote is not None
        self._mark = one_character(dialect.delimiter)
        mark, quote = _escaped(self._mark), _escaped(dialect.quote or "\0")
        empty_row = rf"[{mark}{quote} \t]*\n"
        header_again = rf"[{quote} ]*{_escaped(header[0])}[{quote} ]*[{mark}\n]"  # in files joined end to end
        self._odd_line = rf"(?i)(^|\n)({empty_row}|{header_again if header[0] else f'[{quote}]*[{mark}]'})"
        quoted_field = rf"{quote}([^{quote}\n]|{quote}{quote})*{quote}"
        bare_field = rf" *([^{mark}{quote} \n][^{mark}\n]*)?"
        self._simple_quotes = rf"^(({quoted_field}|{bare_field})[{mark}\n])*$"

    def read_regular(self, block: bytes, line: int, is_last: bool) -> RawBatch | None:
        """The block's rows, if each of its lines is one plain row."""
        dialect = self._dialect
        if not self._is_regular(block, is_last):
            return None
        if self._mark != dialect.delimiter:
            block = block.replace(dialect.delimiter.encode(), self._mark.encode())
        first_line = block[: block.find(b"\n")].decode()
        fields = next(split_records([first_line], self._mark, dialect.quote)).fields
        labels = [str(position) for position in range(max(len(fields), dialect.width))]
        trailing = labels[dialect.width :]
        positions = self._rows.positions
        read = [*{labels[position] for position in positions.values()}, *trailing] or labels[:1]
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
        columns = {name: self._rows.tidy(whole(table[labels[position]])) for name, position in positions.items()}
        return RawBatch(columns, range(line, line + table.num_rows))

    def read_by_line(self, block: bytes, line: int, is_last: bool, may_hold: bool) -> tuple[RawBatch, bytes]:
        """The block's rows, and its end if that is inside a quoted field which the next block may close."""
        dialect = self._dialect
        lines = block.decode().split("\n")[:-1]
        records, held = [], b""
        for record in split_records(
            lines, dialect.delimiter, dialect.quote, 0 if self._trusts_quotes else dialect.width
        ):
            if record.open_quote and may_hold and not is_last:
                held = "\n".join([*lines[record.first :], ""]).encode()
                break
            records.append(record)
        return self._rows.read(records, line, is_last), held

    def _is_regular(self, block: bytes, is_last: bool) -> bool:
        dialect = self._dialect
        last_line = block[block.rfind(b"\n", 0, -1) + 1 :]
        if not block or (is_last and re.match(rf'(?i)[" ]*{TOTALS_WORD}'.encode(), last_line)):
            return False
        has_quotes = bool(dialect.quote) and dialect.quote.encode() in block
        if self._mark != dialect.delimiter:
            if has_quotes:
                return False
            block = block.replace(dialect.delimiter.encode(), self._mark.encode())
        one_value = pa.array([block], pa.binary())
        if matches(one_value, self._odd_line)[0]:
            return False
        return not has_quotes or matches(one_value, self._simple_quotes)[0]


def _escaped(text: str) -> str:
    """For a regular expression over bytes."""
    return "".join(f"\\x{byte:02x}" for byte in text.encode())
