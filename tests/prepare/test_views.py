"""What the workflow learns, and what it writes."""

import shutil

import numpy as np
import nvtabular as nvt
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from merlin.schema import Tags

from tiercel.encoding.list_columns import as_column
from tiercel.ops.frames import to_frame


def ranking(**features):
    return {"events": {"label": "y", **features}, "split": {"by": "row_order"}, "ranking": {}}


def test_parts_are_balanced_finite_and_open_in_stock_merlin(shop, run_job):
    output = run_job(shop)
    files = [pq.read_metadata(path) for path in output.parts("train")]
    assert [file.num_rows for file in files] == output.manifest()["parts"]["train"] == [103] * 6 + [102]
    assert max(file.row_group(n).num_rows for file in files for n in range(file.num_row_groups)) <= 40
    dataset = nvt.Dataset(str(output.split("valid")), engine="parquet", cpu=True)
    schema, frame = dataset.schema, dataset.compute()
    assert len(frame) == 90
    assert set(frame) - set(schema.column_names) == {"_repeat", "_user_num"}
    for column in schema:
        values = np.stack(frame[column.name].to_numpy())
        assert np.isfinite(values).all()
        assert values.dtype == column.dtype.to_numpy == (np.int32 if Tags.CATEGORICAL in column.tags else np.float32)
        assert values.shape[1:] == tuple(dim.max for dim in (column.shape.dims or ())[1:])
        assert not column.is_ragged
        assert column.int_domain is None or values.max() <= column.int_domain.max
    expected = {
        Tags.USER_ID: "user",
        Tags.ITEM_ID: "item",
        Tags.USER: "age item_history likes rating_streak user",
        Tags.CONTEXT: "change clock device page query wait",
        Tags.CONTINUOUS: "age change clock price",
        Tags.SEQUENCE: "item_history likes",
        Tags.EMBEDDING: "image rating_streak",
        Tags.BINARY_CLASSIFICATION: "rating",
    }
    automatic = [name for name in schema.column_names if name.endswith(("_1d", "_28d"))]
    assert len(schema.select_by_name(automatic).select_by_tag(Tags.CONTINUOUS)) == 10
    schema = schema.excluding_by_name(automatic)
    assert {tag: " ".join(sorted(schema.select_by_tag(tag).column_names)) for tag in expected} == expected
    assert [schema[name].int_domain.name for name in ("likes", "item_history", "wait")] == ["tags", "item", "wait"]


def test_the_parts_the_moved_workflow_and_the_encoder_agree(shop, run_job, tmp_path):
    output = run_job(shop)
    events, users, items = (pq.read_table(shop.parent / name) for name in ("events", "users", "items"))
    users, items = users.take(events["user"]), items.take([int(item[1:]) for item in events["item"].to_pylist()])
    columns = {name: table[name] for table in (users, items, events) for name in table.column_names}
    built = {"item_history": ["i1", "new", "i2", "i3", "i4"], "rating_streak": [0.5, 0.0, -0.25]}
    raw = pa.table({**columns, **{name: [row] * len(events) for name, row in built.items()}})
    written, encoded = output.events(), output.encoder.encode(raw)
    moved = shutil.move(output.workflow, tmp_path / "moved")
    shutil.rmtree(output.root)
    workflow = nvt.Workflow.load(moved)
    assert len(encoded) == 15
    for frame in (to_frame(raw), raw.to_pandas()):
        transformed = pa.Table.from_pandas(workflow.transform(frame))
        for name, values in encoded.items():
            assert transformed[name].to_pylist() == as_column(values).to_pylist(), name
            assert name in built or (np.stack(written[name]) == values).all(), name


def test_numbers_are_filled_and_then_scaled_as_numpy_would(shop, run_job):
    output = run_job(shop)
    written = output.events()
    events, users = (pq.read_table(shop.parent / name).to_pandas() for name in ("events", "users"))
    change = events["change"].replace(np.inf, np.nan)
    age = pd.Series(users["age"].to_numpy()[events["user"]])
    log = np.sign(change.fillna(-1)) * np.log1p(change.fillna(-1).abs())
    for name, values in {"change": log, "clock": events["clock"], "age": age.fillna(age[:720].median())}.items():
        np.testing.assert_allclose(written[name], (values - values[:720].mean()) / values[:720].std(), atol=1e-5)
    assert output.manifest()["columns"]["change"]["nulls_filled"] == change.isna().sum()
    assert written["wait"][events["wait"].fillna(0).sort_values().index].is_monotonic_increasing


def test_nothing_is_learnt_from_held_out_rows(prepare):
    fills = {"x": {"fill": "mean"}, "m": {"fill": "median", "transform": "quantiles"}}
    job = ranking(categorical=["c"], numeric=fills, multi_hot=["l"])

    def run(c, x, items):
        columns = {"c": ["a", "b"] * 40 + [c] * 20, "l": [["a"]] * 80 + [items] * 20, "y": [0, 1] * 50}
        return prepare(job, 3, events={**columns, **dict.fromkeys(fills, (None, *range(79), *[x] * 20))})

    clean, planted = run("a", 1, ["a"]), run("leak", 10**9, ["leak"] * 9)
    assert planted.encoder.rules == clean.encoder.rules
    assert planted.table("train") == clean.table("train")
    assert planted.encoder.vocabulary("c").values.to_pylist() == ["a", "b"]
    assert planted.manifest()["columns"]["l"] == {
        "kind": "multi_hot",
        "nulls_filled": 0,
        "vocabulary_size": 1,
        "unknown_share_valid": 1.0,
        "lists_truncated": 20,
    }


@pytest.mark.parametrize(("lengths", "width"), [([0], 1), ([3] * 199 + [30], 30), ([3] * 199 + [900], 32), ([60], 60)])
def test_the_default_length_of_a_list(prepare, lengths, width):
    lists = pa.array([list(range(lengths[n % len(lengths)])) for n in range(250)], pa.list_(pa.int64()))
    assert prepare(ranking(multi_hot=["l"]), events={"l": lists, "y": [0, 1] * 125}).encoder.rules["l"].length == width


def test_vocabulary_limits(prepare):
    limits = {
        "a": {"min_count": 2},
        "b": {"max_size": 4},
        "c": {"hash_buckets": 5},
        "d": {"hash_buckets": 5, "max_size": 8},
    }
    output = prepare(
        ranking(categorical=limits), events={**dict.fromkeys(limits, tuple("xxxyyzxxxx")), "y": [0, 1] * 5}
    )
    vocabularies = map(output.encoder.vocabulary, limits)
    assert [("".join(v.values.to_pylist()), v.size) for v in vocabularies] == [("xy", 5), ("x", 4), ("", 7), ("x", 8)]


def test_the_rows_do_not_depend_on_the_files(prepare):
    """The second file holds only nulls."""
    events = {"c": [1, 2, 2, 3, 1] + [None] * 5 + [2] * 10, "y": [0, 1] * 10}
    events |= {"l": [None if c is None else [c] * c for c in events["c"]], "x": events["c"]}
    job = ranking(categorical=["c"], multi_hot=["l"], numeric=["x"])
    pd.testing.assert_frame_equal(prepare(job, 1, events=events).events(), prepare(job, 4, events=events).events())
