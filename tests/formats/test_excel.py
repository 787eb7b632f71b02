from datetime import date, datetime

import openpyxl
import pytest

from tiercel.errors import InputError
from tiercel.formats import excel

KINDS = {"user": "id", "time": "time", "price": "number", "new": "flag", "note": "text"}
HEADER = ["User", "Time", "Price", "New", "Note"]
CELLS = [["007", datetime(1970, 1, 2, 0, 0, 5), 1.234, True, 'a,\n"b"'], [7, date(1970, 1, 3), "2.5", False, "#N/A"]]
ROWS = [("007", 86_405 * 10**6, 1.234, 1, 'a,\n"b"'), ("7", 172_800 * 10**6, 2.5, 0, None)]


@pytest.fixture
def workbook(tmp_path):
    def save(**sheets):
        book = openpyxl.Workbook()
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            for row in rows:
                sheet.append(row)
        path = tmp_path / f"book-{len([*tmp_path.iterdir()])}.xlsx"
        book.save(path)
        return path

    return save


@pytest.mark.parametrize(
    "rows",
    [
        [HEADER, *CELLS],
        [["Sales"], [], HEADER, CELLS[0], [], CELLS[1]],
        [[], [], *([None, *row] for row in (HEADER, *CELLS))],
    ],
    ids=["plain", "title and gaps", "away from the corner"],
)
def test_cells_keep_their_values(rows, read, workbook):
    assert read(workbook(Data=rows), KINDS) == ROWS


def test_a_sheet_without_a_header(read, workbook):
    assert read(workbook(Data=CELLS), KINDS, csv={"columns": list(KINDS)}) == ROWS


def test_the_sheet_is_the_one_with_the_columns_or_the_one_named(read, workbook, capsys):
    assert read(workbook(Notes=[["About", "this file"]], Data=[HEADER, *CELLS]), KINDS) == ROWS
    assert "from its sheet 'Data'" in capsys.readouterr().err
    path = workbook(May=[HEADER, CELLS[0]], June=[HEADER, CELLS[1]])
    assert read(path, KINDS, sheet="June") == ROWS[1:]
    for options in ({}, {"sheet": "July"}):
        with pytest.raises(InputError, match=r"Set `sheet` to one of .*'May', 'June'"):
            read(path, KINDS, **options)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ([12345678901234567890, *CELLS[1][1:]], "lost digits"),
        (["Total", None, 3.734], "a row of totals"),
        (["9", "soon"], "is not a time"),
    ],
)
def test_a_bad_row_is_named_by_its_number_in_the_sheet(row, message, read, workbook, monkeypatch):
    monkeypatch.setattr(excel, "BATCH_CELLS", 10)
    path = workbook(Data=[[], HEADER, *CELLS, [], row])
    with pytest.raises(InputError, match=rf"xlsx, row 6: .*{message}"):
        read(path, KINDS)
    assert read(path, KINDS, max_bad_rows=1) == ROWS


def test_a_workbook_that_is_empty_damaged_or_too_large_is_refused(read, workbook, write, monkeypatch):
    path = workbook(Data=[HEADER, *CELLS])
    for other, message in ((workbook(), "no rows"), (write(path.read_bytes()[:-99]), "cannot be read")):
        with pytest.raises(InputError, match=message):
            read(other, KINDS)
    monkeypatch.setattr(excel, "MAX_WORKBOOK_BYTES", 100)
    with pytest.raises(InputError, match="the limit for a workbook"):
        read(path, KINDS)
