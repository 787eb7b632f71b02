import json
import struct
import sys
from datetime import date

import pyarrow as pa
import pytest

from tiercel.errors import InputError
from tiercel.formats.tables.fingerprint import inputs_key
from tiercel.job.schema import Job


@pytest.fixture
def deltalake():
    return pytest.importorskip("deltalake", reason="needs the delta extra")


def test_only_the_live_version_is_read(deltalake, read, tmp_path):
    path = tmp_path / "my table"
    job = Job.model_validate({"version": 1, "events": {"path": str(path)}})
    deltalake.write_deltalake(path, pa.table({"n": [0], "shop": ["old"]}), partition_by="shop")
    before = inputs_key(job)
    deltalake.write_deltalake(path, pa.table({"n": [1, 2], "shop": ["a b/c%"] * 2}), mode="overwrite")
    deltalake.write_deltalake(path, pa.table({"n": [3, 4], "shop": ["007", None]}), mode="append")
    deltalake.DeltaTable(path).delete("n = 2")
    assert sorted(read(path, {"n": "id", "shop": "id"})) == [("1", "a b/c%"), ("3", "007"), ("4", None)]
    assert inputs_key(job) != before


def test_a_path_inside_or_above_a_table_gives_only_live_rows(deltalake, read, tmp_path):
    table = tmp_path / "lake/table"
    for rows in ({"n": [1, 0, 0], "day": list("abc")}, {"n": [1, 2], "day": list("ab")}):
        deltalake.write_deltalake(table, pa.table(rows), partition_by="day", mode="overwrite")
    (tmp_path / "link").symlink_to(table / "day=a")
    for path in (table / "day=a", table / "day=a/*.parquet", tmp_path / "link"):
        assert read(path, {"n": "id", "day": "id"}) == [("1", "a")]
    for path in (table / "day=*", table / "**/*.parquet", tmp_path / "lake"):
        assert sorted(read(path, {"n": "id"})) == [("1",), ("2",)]
    with pytest.raises(InputError, match=r"inside the Delta table .*lake/table, and holds none"):
        read(table / "day=c", {"n": "id"})


@pytest.mark.parametrize("marked", ["a b%", "c"])
def test_a_deletion_vector_takes_rows_from_its_own_file_only(marked, deltalake, read, tmp_path):
    path = tmp_path / "my table"
    rows = pa.table({"n": [*range(5)] * 2, "shop": ["a b%"] * 5 + ["c"] * 5})
    deltalake.write_deltalake(path, rows, partition_by="shop", configuration={"delta.enableDeletionVectors": "true"})
    log = path / "_delta_log" / f"{0:020}.json"
    for file in path.glob("*/*.parquet"):  # Spark gives one name to the files of several partitions
        log.write_text(log.read_text().replace(file.name, "part-0.parquet"))
        file.rename(file.with_name("part-0.parquet"))
    actions = [json.loads(line).get("add") for line in log.read_text().splitlines()]
    added = next(action for action in actions if action and action["partitionValues"]["shop"] == marked)
    # The library writes no vectors. By the protocol, this is a 64-bit Roaring bitmap of rows 1 and 3, in Z85.
    bitmap = struct.pack("<IQI", 1681511377, 1, 0) + struct.pack("<IIHHIHH", 12346, 1, 0, 1, 16, 1, 3)
    digits = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"
    text = "".join(
        digits[word // 85**power % 85] for word in struct.unpack(">9I", bitmap) for power in range(4, -1, -1)
    )
    vector = {"storageType": "i", "pathOrInlineDv": text, "sizeInBytes": len(bitmap), "cardinality": 2}
    commit = [{"remove": {"path": added["path"], "dataChange": True}}, {"add": {**added, "deletionVector": vector}}]
    (path / "_delta_log" / f"{1:020}.json").write_text("\n".join(map(json.dumps, commit)))
    live = [(row["shop"], row["n"]) for row in rows.to_pylist() if row["shop"] != marked or row["n"] not in (1, 3)]
    assert sorted(read(path, {"shop": "id", "n": "number"})) == live


def test_a_partition_reads_as_the_same_column_would(deltalake, read, tmp_path):
    rows = pa.table({"n": [1, 2], "new": [True, False], "day": [date(2024, 1, 31)] * 2, "size": [7.0, 1.5]})
    deltalake.write_deltalake(tmp_path / "plain", rows)
    deltalake.write_deltalake(tmp_path / "parted", rows, partition_by=["new", "day", "size"])
    kinds = dict.fromkeys(rows.column_names, "id")
    expected = [("1", "true", "2024-01-31", "7"), ("2", "false", "2024-01-31", "1.5")]
    assert sorted(read(tmp_path / "parted", kinds)) == read(tmp_path / "plain", kinds) == expected


def test_without_the_extra_it_names_the_command(read, tmp_path, monkeypatch):
    (tmp_path / "_delta_log").mkdir()
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(InputError, match=r'pip install "\.\[delta\]"'):
        read(tmp_path, {"n": "id"})
