import bz2
import csv
import gzip
import io
import lzma
import re
import zipfile
import zlib
from functools import partial

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tiercel.errors import InputError
from tiercel.formats.csv import delimited
from tiercel.formats.files import streams
from tiercel.formats.tables.opening import column_names
from tiercel.values.columns import Column

KINDS = {"user_id": "id", "title": "text", "price": "number"}
CLEAN = "user_id,title,price\n007,Amélie,2.5\nNA,Heat,\n7.0,Up,1200\n"
ROWS = [("007", "Amélie", 2.5), ("NA", "Heat", None), ("7", "Up", 1200.0)]
HEADER, BODY = CLEAN.split("\n", 1)


def zipped(members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return content.getvalue()


SAME_DATA = {
    "clean": CLEAN,
    **{f"delimiter {mark!r}": CLEAN.replace(",", mark) for mark in ("\t", ";", "|", "::", ", ", "\x01")},
    "decimal commas": CLEAN.replace(",", ";").replace("2.5", "2,5").replace("1200", "1.200"),
    "thousands": CLEAN.replace("1200", '"1,200"'),
    "spaces": CLEAN.replace("Heat,", "Heat,NA").replace(",", " "),
    "zeros kept from a spreadsheet": CLEAN.replace("007", '="007"'),
    "gzip": gzip.compress(CLEAN.encode()),
    "gzip in two members": gzip.compress(CLEAN[:30].encode()) + gzip.compress(CLEAN[30:].encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "bzip2": bz2.compress(CLEAN.encode()),
    "zlib": zlib.compress(CLEAN.encode()),
    "zip": zipped({"a.csv": CLEAN}),
    "zip from a Mac": zipped({"a/": "", "a/a.csv": CLEAN.encode("utf-16"), "__MACOSX/a/._a.csv": "x", "README": "x"}),
    "Ctrl-Z at the end": CLEAN + "\x1a",
    "xz": lzma.compress(CLEAN.encode()),
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "latin-1")},
    **{f"line end {end!r}": CLEAN.replace("\n", end) for end in ("\r\n", "\r", "\r\r\n")},
    "no last line end": CLEAN[:-1],
    "title": "Sales report\nMarch, 2024\n\n" + CLEAN,
    "title as wide as the header": "Sales, March, 2024\n" + CLEAN,
    "padded title": "Sales,,\n,,\n" + CLEAN,
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": "\n" + CLEAN.replace("\nNA", "\n\n,,\n  \nNA") + ",,\n\n",
    "trailing delimiters": CLEAN.replace("\n", ",,\n"),
    "trailing delimiters on rows only": f"{HEADER}\n" + BODY.replace("\n", ",\n"),
    "trailing delimiter on the header only": f"{HEADER},\n{BODY}",
    "header case and spaces": f" User ID ,TITLE,Price \n{BODY}",
    "header as a comment": f"# {CLEAN}",
    "header again": CLEAN.replace("\nNA", f"\n{HEADER}\nNA"),
    "all quoted": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "padded quotes": re.sub(r"[^,\n]+", r' "\g<0>" ', CLEAN),
    "index column": "".join(f"{index or ''},{line}\n" for index, line in enumerate(CLEAN.splitlines())),
    **{f"null as {word}": CLEAN.replace("Heat,", f"Heat,{word}") for word in ("NA", "NULL", "\\N", "nan", "#N/A", "-")},
}


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(delimited, "text_blocks", partial(streams.text_blocks, size=16))


@pytest.mark.parametrize("name", SAME_DATA)
def test_every_spelling_of_a_file_gives_the_same_rows(name, read, write):
    assert read(write(SAME_DATA[name], "misleading.parquet"), KINDS) == ROWS


@pytest.mark.parametrize("name", [name for name in SAME_DATA if name not in ("thousands", "decimal commas")])
def test_it_does_not_matter_where_blocks_end(name, read, write, small_blocks):
    assert read(write(SAME_DATA[name]), KINDS) == ROWS


def test_a_latin_1_byte_far_into_the_file(read, write):
    rows = read(write(b"id,name\n" + b"1,plain text here\n" * 300_000 + b"2,Caf\xe9 \x80\n"), {"name": "text"})
    assert len(rows) == 300_001 and rows[-1] == ("Café €",)


def test_text_that_is_not_unicode_is_read_with_one_notice(read, write, capsys):
    path = write("id,city\n1,Oslo\n2,Łódź\n3,Kraków\n".encode("cp1250"))
    read(path, {"city": "text"})
    (said,) = capsys.readouterr().err.splitlines()
    assert re.search(r"data\.txt .* Windows-1252: line 3 has '£ódŸ'.*csv\.encoding", said)
    assert read(path, {"city": "text"}, csv={"encoding": "cp1250"})[1] == ("Łódź",)
    assert read(write("id,city\n2,Łódź\n", "unicode.csv"), {"city": "text"}) == [("Łódź",)]
    assert capsys.readouterr().err == ""


