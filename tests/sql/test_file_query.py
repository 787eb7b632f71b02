import gzip
import json

import pandas as pd
import pytest

from tiercel.errors import InputError


def test_values_keep_their_spelling_and_plain_numbers_compute(queried, tmp_path):
    rows = [f"{n};{n}.10;{n / 4};1.{n}0;2024-01-31 08:00:00;NULL" for n in range(30_000)]
    lines = [
        "Export of 31 January",
        "",
        "id;price;share;version;time;note",
        *rows,
        "007;1.10;9;1.1;2024-02-01 00:00:00;x",
    ]
    (tmp_path / "log.csv.gz").write_bytes(gzip.compress("\n".join(lines).encode()))
    query = """SELECT id, price, 2 * share AS twice, version, hour(time) AS hour, note FROM events
        WHERE price > 1 AND share > 7499 OR id = '007'"""
    kinds = {"id": "id", "price": "id", "twice": "number", "version": "id", "hour": "number", "note": "id"}
    found = queried(tmp_path / "log.csv.gz", query, kinds, categorical=["version"])
    assert list(zip(*found.values(), strict=True))[-2:] == [
        ("29999", "29999.10", 14999.5, "1.299990", 8, None),
        ("007", "1.10", 18, "1.1", 0, "x"),
    ]
    for source in ("'log.csv.gz'", "read_csv('log.csv.gz')"):
        assert queried(tmp_path / "log.csv.gz", f"FROM {source}", {"id": "id"})["id"][-1] == "007"


def test_json_stays_nested_and_its_ids_unchanged(queried, tmp_path):
    uuid = "6F9619FF-8B86-D011-B42D-00C04FC964FF"
    rows = [{"device": uuid, "sku": 7, "day": "01/02/2024", "big": 2**70}, {"sku": "85123A", "page": {"tags": [uuid]}}]
    (tmp_path / "log").write_text(f"{json.dumps(rows[0])}\n{{broken\n{json.dumps(rows[1])}\n")
    arguments = (
        "SELECT coalesce(device, page.tags[1]) AS device, sku, day FROM events",
        dict.fromkeys(["device", "sku", "day"], "id"),
    )
    with pytest.raises(InputError, match="log, line 2: not a JSON object"):
        queried(tmp_path / "log", *arguments)
    assert queried(tmp_path / "log", *arguments, max_bad_rows=1) == {
        "device": [uuid] * 2,
        "sku": ["7", "85123A"],
        "day": ["01/02/2024", None],
    }
    assert queried.bad_rows == 1


def test_partitions_and_other_files_are_read(queried, tmp_path):
    for year, store in ((2023, "007"), (2024, "8")):
        (folder := tmp_path / f"log/year={year}/store={store}").mkdir(parents=True)
        pd.DataFrame({"sku": [year % 10]}).to_parquet(folder / "0.parquet")
    pd.DataFrame({"sku": [3, 4], "name": ["a", "b"]}).to_parquet(tmp_path / "it's.parquet")
    query = "SELECT year + 1 AS next, store, name FROM events JOIN read_parquet('it''s.*') USING (sku) ORDER BY year;"
    found = queried(tmp_path / "log", query, dict.fromkeys(["next", "store", "name"], "id"))
    assert found == {"next": ["2024", "2025"], "store": ["007", "8"], "name": ["a", "b"]}


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("COPY events TO 'copy.csv'", "may only read"),
        ("SELECT * FROM events; DROP VIEW events", "may only read"),
        ("INSTALL spatial", "may only read"),
        ("SELECT * FROM read_text('mi' || 'ssing')", "Name a file that exists"),
        ("SELECT * FROM 'absent.csv'", "absent.csv was not found"),
        ("SELECT *, 1 AS ID FROM events", "2 columns named 'id'"),
        ("SELECT idd FROM events", 'fails on .*log.csv: .*"idd" not found'),
        ("SELEC id", "syntax error"),
        ("SELECT * FROM log", "its table is called events"),
        ("SELECT 'x' AS id FROM events", "the query on .*log.csv, row 1: 'x' in the column 'id' is not a number"),
    ],
)
def test_a_query_only_reads_and_its_faults_are_named(query, message, queried, tmp_path):
    (tmp_path / "log.csv").write_text("id,n\n1,2\n")
    with pytest.raises(InputError, match=message):
        queried(tmp_path / "log.csv", query, {"id": "number"})
    assert not list(tmp_path.rglob("copy.csv"))
