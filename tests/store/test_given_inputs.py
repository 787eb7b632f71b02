import pandas as pd
import pyarrow as pa
import pytest

from tiercel import InputError
from tiercel.formats.tables.opening import open_table
from tiercel.job.schema import Table
from tiercel.store.frames import as_arrow
from tiercel.store.given_inputs import remove_earlier_tables, write_job, write_table
from tiercel.values.columns import Column

COLUMNS = {"user": ["007", "b", None], "item": [2**60 + 1, 5, 6], "tags": [["x", "y"], [], ["z"]]}


def read_back(frame, folder):
    columns = {"user": Column("user", "id"), "item": Column("item", "id"), "tags": Column("tags", "id_list")}
    path = write_table(folder, "events", as_arrow(frame, "frame"), "frame")
    return pa.concat_tables(open_table(str(path), columns, Table(), folder).batches()).to_pydict()


@pytest.mark.parametrize("library", ["pandas", "polars", "lazy polars", "arrow"])
def test_every_kind_of_table_is_read_alike(library, tmp_path):
    if library == "pandas":
        frame = pd.DataFrame(COLUMNS).astype({"user": "category"}).set_index("item")
    elif "polars" in library:
        polars = pytest.importorskip("polars")
        frame = (polars.LazyFrame if "lazy" in library else polars.DataFrame)(COLUMNS).cast(
            {"user": polars.Categorical}
        )
    else:
        frame = pa.table(COLUMNS).to_batches()[0]
    assert read_back(frame, tmp_path) == COLUMNS


def test_a_pandas_column_of_mixed_values_becomes_text(tmp_path):
    frame = pd.DataFrame({**COLUMNS, "item": [71053, "85123A", float("nan")], 0: [object(), 1, None]})
    assert read_back(frame, tmp_path)["item"] == ["71053", "85123A", None]


def test_an_unchanged_table_keeps_its_file_and_only_our_own_copies_go(tmp_path):
    first = write_table(tmp_path, "events", pa.table(COLUMNS), "frame")
    written = first.stat().st_mtime_ns
    assert write_table(tmp_path, "events", pa.table(COLUMNS), "frame").stat().st_mtime_ns == written
    mine = tmp_path / "events-0123456789abcdef.parquet"
    mine.write_bytes(first.read_bytes())
    second = write_table(tmp_path, "events", pa.table(COLUMNS)[:2], "frame")
    remove_earlier_tables([second])
    assert set(tmp_path.iterdir()) == {mine, second}


def test_a_job_file_that_was_edited_is_not_replaced(tmp_path):
    write_job(tmp_path, "seed: 1\n")
    path = write_job(tmp_path, "seed: 2\n")
    path.write_text(path.read_text() + "# mine\n")
    with pytest.raises(InputError, match="did not write"):
        write_job(tmp_path, "seed: 3\n")
