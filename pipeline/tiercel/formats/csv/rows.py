"""Records as the rows of a table, without empty rows and repeated headers, and with the malformed ones set apart."""

import re
from collections.abc import Iterable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from tiercel.formats.csv.dialect import Dialect
from tiercel.formats.csv.records import Record, is_blank
from tiercel.formats.raw import BadRow, RawBatch
from tiercel.values.arrow import NULL_IDS, may_contain
from tiercel.values.columns import plain_name

TOTALS_WORD = r"(grand )?(totals?|sum):?"
_WORD_OR_DATE = re.compile(r"[^\W\d]|\d+[-/:]\d|\d+\.\d+\.\d{4}")


class RowReader:
    """Picks the `wanted` columns out of the records of a text file or a sheet."""

    def __init__(self, dialect: Dialect, wanted: Sequence[str], nulls: list[str] | None) -> None:
        header = dialect.names or []
        self.positions = {name: header.index(name) for name in wanted}
        self._dialect = dialect
        self._header = [plain_name(name) for name in header]
        self._nulls = pa.array(NULL_IDS if nulls is None else ["", *nulls], pa.string())

    def read(self, records: Iterable[Record], line: int, is_last: bool) -> RawBatch:
        """`line` is the line that the records are numbered from, and `is_last` says that the file ends with them."""
        rows, numbers, malformed = [], [], []
        delimiter, width = self._dialect.delimiter, self._dialect.width
        for record in records:
            fields, number = record.fields, line + record.first
            if record.problem:
                malformed.append(BadRow(number, record.problem, delimiter.join(fields)))
            elif is_blank(fields) or (self._is_header(fields) and (width > 1 or number == 1)):
                continue
            elif len(fields) == width or (len(fields) > width and is_blank(fields[width:])):
                rows.append(fields)
                numbers.append(number)
            else:
                problem = f"expected {width} fields separated by {delimiter!r}, found {len(fields)}. Correct the row"
                malformed.append(BadRow(number, problem, delimiter.join(fields)))
        if is_last and rows and _is_totals(rows[-1][:width], rows[:-1]):
            text = delimiter.join(rows.pop())
            malformed.append(BadRow(numbers.pop(), "this looks like a row of totals. Remove it", text))
        columns = {
            name: self.tidy(pa.array([row[position] for row in rows], pa.string()))
            for name, position in self.positions.items()
        }
        return RawBatch(columns, numbers, malformed)

    def tidy(self, text: pa.Array) -> pa.Array:
        """A column's fields without the spaces around them, and with the words for null made null."""
        text = pc.utf8_trim_whitespace(text)
        if may_contain(text, b"="):  # `="007"` keeps a spreadsheet from dropping the zeros
            text = pc.replace_substring_regex(text, '^="(.*)"$', r"\1")
        null = pc.is_in(text, value_set=self._nulls)
        return pc.if_else(null, None, text) if null.true_count else text

    def _is_header(self, fields: list[str]) -> bool:
        if fields[0].strip()[:1].isdigit():
            return False
        pairs = zip(fields, self._header, strict=False)
        return len(fields) >= len(self._header) and all(plain_name(field) == name for field, name in pairs)


def _is_totals(last: list[str], above: list[list[str]]) -> bool:
    """`Total,,20.5` has only gaps and sums. A user called `sum` has a word, a date or a value that was seen before."""
    filled = {position: field for position, field in enumerate(last) if field.strip()}
    if len(filled) == len(last) or not re.fullmatch(TOTALS_WORD, last[0].strip(), re.IGNORECASE):
        return False
    if any(_WORD_OR_DATE.match(field.strip()) for position, field in filled.items() if position > 0):
        return False
    if any(row[0] == last[0] for row in above):
        return False
    # A sum of one value is that value, so a repeat says something only where the second field, often an id, is there.
    return 1 not in filled or not any(row[position] == field for row in above for position, field in filled.items())
