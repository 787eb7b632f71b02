import json
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tiercel.errors import InputError
from tiercel.job.schema import Time
from tiercel.values.columns import Column
from tiercel.values.parsing import convert, id_text

seeded = settings(max_examples=60, derandomize=True, deadline=None)
EPOCH = datetime(1970, 1, 1)


def typed(values, kind, **details):
    array = values if isinstance(values, pa.Array) else pa.array(values)
    return convert(array, Column("x", kind, **details), "frame").to_pylist()


def micros(*parts):
    return (datetime(*parts) - EPOCH) // timedelta(microseconds=1)


@pytest.mark.parametrize(
    "stored",
    [
        pa.array([7, None], pa.uint8()),
        pa.array([7.0, float("nan")]),
        pa.array([7.0, None], pa.float32()),
        pa.array(["7", ""]),
        pa.array(["7.0", None], pa.large_string()),
        pa.array([b"7", None]),
        pa.array(["7.00", ""]).dictionary_encode(),
        pa.array([7, None]).dictionary_encode(),
        pa.array([Decimal("7.00"), None]),
        pa.array([[7], []]),
        pa.chunked_array([[7], [None]], pa.int64()),
    ],
    ids=lambda array: str(array.type),
)
def test_seven_is_seven_however_it_is_stored(stored):
    assert id_text(pa.chunked_array([convert(stored, Column("x", "id"), "frame")])).to_pylist() == ["7", None]


def test_ids_that_only_look_like_numbers_or_nulls_are_kept():
    ids = ["007", "007.0", "NA", "1e5", "1.10", "7.5", "+7", "-0.0"]
    assert id_text(pa.array(ids)).to_pylist() == ids
    assert id_text(pa.array([2**64 - 1], pa.uint64())).to_pylist() == [str(2**64 - 1)]
    assert id_text(pa.array([3.5, 4.0, None])).to_pylist() == ["3.5", "4", None]
    assert id_text(pa.array([b"\xff\x00"])).to_pylist() == ["ff00"]


@pytest.mark.parametrize("stored", [pa.array([1.0, 2.0**55]), pa.array([1.0, 2.0**24], pa.float32())])
def test_an_id_that_a_float_has_rounded_is_refused(stored):
    with pytest.raises(InputError, match=r"frame, row 2: .*lost digits"):
        typed(stored, "id")


@seeded
@given(st.lists(st.none() | st.integers(-(2**63), 2**63 - 1), min_size=1))
def test_integer_ids_and_their_text_agree(ids):
    texts = [None if value is None else str(value) for value in ids]
    assert id_text(pa.array(ids, pa.int64())).to_pylist() == id_text(pa.array(texts, pa.string())).to_pylist() == texts


@pytest.mark.parametrize(
    ("texts", "numbers"),
    [
        (["1.5", " +2 ", "-3e2", ".5", "inf", "N/A"], [1.5, 2, -300, 0.5, np.inf, None]),
        (["1,5", "1.234", "1.234,5", "1,234"], [1.5, 1234, 1234.5, 1.234]),
        (["1.5", "1,234", "1,234,567.5", "12,34,567"], [1.5, 1234, 1234567.5, 1234567]),
        (["1.234", "NA"], [1.234, None]),
        (["0,125", "1 234,5", "1'234", "\u22123"], [0.125, 1234.5, 1234, -3]),
        (["$4.50", "4.50 €", "(2)", "2-", "50%", "true"], [4.5, 4.5, -2, -2, 0.5, 1]),
    ],
)
def test_numbers(texts, numbers):
    assert typed(texts, "number") == numbers


def test_a_lone_comma_before_three_digits_is_refused_until_it_is_settled():
    with pytest.raises(InputError, match=r"row 2: '1,234'.*csv\.decimal"):
        typed(["5", "1,234"], "number")
    with pytest.raises(InputError, match=r"row 2: '2\.500'.*csv\.decimal"):
        typed(["12", "2.500"], "number")
    assert typed(["12", "2.500", "0.5"], "number") == [12, 2.5, 0.5]
    assert typed(["1,234"], "number", decimal=",") == [1.234]
    assert typed(["1,234"], "number", decimal=".") == [1234]


def test_a_decimal_becomes_the_nearest_float():
    texts = [f"{number / 100:.2f}" for number in range(1000)]
    assert typed([Decimal(text) for text in texts], "number") == [float(text) for text in texts]


