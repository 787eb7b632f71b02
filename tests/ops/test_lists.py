import nvtabular as nvt
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tiercel import ops

ROWS = [[1, 2, 3, 4, 5], [6], [], [7, 8, 9]]


@pytest.mark.parametrize("bounds", [(2,), (-2,), (1, 3), (-3, -1), (0, 9), (1, -1)])
def test_slices_match_stock(fit, frame, values, bounds):
    ours = fit(["l"] >> ops.ListSlice(*bounds), frame(l=ROWS)).transform(frame(l=ROWS))
    stock = nvt.ops.ListSlice(*bounds).transform(nvt.ColumnSelector(["l"]), pd.DataFrame({"l": ROWS}))
    assert values(ours["l"]) == values(stock["l"])


def test_rows_from_parquet_are_padded_as_the_schema_says(tmp_path):
    pq.write_table(pa.table({"l": ROWS}), tmp_path / "in.parquet")
    workflow = nvt.Workflow(["l"] >> ops.ListSlice(0, 3, pad=True) >> ops.ValueCount())
    workflow.fit_transform(nvt.Dataset(str(tmp_path / "in.parquet"))).to_parquet(str(tmp_path / "out"))
    written = nvt.Dataset(str(tmp_path / "out"), engine="parquet")
    assert written.compute()["l"].map(list).tolist() == [[1, 2, 3], [6, 0, 0], [0, 0, 0], [7, 8, 9]]
    assert (written.schema["l"].is_ragged, written.schema["l"].value_count.max) == (False, 3)


def test_lists_of_one_length_by_chance_stay_ragged(fit, frame):
    column = fit(["l"] >> ops.ValueCount(), frame(l=[[1, 1], [2, 2], [3, 3]])).output_schema["l"]
    assert (column.is_ragged, column.value_count.max) == (True, 2)


@pytest.mark.parametrize("pad", [False, True])
def test_null_lists_null_elements_and_a_null_first_row(fit, frame, values, pad):
    data = frame(l=[None, ["a", None], [], ["a", "b"], None, ["c"]])
    workflow = fit(["l"] >> ops.Categorify() >> ops.ListSlice(2, pad=pad) >> ops.ValueCount(), data)
    empty = [0, 0] * pad
    assert values(workflow.transform(data)["l"]) == [empty, [3, 1], empty, [3, 4], empty, [5, *empty[1:]]]
    assert values(workflow.transform(frame(l=[None]))["l"]) == [empty]
    assert workflow.output_schema["l"].is_list


def test_padding_before_categorify_is_refused(fit, frame):
    with pytest.raises(ValueError, match="put Categorify before ListSlice"):
        fit(["l"] >> ops.ListSlice(3, pad=True) >> ops.Categorify(), frame(l=ROWS))


def test_dense_vectors(fit, frame, values):
    data = frame(v=[[1.0, 2.0], None, [float("nan"), 3.0]])
    workflow = fit(["v"] >> ops.DenseVector(), data)
    assert values(workflow.transform(data)["v"]) == [[1, 2], [0, 0], [0, 3]]
    assert (workflow.output_schema["v"].is_ragged, workflow.output_schema["v"].value_count.max) == (False, 2)
