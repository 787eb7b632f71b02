import json
import struct
import sys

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


def test_rows_under_a_deletion_vector_are_left_out(deltalake, read, tmp_path):
    path = tmp_path / "table"
    deltalake.write_deltalake(path, pa.table({"n": range(5)}), configuration={"delta.enableDeletionVectors": "true"})
    actions = map(json.loads, (path / "_delta_log" / f"{0:020}.json").read_text().splitlines())
    added = next(action["add"] for action in actions if "add" in action)
    # The library writes no vectors. By the protocol, this is a 64-bit Roaring bitmap of rows 1 and 3, in Z85.
    bitmap = struct.pack("<IQI", 1681511377, 1, 0) + struct.pack("<IIHHIHH", 12346, 1, 0, 1, 16, 1, 3)
    digits = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"
    text = "".join(
        digits[word // 85**power % 85] for word in struct.unpack(">9I", bitmap) for power in range(4, -1, -1)
    )
    vector = {"storageType": "i", "pathOrInlineDv": text, "sizeInBytes": len(bitmap), "cardinality": 2}
    commit = [{"remove": {"path": added["path"], "dataChange": True}}, {"add": {**added, "deletionVector": vector}}]
    (path / "_delta_log" / f"{1:020}.json").write_text("\n".join(map(json.dumps, commit)))
    assert read(path, {"n": "id"}) == [("0",), ("2",), ("4",)]


def test_without_the_extra_it_names_the_command(read, tmp_path, monkeypatch):
    (tmp_path / "_delta_log").mkdir()
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(InputError, match=r'pip install "\.\[delta\]"'):
        read(tmp_path, {"n": "id"})