def test_labels():
    assert typed(["1", "0", "TRUE", "false", "Yes", "no", "1.0", "", None], "flag") == [1, 0, 1, 0, 1, 0, 1, None, None]
    assert typed([True, False, None], "flag") == typed([1.0, 0.0, float("nan")], "flag") == [1, 0, None]
    for wrong in ([0, 256], [0, -1], ["no", "maybe"], [0, 0.5]):
        with pytest.raises(InputError, match=r"row 2: .*at_least"):
            typed(wrong, "flag")


SECONDS = micros(2024, 1, 31, 20, 26, 5) // 10**6


@pytest.mark.parametrize(
    "stored",
    [
        *(SECONDS * scale for scale in (1, 10**3, 10**6, 10**9, 1.0)),
        *(f"{SECONDS}{tail}" for tail in ("", "000", "000000000", ".0")),
        datetime(2024, 1, 31, 20, 26, 5),
        datetime(2024, 1, 31, 21, 26, 5, tzinfo=timezone(timedelta(hours=1))),
        20240131202605,
        45322 + (20 * 3600 + 26 * 60 + 5) / 86_400,
        "2024-01-31 20:26:05",
        "2024-01-31T20:26:05.000000000Z",
        "2024-02-01T01:56:05+05:30",
        "2024-01-31 15:26:05 -0500",
        "2024-01-31 20:26:05 UTC",
        "2024/1/31 20:26:05",
        "20240131T202605Z",
        "31.01.2024 20:26:05",
        "1/31/24 8:26:05 PM",
        "31. Januar 2024 20:26:05",
        "31JAN2024:20:26:05",
        "Wed Jan 31 2024 21:26:05 GMT+0100",
        "1.706732765E9",
        "31-Jan-2024 20:26:05",
        "31/Jan/2024:20:26:05 +0000",
        "January 31st, 2024 at 8:26:05 p.m.",
        "Wed, 31 Jan 2024 20:26:05 GMT",
        "Wed Jan 31 20:26:05 +0000 2024",
    ],
    ids=str,
)
def test_one_instant_in_every_spelling(stored):
    assert typed([stored, None], "time") == [SECONDS * 10**6, None]


def test_dates_midnight_and_fractions():
    assert typed([0, 0, SECONDS * 1000], "time") == [0, 0, SECONDS * 10**6]
    assert typed([date(2024, 1, 31)], "time") == typed([20240131], "time") == [micros(2024, 1, 31)]
    assert typed(["1/31/2024 12:05 AM", "2024-01-31 00:05:00,25", "NaT"], "time") == [
        micros(2024, 1, 31, 0, 5),
        micros(2024, 1, 31, 0, 5, 0, 250_000),
        None,
    ]


@pytest.mark.parametrize("spelling", ["%d/%m/%y", "%d.%m.%y %H:%M", "%d-%m-%y", "%d-%b-%y", "%m/%d/%y"])
@pytest.mark.parametrize("days", [range(14, 18), range(0, 300, 7), range(-7000, 0, 11)], ids=len)
def test_a_log_s_own_dates_prove_that_a_short_year_is_last(spelling, days):
    times = [datetime(2024, 1, 1) + timedelta(day) for day in days]
    assert typed([time.strftime(spelling) for time in times], "time") == [micros(*t.timetuple()[:3]) for t in times]


def test_digits_that_are_dates_and_round_counts():
    assert typed(["20240131.0"], "time") == [micros(2024, 1, 31)]
    assert typed([202401312026], "time") == [micros(2024, 1, 31, 20, 26)]
    assert typed(["1.7e+09", "1700000001"], "time") == [17 * 10**14, 17 * 10**14 + 10**6]


def test_the_job_settles_what_the_values_cannot():
    assert typed(["01/02/2024"], "time", time=Time(column="x", day_first=True)) == [micros(2024, 2, 1)]
    assert typed(["01/02/2024"], "time", time=Time(column="x", day_first=False)) == [micros(2024, 1, 2)]
    assert typed(["24/01/10"], "time", time=Time(column="x", day_first=True)) == [micros(2010, 1, 24)]
    assert typed(["24/01/10"], "time", time=Time(column="x", format="%y/%m/%d")) == [micros(2024, 1, 10)]
    assert typed([5], "time", time=Time(column="x", unit="ms")) == [5000]
    assert typed(["2024|032"], "time", time=Time(column="x", format="%Y|%j")) == [micros(2024, 2, 1)]


