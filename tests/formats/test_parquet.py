import os
import pickle
import subprocess
import sys
import uuid
from datetime import datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tiercel.errors import InputError
from tiercel.formats.tables.fingerprint import inputs_key
from tiercel.job.schema import Job
from tiercel.values.limits import PIECE_ROWS


def save(path, columns, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns) if isinstance(columns, dict) else columns, path, **options)
    return path


def test_a_folder_as_spark_writes_it(read, write, tmp_path, capsys):
    first = {
        "user": pa.array([7], pa.int32()),
        "price": [Decimal("4.10")],
        "time": pa.array([datetime(9999, 12, 31)], pa.timestamp("us")),
        "tags": pa.array([["a", "b"]], pa.large_list(pa.large_string())),
    }
    second = {"time": [datetime(1970, 1, 2)], "price": [2.0], "User": pa.array(["007"]).dictionary_encode()}
    save(tmp_path / "out/shop=007/part-0", first, use_deprecated_int96_timestamps=True)
    save(tmp_path / "out/shop=007/part-1", pa.table(first).slice(0, 0))
    save(tmp_path / "out/shop=a%2Fb/part-0", second)
    save(tmp_path / "out/shop=__HIVE_DEFAULT_PARTITION__/part-0", second)
    for name in ("_SUCCESS", "._SUCCESS.crc", "shop=007/.part-0.crc", "_temporary/0/part-0", "_committed_1"):
        write("junk", f"out/{name}")
    write("", "out/shop=007/part-2")
    kinds = {"user": "id", "price": "number", "time": "time", "tags": "id_list", "shop": "id"}
    rows = [
        ("7", 4.1, 253402214400 * 10**6, ["a", "b"], "007"),
        ("007", 2.0, 86400 * 10**6, None, None),
        ("007", 2.0, 86400 * 10**6, None, "a/b"),
    ]
    assert read(tmp_path / "out", kinds) == rows
    assert "have no 'tags'" in capsys.readouterr().err
    assert read(tmp_path / "out/*/part-*", kinds, max_bad_rows=1) == rows


def test_nested_fields_and_dotted_names(read, tmp_path):
    path = save(tmp_path / "a", {"user": [{"id": "7", "home": {"zip": "01"}}, None], "a.b": [1, 2]})
    assert read(path, {"user.id": "id", "user.home.zip": "id", "a.b": "number"}) == [("7", "01", 1), (None, None, 2)]


def test_a_field_of_a_list_of_structs_is_a_list(read, tmp_path):
    path = save(tmp_path / "a", {"cart": [[{"sku": "a", "at": {"n": 1}}, None], None, []]})
    assert read(path, {"cart.sku": "id_list", "cart.at.n": "id_list"}) == [
        (["a", None], ["1", None]),
        (None, None),
        ([], []),
    ]


@pytest.mark.skipif(int(pa.__version__.split(".")[0]) < 18, reason="this pyarrow has no UUID type")
@pytest.mark.parametrize("max_bad_rows", [0, 1])
def test_a_uuid_keeps_its_dashes(max_bad_rows, read, tmp_path):
    ids = [uuid.UUID(int=2**127 + 5), uuid.UUID(bytes=b"sixteen letters.")]
    stored = pa.array([each.bytes for each in ids], pa.binary(16)).cast(pa.uuid())
    columns = {"id": stored, "ids": pa.ListArray.from_arrays([0, 1, 2], stored)}
    rows = read(save(tmp_path / "a", columns), {"id": "id", "ids": "id_list"}, max_bad_rows=max_bad_rows)
    assert rows == [(str(each), [str(each)]) for each in ids]


@pytest.mark.parametrize("module", ["tiercel.formats.parquet", "tiercel.recommend.recommender"])
def test_a_pickle_in_a_parquet_file_is_never_loaded(module, tmp_path):
    payload = f"cos\nmkdir\n(V{tmp_path / 'made'}\ntR."
    field = pa.field(
        "n",
        pa.int64(),
        metadata={"ARROW:extension:name": "arrow.py_extension_type", "ARROW:extension:metadata": payload},
    )
    path = save(tmp_path / "a", pa.table([[1]], schema=pa.schema([field])))
    as_in_the_image = f"import sys, pyarrow.parquet as q, pyarrow; pyarrow.__version__ = '10.0.1'; import {module}"
    code = f"{as_in_the_image}; print('pyarrow_hotfix' in sys.modules); q.read_table('{path}')"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "True\n"
    assert not (tmp_path / "made").exists()


