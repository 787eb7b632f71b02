from datetime import date, datetime

import pandas as pd
import pytest

TIMES = pd.Series([datetime(1980, 1, 1), datetime(2020, 1, 30, 23), datetime(2020, 1, 31), datetime(2020, 1, 31, 20)])
STORED = {
    "timestamps": TIMES,
    "ISO text": TIMES.astype(str),
    "day first": TIMES.dt.strftime("%d/%m/%Y %H:%M"),
    "milliseconds": TIMES.map(lambda time: int(time.timestamp()) * 1000),
}


@pytest.mark.parametrize("stored", STORED)
@pytest.mark.parametrize(
    ("test", "kept"),
    [
        ({"at_least": "2020-01-31"}, "cd"),
        ({"below": date(2020, 1, 31)}, "ab"),
        ({"above": "2020-01-30"}, "cd"),
        ({"at_least": "2020-01-01", "at_most": "2020-01-31"}, "bcd"),
        ({"at_most": "2020-01-31 00:00"}, "abc"),
        ({"above": "2020-01-31T00:30:00+01:00"}, "cd"),
        ({"at_least": 1580428800}, "cd"),
    ],
    ids=str,
)
def test_a_date_as_a_bound(stored, test, kept, kept_events, tmp_path):
    pd.DataFrame({"user": list("abcd"), "item": 1, "at": STORED[stored]}).to_parquet(tmp_path / "a")
    events = {"path": tmp_path / "a", "time": "at", "where": {"column": "at", **test}}
    assert kept_events(events, ["user"]) == [(user,) for user in kept]


def test_a_date_in_another_column_and_a_null(kept_events, write):
    path = write("user,item,at,joined\na,1,01/02/2024,01/02/2020\nb,1,01/02/2024,\nc,1,01/02/2024,01/03/2020\n")
    events = {"path": path, "time": {"column": "at", "day_first": True}}
    assert kept_events({**events, "where": {"column": "joined", "below": "2020-02-15"}}, ["user"]) == [("a",)]


def test_a_number_is_compared_as_it_is_stored(kept_events, write):
    path = write("user,item,at\na,1,1600000000000\nb,1,1700000000000\n")
    assert kept_events({"path": path, "time": "at", "where": {"column": "at", "above": 1.65e12}}, ["user"]) == [("b",)]
