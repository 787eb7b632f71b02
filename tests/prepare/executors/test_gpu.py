import numpy as np
import nvtabular as nvt
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tiercel.errors import InputError
from tiercel.ops.card_categorify import CardCategorify
from tiercel.prepare import views
from tiercel.prepare.executors import gpu
from tiercel.prepare.executors.choice import gpu_problem


def fit_stock_on_pandas(rows):
    return gpu.fit_stock(rows, rows.index.scheduler, pa.Table.to_pandas, 1)


def assert_same_meaning(first, second):
    """Ids that are equally frequent may swap codes."""
    assert first.manifest()["columns"] == second.manifest()["columns"]
    assert first.contents().keys() == {name for name in second.contents() if not name.startswith("workflow")}
    assert first.table("train").schema == second.table("train").schema
    schemas = [nvt.Dataset(str(output.split("train")), engine="parquet").schema for output in (first, second)]
    for column in schemas[0]:
        other = schemas[1][column.name]
        assert (column.tags, column.dtype.to_numpy, column.shape, column.int_domain) == (
            other.tags,
            other.dtype.to_numpy,
            other.shape,
            other.int_domain,
        )
    for name, rule in first.encoder.rules.items():
        ours, theirs = (np.stack(output.events()[name]) for output in (first, second))
        if rule.vocabulary:
            vocabulary = first.encoder.vocabulary(name)
            renumbered = np.r_[: vocabulary.first_code, second.encoder.vocabulary(name).encode(vocabulary.values)]
            assert (renumbered[ours] == theirs).all(), name
        else:
            np.testing.assert_allclose(ours, theirs, atol=1e-4, err_msg=name)
            probe = pa.table({name: pa.nulls(1) if rule.length else [3.0]})
            np.testing.assert_allclose(first.encoder.encode(probe)[name], second.encoder.encode(probe)[name], rtol=1e-4)


def test_the_stock_graph_on_pandas_matches_the_fast_path(shop, run_job, monkeypatch):
    fast = run_job(shop, "fast", ["parts.count=1"])
    monkeypatch.setattr(views, "fit_features", fit_stock_on_pandas)
    stock = run_job(shop, "stock", ["parts.count=1"])
    assert_same_meaning(fast, stock)
    graph = nvt.Workflow.load(stock.workflow).graph
    assert len(graph.get_nodes_by_op_type([graph.output_node], CardCategorify)) == 5


@pytest.mark.slow
def test_no_name_and_no_run_of_nulls_upsets_the_stock_graph(write_job, run_job, monkeypatch):
    """Three files of ten rows, of which the first 24 train."""
    ids = [f"v{row * row % 7}" for row in range(30)]
    lists = [ids[row : row + row % 3] for row in range(30)]
    columns = {
        "categorical": {
            **dict.fromkeys(["labels", "order", "a/b", "x" * 300, "ids0"], ids),
            "null file": [None] * 10 + ids[10:],
            "null in training": [None] * 24 + ids[24:],
        },
        "multi_hot": {
            "../l": lists,
            "empty file": [None] * 10 + lists[10:],
            "empty in training": [[]] * 24 + lists[24:],
            "null elements": [[None, *row] for row in lists],
        },
        "numeric": {"x_filled": range(30), "count": [None] * 10 + list(range(20))},
    }
    job = {"events": {"label": "y", **{kind: list(columns[kind]) for kind in columns}}, "split": {"by": "row_order"}}
    events = {name: values for kind in columns.values() for name, values in kind.items()}
    path = write_job({**job, "ranking": {}}, 3, events={**events, "y": [0, 1] * 15})
    fast = run_job(path, "fast")
    monkeypatch.setattr(views, "fit_features", fit_stock_on_pandas)
    stock = run_job(path, "stock")
    assert_same_meaning(fast, stock)
    workflow = nvt.Workflow.load(stock.workflow)
    raw = pq.read_table(path.parent / "events").to_pandas()[::-1]
    assert workflow.transform(raw)["order"].tolist() == stock.events()["order"].tolist()[::-1]
    assert workflow.output_schema["order"].int_domain.name == "order"
    run_job(path, "stock", ["seed=1"])  # its files count as ours


@pytest.mark.gpu
def test_a_gpu_matches_the_fast_path(shop, run_job):
    if problem := gpu_problem():
        pytest.skip(f"needs a GPU: {problem}")
    assert_same_meaning(run_job(shop, "cpu"), run_job(shop, "gpu", device="gpu"))


def test_a_gpu_that_is_not_there_is_an_error(shop, run_job):
    if gpu_problem() is None:
        pytest.skip("this machine has a GPU")
    with pytest.raises(InputError, match=r"--device gpu cannot preprocess here.*--device cpu"):
        run_job(shop, device="gpu")
    assert run_job(shop, device="auto").manifest()["read"] == 900