def test_it_is_read_in_place_with_strings_as_dictionaries(opened, tmp_path):
    path = save(tmp_path / "a", {"id": ["a", "b", "a"], "n": [1, 2, 3], "tags": [["x"], [], ["y"]]}, row_group_size=2)
    (piece,) = opened(path, {"id": "id", "n": "id", "tags": "id_list"}).pieces
    assert piece.path == str(path)
    table = pickle.loads(pickle.dumps(piece)).read(["n", "id"])
    assert table.schema.types == [pa.int64(), pa.dictionary(pa.int32(), pa.string())]
    assert piece.read(["tags"])["tags"].to_pylist() == [["x"], [], ["y"]]


@pytest.mark.parametrize("row_group_size", [10_000, 600_000])
def test_pieces_are_bounded_and_in_order(row_group_size, opened, tmp_path):
    table = opened(save(tmp_path / "a", {"n": np.arange(600_000)}, row_group_size=row_group_size), {"n": "id"})
    assert len(table.pieces) == 3 and max(piece.rows for piece in table.pieces) <= PIECE_ROWS
    np.testing.assert_array_equal(np.concatenate([batch["n"] for batch in table.batches()]), np.arange(600_000))


def test_a_bad_value_is_named_by_its_row_or_set_aside(read, tmp_path):
    path = save(tmp_path / "a.parquet", {"label": [0, 1, 5, 1]}, row_group_size=1)
    with pytest.raises(InputError, match=r"a\.parquet, row 3: 5 in the column 'label'"):
        read(path, {"label": "flag"})
    assert read(path, {"label": "flag"}, max_bad_rows=1) == [(0,), (1,), (1,)]


def test_a_later_file_settles_day_and_month_for_all(read, tmp_path):
    save(tmp_path / "t/1", {"time": ["02/01/1970"]})
    save(tmp_path / "t/2", {"time": ["13/01/1970"]})
    assert read(tmp_path / "t", {"time": "time"}) == [(86400 * 10**6,), (12 * 86400 * 10**6,)]


def test_damage_and_mixed_formats_are_refused(read, write, tmp_path):
    whole = save(tmp_path / "t/a.parquet", {"n": [1]}).read_bytes()
    with pytest.raises(InputError, match=r"cut\.parquet cannot be read"):
        read(write(whole[:-10], "cut.parquet"), {"n": "id"})
    write("n\n1\n", "t/b.csv")
    with pytest.raises(InputError, match=r"b\.csv is csv and .*a\.parquet is parquet"):
        read(tmp_path / "t", {"n": "id"})


def test_the_inputs_key_follows_the_data_files_alone(write, tmp_path):
    job = Job.model_validate({"version": 1, "events": {"path": str(tmp_path / "t")}})
    with pytest.raises(InputError, match="not found"):
        inputs_key(job)
    first = save(tmp_path / "t/a", {"n": [1]})
    keys = [inputs_key(job)]
    write("x", "t/_SUCCESS")
    assert inputs_key(job) == keys[0]
    os.utime(first, (1, 1))
    keys.append(inputs_key(job))
    save(tmp_path / "t/b", {"n": [2]})
    assert len({*keys, inputs_key(job)}) == 3


@settings(max_examples=40, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    lists=st.lists(st.none() | st.lists(st.none() | st.integers(0, 2**60), max_size=4), min_size=1, max_size=10),
    as_text=st.booleans(),
    row_group_size=st.integers(1, 10),
    max_bad_rows=st.integers(0, 1),
)
def test_lists_of_ids_come_back(lists, as_text, row_group_size, max_bad_rows, read, tmp_path):
    texts = [ids and [None if value is None else str(value) for value in ids] for ids in lists]
    column = pa.array(texts, pa.list_(pa.string())) if as_text else pa.array(lists, pa.list_(pa.int64()))
    path = save(tmp_path / "a", {"ids": column}, row_group_size=row_group_size)
    assert read(path, {"ids": "id_list"}, max_bad_rows=max_bad_rows) == [(ids,) for ids in texts]