@pytest.mark.parametrize(
    ("stored", "message"),
    [
        (["01/02/2024"], "time.day_first"),
        (["31/01/2024", "01/31/2024"], "time.day_first"),
        (["24-01-31"], "time.format"),
        *(([f"24{mark}01{mark}{day}" for day in (10, 19, 28)], "year first or last") for mark in "/.-"),
        (["24-Jan-10 08:00", "24-Feb-11 08:00"], "year first or last"),
        ([f"{year}/{month:02}/01" for year in (22, 23, 24) for month in range(1, 13)], "year first or last"),
        ([31012024, 1022024], "is not a time"),
        (pa.array([float(SECONDS)], pa.float32()), "rounded"),
        ([str(SECONDS * 1000), "1.70673E+12"], "row 2.*rounded"),
        (["1.70673e+09", "1.70674e+09"], "rounded"),
        (["2023-02-29"], "is not a time"),
        (["2024-01-31 25:00"], "is not a time"),
        (["2024-01-31 10:00 EST"], "is not a time"),
        ([SECONDS, SECONDS, SECONDS * 1000], "row 3.*time.unit"),
        ([SECONDS * 1000, SECONDS * 1000, SECONDS], "row 3.*time.unit"),
    ],
)
def test_a_doubtful_time_is_refused(stored, message):
    with pytest.raises(InputError, match=message):
        typed(stored, "time")


@seeded
@given(
    st.lists(st.datetimes(datetime(1900, 1, 1), datetime(2200, 1, 1)), min_size=1, max_size=8),
    st.sampled_from(["%d/%m/%Y %H:%M:%S.%f", "%b %d, %Y %I:%M:%S.%f %p", "%Y.%m.%d %H:%M:%S.%f"]),
)
def test_written_dates_agree_with_the_standard_library(times, spelling):
    read = typed([time.strftime(spelling) for time in times], "time", time=Time(column="x", day_first=True))
    assert read == [(time - EPOCH) // timedelta(microseconds=1) for time in times]


def test_lists_in_text():
    cells = ["a|007", " a | 007 |", '["a", "007"]', "['a', '007']", "['a' '007']", "[a, 007]"]
    assert typed(cells, "id_list") == [["a", "007"]] * len(cells)
    assert typed(["[7, 8.0, null]", "[7 8]", "[]", None], "id_list") == [["7", "8", None], ["7", "8"], [], None]


def test_braces_are_lists_only_where_the_whole_column_has_them():
    assert (
        typed(["{a,b}", "{c}", "{}"], "id_list")
        == typed(["('a', 'b')", "('c',)", "()"], "id_list")
        == [["a", "b"], ["c"], []]
    )
    assert typed(["(no genres listed)", "a|b"], "id_list") == [["(no genres listed)"], ["a", "b"]]


@pytest.mark.parametrize("kind", ["id", "id_list"])
def test_an_id_over_the_limit_is_refused(kind):
    assert len(typed(["x" * 8192], kind)) == 1
    for stored in (pa.array(["a", "x" * 8193]), pa.array(["a", "é" * 10**6]).dictionary_encode()):
        with pytest.raises(InputError, match=r"row 2: .{,70} in the column 'x' is longer than 8,192 bytes"):
            typed(stored, kind)


def test_a_list_with_commas_needs_its_separator():
    with pytest.raises(InputError, match="separator"):
        typed(["a,b"], "id_list")
    assert typed(["a, b"], "id_list", separator=",") == [["a", "b"]]


@seeded
@given(st.lists(st.none() | st.lists(st.text("01aé, '\"", max_size=5).map("<{}>".format), max_size=5), min_size=1))
def test_lists_come_back_from_every_spelling(lists):
    for spell in (json.dumps, repr, "|".join):
        cells = pa.array([None if ids is None else spell(ids) for ids in lists], pa.string())
        assert typed(cells, "id_list", separator="|") == lists
    assert typed(pa.array([["skipped"], *lists], pa.large_list(pa.string()))[1:], "id_list") == lists


def test_vectors():
    assert typed(["[0.5, -1]", "0.5 -1", "0.5|-1", "{0.5,-1}", None], "vector") == [[0.5, -1]] * 4 + [None]
    assert typed(pa.array([[0.5, -1]], pa.list_(pa.float64(), 2)), "vector") == [[0.5, -1]]
    with pytest.raises(InputError, match=r"row 2: .*not a list of numbers"):
        typed(["1 2", "1 x"], "vector")


def test_limits_and_wrong_kinds():
    with pytest.raises(InputError, match="over 1,000,000 elements"):
        typed(pa.ListArray.from_arrays([0, 1_000_001], np.zeros(1_000_001, np.int8)), "id_list")
    with pytest.raises(InputError, match="multi_hot"):
        typed([[1, 2]], "id")
    with pytest.raises(InputError, match="cannot be read as numbers"):
        typed([datetime(2024, 1, 1)], "number")
