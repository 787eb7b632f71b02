"""One sheet of an Excel or OpenDocument workbook. Its cells become text, and are read as a CSV file's fields are."""

import io
import zipfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date
from functools import lru_cache
from itertools import islice
from typing import Any

from tiercel.errors import InputError
from tiercel.formats.csv.dialect import SAMPLE_LINES, Dialect, choose_dialect, require_header
from tiercel.formats.csv.records import Record
from tiercel.formats.csv.rows import RowReader
from tiercel.formats.files.source_file import SourceFile, notice
from tiercel.formats.files.streams import ZIP_START
from tiercel.formats.raw import RawBatch
from tiercel.job.schema import Csv, Table
from tiercel.values.columns import plain_name
from tiercel.values.limits import MAX_WORKBOOK_BYTES

ROW_WORD = "row"
BATCH_CELLS = 2**19
_EXACT_BELOW = 10**15  # a spreadsheet keeps 15 digits of a number
_WORKBOOK_PARTS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}


def is_workbook(file: SourceFile) -> bool:
    """Told by the content. One that unpacks to more than the limit is refused, since a sheet is read whole."""
    with file.open() as stream:
        start = stream.read(4)
        if start != ZIP_START:
            return start == b"\xd0\xcf\x11\xe0"
        sizes = {part.filename: part.file_size for part in zipfile.ZipFile(stream).infolist()}
    if not _WORKBOOK_PARTS & sizes.keys():
        return False
    if sum(sizes.values()) > MAX_WORKBOOK_BYTES:
        limit = f"{MAX_WORKBOOK_BYTES // 2**30} GiB"
        raise InputError(f"{file.name} unpacks to more than {limit}, the limit for a workbook. Save the sheet as CSV.")
    return True


def sheet_sizes(file: SourceFile) -> dict[str, int]:
    """The rows of each visible sheet that has any."""
    return {name: sheet.height for name, (sheet, visible) in _sheets(file).items() if visible and sheet.height}


def with_sheet(file: SourceFile, options: Table, expected: Collection[str]) -> SourceFile:
    """The file with its sheet chosen: the one that the job names, or the only one that has the `expected` columns."""
    if options.sheet is not None:
        if options.sheet not in _sheets(file):
            raise InputError(f"{file.name} has no sheet {options.sheet!r}. Set `sheet` to one of {[*_sheets(file)]}.")
        return replace(file, sheet=options.sheet)
    found = {sheet: _count_columns(replace(file, sheet=sheet), options, expected) for sheet in sheet_sizes(file)}
    if not found:
        raise InputError(f"{file.name} has no header and no rows. Export it again.")
    best = [sheet for sheet, count in found.items() if count == max(found.values())]
    if len(best) > 1:
        raise InputError(f"{file.name} has several sheets that could be the table. Set `sheet` to one of {best}.")
    if len(found) > 1:
        notice(file, f"sheet {best[0]}", f"is read from its sheet {best[0]!r}. To read another, set `sheet`.")
    return replace(file, sheet=best[0])


def detect_dialect(file: SourceFile, csv: Csv, expected: Collection[str] = ()) -> Dialect:
    """Where the sheet's header and first row are."""
    skipped = csv.skip_rows or 0
    sample = islice(_records(file, csv, skipped), SAMPLE_LINES)
    return choose_dialect({",": list(sample)}, csv, expected, file.name)


def names(file: SourceFile, options: Table, expected: Collection[str]) -> list[str]:
    """The sheet's header."""
    return require_header(detect_dialect(file, options.csv, expected), file.name)


def batches(file: SourceFile, options: Table, wanted: Sequence[str]) -> Iterator[RawBatch]:
    """The `wanted` columns as text, with the numbers that the rows have in the sheet."""
    dialect = detect_dialect(file, options.csv, wanted)
    reader = RowReader(dialect, wanted, options.csv.nulls)
    records = _records(file, options.csv, dialect.first_line - 1)
    batch_rows = max(BATCH_CELLS // dialect.width, 1)
    batch = list(islice(records, batch_rows))
    while batch:
        following = list(islice(records, batch_rows))
        yield reader.read(batch, dialect.first_line, is_last=not following)
        batch = following


def _count_columns(file: SourceFile, options: Table, expected: Collection[str]) -> int:
    with suppress(InputError):
        return len({*map(plain_name, expected)} & {*map(plain_name, names(file, options, expected))})
    return 0


def _sheets(file: SourceFile) -> dict[str, tuple[Any, bool]]:
    return _load(replace(file, sheet=None))


@lru_cache(maxsize=1)  # a table is opened several times in a row
def _load(file: SourceFile) -> dict[str, tuple[Any, bool]]:
    """Each worksheet by name, and whether it is visible."""
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    with file.open() as stream:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(stream.read()))
    return {
        sheet.name: (workbook.get_sheet_by_name(sheet.name), sheet.visible == SheetVisibleEnum.Visible)
        for sheet in workbook.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet
    }


def _records(file: SourceFile, csv: Csv, skipped: int) -> Iterator[Record]:
    """The rows that are not empty, numbered from 0 after the `skipped` ones."""
    sheet, _ = _sheets(file)[file.sheet or ""]
    for index, cells in enumerate(islice(sheet.iter_rows(), skipped, None) if sheet.height else ()):
        fields = [cell if isinstance(cell, str) else _text(cell, csv.decimal or ".") for cell in cells]
        if any(fields):
            yield Record(index, index + 1, fields)


def _text(cell: Any, decimal: str) -> str:
    if isinstance(cell, bool):
        return str(cell).lower()
    if isinstance(cell, date):
        return cell.isoformat()
    if not isinstance(cell, float):
        return str(cell)
    if abs(cell) >= _EXACT_BELOW:
        return f"{cell:.16E}"  # a spelling that is refused for an id, which has lost digits
    return str(int(cell)) if cell.is_integer() else f"{cell:.15g}".replace(".", decimal)