def test_a_header_that_begins_like_zlib_is_text(read, write):
    assert read(write("x\x01y\n1\x012\n"), {"y": "id"}) == read(write("x^2,y\n1,2\n"), {"y": "id"}) == [("2",)]


def test_another_encoding_is_refused_until_it_is_named(read, write):
    path = write("id,name\n1,Москва\n".encode("cp1251"))
    with pytest.raises(InputError, match=r"line 2 .*csv\.encoding"):
        read(path, {"name": "text"})
    assert read(path, {"name": "text"}, csv={"encoding": "cp1251"}) == [("Москва",)]
    with pytest.raises(InputError, match=r"as klingon.*csv\.encoding"):
        read(path, {"name": "text"}, csv={"encoding": "klingon"})


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ('"a, ""b"""', 'a, "b"'),
        ('"two\nlines"', "two\nlines"),
        ('5" disk', '5" disk'),
        ('"Weird" Al', '"Weird" Al'),
        (r'"say \"hi\", then"', 'say "hi", then'),
    ],
)
def test_quotes(written, meant, read, write):
    assert read(write(f"id,text,n\n1,{written},2\n3,x,4\n"), {"text": "text", "n": "number"}) == [(meant, 2), ("x", 4)]


def test_a_list_separator_is_not_taken_for_the_delimiter(read, write):
    kinds = {"id": "id", "tags": "id_list"}
    rows = [("1", ["a", "b"]), ("2", ["c", "d"])]
    assert read(write("id,tags\n1,a|b\n2,c|d\n"), kinds) == rows
    assert read(write("1,a|b\n2,c|d\n"), kinds, csv={"columns": ["id", "tags"]}) == rows


@pytest.mark.parametrize(("rows", "width"), [(40, 32), (3, 768), (90, 999)])
def test_vectors_that_numpy_printed_over_many_lines(rows, width, read, write):
    vectors = np.random.default_rng(0).normal(size=(rows, width))
    path = write("id,v\n" + "".join(f'{row},"{vector}"\n' for row, vector in enumerate(vectors)))
    assert column_names(str(path), None) == ["id", "v"]
    np.testing.assert_allclose([vector for (vector,) in read(path, {"v": "vector"})], vectors, atol=1e-6)


def test_one_column(read, write):
    assert read(write("user\n7\n\nAnn Lee\nuser\n"), {"user": "id"}) == [("7",), ("Ann Lee",), ("user",)]


@pytest.mark.parametrize("delimiter", [",", ";", "\t", "|", "::"])
@pytest.mark.parametrize(("opens", "closes"), [(0, 0), (1, 1), (2, 2), (1, 2)])
@pytest.mark.parametrize("last", [2, 6])
def test_stray_quotes_cannot_swallow_rows(delimiter, opens, closes, last, read, write):
    rows = [[f"u{n}", "Up", f"2024-01-0{n + 1}"] for n in range(8)]
    rows[1][opens], rows[last][closes] = f'"{rows[1][opens]}', f'{rows[last][closes]}"'
    path = write("".join(delimiter.join(row) + "\n" for row in [["user", "title", "day"], *rows]))
    kinds = dict.fromkeys(["user", "title", "day"], "text")
    with pytest.raises(InputError, match=r"line 3: .*joins whole rows.*csv\.quote"):
        read(path, kinds)
    assert read(path, kinds, csv={"quote": ""}) == list(map(tuple, rows))
    assert read(path, kinds, max_bad_rows=1) == list(map(tuple, rows[:1] + rows[2:]))


@pytest.mark.parametrize("text", ["12 High St\nLeeds, LS1 4AB, UK", "Good\n\nWarm, soft, cheap\nBuy it", "a\nb,c,d"])
def test_real_text_over_several_lines_is_one_field(text, read, write):
    assert read(write(f'id,n,text\n1,5,"{text}"\n2,4,x\n'), {"text": "text"}) == [(text,), ("x",)]


def test_a_field_that_looks_like_rows_is_read_once_its_quote_is_named(read, write):
    assert read(write('id,text\n1,"a\n2,b"\n'), {"text": "text"}, csv={"quote": '"'}) == [("a\n2,b",)]


def test_a_file_without_a_header_asks_for_its_columns(read, write):
    path = write("1::0104257::8\n2::0002844::7\n")
    with pytest.raises(InputError, match=r"no header.*3 columns.*csv: \{columns"):
        read(path, {"item": "id"})
    with pytest.raises(InputError, match="no header"):
        column_names(str(path), None)
    assert read(path, {"item": "id"}, csv={"columns": ["user", "item", "stars"]}) == [("0104257",), ("0002844",)]


