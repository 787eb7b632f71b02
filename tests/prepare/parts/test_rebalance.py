import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from tiercel.cli.main import build_app
from tiercel.errors import InputError
from tiercel.prepare.parts.rebalance import rebalance


def save(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, row_group_size=40)


def parts_of(folder):
    return [pq.read_table(path) for path in sorted(folder.glob("*.parquet"))]


@pytest.mark.parametrize("seed", range(8))
def test_any_files_become_even_parts_with_the_same_rows_in_order(seed, tmp_path):
    rng, rows = np.random.default_rng(seed), []
    for number, size in enumerate([*rng.integers(0, 100, 11), 0, 1]):
        lists = [None if length > 3 else rng.integers(0, 2**62, length).tolist() for length in rng.integers(0, 5, size)]
        save(tmp_path / f"in/part_{number}.parquet", ids=pa.array(lists, pa.list_(pa.int64())))
        rows += lists
    count = int(rng.integers(1, 20))
    sizes = rebalance(str(tmp_path / "in"), tmp_path / "out", count, row_group_size=16)
    parts = parts_of(tmp_path / "out")
    assert [len(part) for part in parts] == sizes and len(sizes) == count and max(sizes) - min(sizes) <= 1
    assert pa.concat_tables(parts)["ids"].to_pylist() == rows
    assert pq.read_metadata(tmp_path / "out/part-00000.parquet").row_group(0).num_rows <= 16


@pytest.mark.filterwarnings("ignore:Initializing an NVTabular Dataset")
def test_stock_output_keeps_its_schema_and_loses_its_stale_lists_of_files(tmp_path):
    import nvtabular as nvt
    import pandas as pd

    frame = pd.DataFrame({"item": list("abcab") * 20, "tags": [["x", "y"], ["z"]] * 50})
    workflow = nvt.Workflow(["item", "tags"] >> nvt.ops.Categorify(out_path=str(tmp_path)))
    workflow.fit_transform(nvt.Dataset(frame, cpu=True)).to_parquet(str(tmp_path / "in"))
    result = CliRunner().invoke(build_app(), ["balance", str(tmp_path / "in"), str(tmp_path / "out"), "--parts", "3"])
    assert "3 parts of 33 or 34 rows" in result.stdout
    assert not [*(tmp_path / "out").glob("_metadata*"), *(tmp_path / "out").glob("_file_list*")]
    before, after = (nvt.Dataset(str(tmp_path / name), engine="parquet", cpu=True) for name in ("in", "out"))
    assert after.schema == before.schema and after.schema["tags"].is_list and after.npartitions == 3
    assert after.compute()["tags"].map(list).tolist() == before.compute()["tags"].map(list).tolist()


def test_files_that_differ_are_brought_under_one_schema(tmp_path):
    save(tmp_path / "in/day=1/a", n=pa.array([1], pa.int32()), name=pa.array(["x"]).dictionary_encode())
    save(tmp_path / "in/day=2/a", extra=[0.5], name=["y"], n=[2**40])
    rebalance(str(tmp_path / "in"), tmp_path / "out", 1)
    assert parts_of(tmp_path / "out")[0].to_pylist() == [
        {"n": 1, "name": "x", "extra": None, "day": 1},
        {"n": 2**40, "name": "y", "extra": 0.5, "day": 2},
    ]
    save(tmp_path / "in/day=3/a", n=["x"])
    with pytest.raises(InputError, match="stores 'n' as string, and an earlier file as int64"):
        rebalance(str(tmp_path / "in"), tmp_path / "out", 1)


def test_it_replaces_only_its_own_output_and_only_when_it_succeeds(tmp_path):
    source, target = tmp_path / "in", tmp_path / "out"
    save(source / "a", n=[1, 2, 2**60 + 1])
    rebalance(str(source), target, 3)
    rebalance(str(source), target, 2)
    assert [len(part) for part in parts_of(target)] == [2, 1]
    with pytest.raises(InputError, match="too few for 4 parts"):
        rebalance(str(source), target, 4)
    with pytest.raises(InputError, match="holds the input"):
        rebalance(str(target), target, 1)
    with pytest.raises(InputError, match="is a file"):
        rebalance(str(target), source / "a", 1)
    save(source / "b", n=[0.5])  # no float holds 2**60 + 1
    with pytest.raises(InputError, match="cannot be read"):
        rebalance(str(source), target, 1)
    (target / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match=r"holds notes\.txt, which `tiercel balance` did not write"):
        rebalance(str(source / "a"), target, 1)
    (target / "link").symlink_to(source)
    with pytest.raises(InputError, match="holds link, which"):
        rebalance(str(source / "a"), target, 1)
    with pytest.raises(InputError, match="holds csv, not Parquet"):
        rebalance(str(target / "notes.txt"), tmp_path / "other", 1)
    assert [len(part) for part in parts_of(target)] == [2, 1] and sorted(tmp_path.iterdir()) == [source, target]