def test_given_columns_never_hide_a_malformed_first_row(read, write):
    with pytest.raises(InputError, match="line 1: expected 2 fields"):
        read(write("1\n2,3\n4,5\n"), {"a": "id"}, csv={"columns": ["a", "b"]})


def test_options_override_detection(read, write):
    options = {"delimiter": "~", "skip_rows": 1, "quote": "", "nulls": ["?"], "decimal": ","}
    path = write('id~n\nid~n\n"a~1.234\n?~2\nNULL~3\n')
    assert read(path, {"id": "id", "n": "number"}, csv=options) == [('"a', 1234), (None, 2), ("NULL", 3)]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("9,Big", "expected 3 fields separated by ',', found 2"),
        ("9,Big,1,2", "expected 3 fields separated by ',', found 4"),
        ('9,"Big,1', "a quote is not closed"),
        ("9,Big,cheap", "'cheap' in the column 'price' is not a number"),
        ("1.23457E+11,Big,1", "lost digits"),
    ],
)
def test_a_malformed_row_is_named_by_its_line_or_set_aside(row, message, read, opened, write):
    path = write(f'Title\n{HEADER}\n1,"two\nlines",1\n\n{row}\n2,"b",2\n3,c,3\n')
    with pytest.raises(InputError, match=rf"data\.txt, line 6: .*{re.escape(message)}.*max_bad_rows"):
        read(path, KINDS)
    assert [row[0] for row in read(path, KINDS, max_bad_rows=1)] == ["1", "2", "3"]
    table = opened(path, KINDS, max_bad_rows=1)
    assert table.bad_rows == 1 and '"line": 6' in table.bad_rows_file.read_text()


def test_line_numbers_hold_across_blocks_and_the_allowance_across_files(read, write, tmp_path, small_blocks):
    for name in ("a", "b"):
        write(CLEAN + f"1,{name},1\n" * 20 + "1,x,oops\n", f"parts/{name}.csv")
    with pytest.raises(InputError, match=r"b\.csv, line 25: .*more than the 1 that"):
        read(tmp_path / "parts", KINDS, max_bad_rows=1)


@pytest.mark.parametrize("row", ["Total,,1202.5", "Sum:,,1200", '"Grand total",3,\n\n'])
def test_a_row_of_totals_is_no_user(row, read, write):
    with pytest.raises(InputError, match="line 5: this looks like a row of totals"):
        read(write(CLEAN + row), KINDS)


@pytest.mark.parametrize(
    "rows",
    [
        "a,i1,2024-01-01,ok\nsum,i2,2024-01-02,",
        "a,7,1,ok\ntotal,7,2,",
        "sum,1,1,ok\nsum,,2,",
        "a,1,1/2/24,\nSum,2,2/2/24,",
    ],
)
def test_a_last_user_who_is_called_sum_is_a_user(rows, read, write):
    users = [(row.split(",")[0],) for row in rows.split("\n")]
    assert read(write(f"user,item,time,note\n{rows}\n"), {"user": "id"}) == users


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("\n\n", "no header and no rows"),
        ("user_id,titel,price\n1,a,2\n", "no column 'title'.*Did you mean 'titel'"),
        ("user_id,title,price,price\n1,a,2,3\n", "2 columns named 'price'"),
        (gzip.compress(CLEAN.encode() * 50)[:-20], "cannot be read"),
        (b"PK\x03\x04rest", "not a zip file"),
        (zipped({"a.csv": CLEAN, "b.csv": CLEAN}), r"zip archive of a\.csv, b\.csv\. Unpack it"),
        (zipped({"a.parquet": b"PAR1\x15"}), "compressed again"),
        ("<!DOCTYPE html>\n<html>", "web page"),
        (b"user_id,title,price\n1,\0\0\0,2\n", "line 2 holds a NUL"),
        (",".join(f"c{n}x" for n in range(10_001)), "10,001 columns; the limit is 10,000"),
        (gzip.compress(CLEAN.encode() + b"x" * 40 * 2**20, 1), "line 5 is longer than 16 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 50 else "",
)
def test_a_refusal_names_its_cause(content, message, read, write):
    with pytest.raises(InputError, match=message):
        read(write(content), KINDS)


def test_an_absent_optional_column_is_null(read, write):
    assert read(write("a\n1\n2\n"), {"b": Column("b", "number", optional=True)}) == [(None,), (None,)]


@settings(max_examples=60, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    ids=st.lists(st.text('01aé,;|:\t" \n\\', max_size=8).map(lambda text: f"<{text}>"), min_size=1, max_size=12),
    delimiter=st.sampled_from(",;|\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_ids_come_back_as_python_s_writer_wrote_them(ids, delimiter, quoting, read, write, small_blocks):
    rows = [(value, str(number), value) for number, value in enumerate(ids)]
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, quoting=quoting).writerows([("a", "n", "b"), *rows])
    assert read(write(text.getvalue()), {"a": "id", "n": "id", "b": "id"}) == rows
