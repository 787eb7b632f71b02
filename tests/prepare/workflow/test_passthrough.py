import shutil

import dask.dataframe as dd
import numpy as np
import nvtabular as nvt
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from merlin.io import Dataset
from nvtabular import ops

from tiercel.cli.options import open_job
from tiercel.encoding.encoder import Encoder
from tiercel.errors import InputError
from tiercel.formats.merlin.decoding import for_scoring
from tiercel.formats.tables.opening import open_table
from tiercel.job.features import features_of
from tiercel.prepare.preprocessing import preprocess
from tiercel.values.columns import Column

pytestmark = pytest.mark.filterwarnings("ignore:Initializing an NVTabular Dataset")
ROWS = 600
RANKING = "ranking: {model: dlrm}\n"
BOTH = f"retrieval: {{model: two_tower}}\n{RANKING}"


def raw_events(seed, items):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "row": np.arange(ROWS) / ROWS,
            "user": rng.integers(100, 140, ROWS),
            "item": [f"{number:03}" for number in rng.integers(0, items, ROWS)],
            "seen": [[f"{number:03}" for number in rng.integers(0, 20, rng.integers(1, 6))] for _ in range(ROWS)],
            "tags": [list(rng.choice(list("abc"), rng.integers(1, 4))) for _ in range(ROWS)],
            "shop": rng.integers(0, 30, ROWS),
            "price": rng.normal(50, 10, ROWS),
            "weight": rng.normal(5000, 900, ROWS),
            "click": rng.integers(0, 2, ROWS),
        }
    )


@pytest.fixture(scope="module")
def stock_output(tmp_path_factory):
    """From stock NVTabular: ragged lists, a shared vocabulary, hash buckets, seven files, unknown items later."""
    folder = tmp_path_factory.mktemp("stock")
    where = {"out_path": str(folder / "fitting")}
    together = [["item", "seen"]] >> ops.Categorify(**where)
    graph = (
        (["user"] >> ops.Categorify(**where) >> ops.TagAsUserID())
        + (together["item"] >> ops.TagAsItemID())
        + (together["seen"] >> ops.TagAsUserFeatures())
        + (["tags"] >> ops.Categorify(**where) >> ops.TagAsItemFeatures())
        + (["shop"] >> ops.Categorify(max_size=10, num_buckets=3, **where))
        + (["price"] >> ops.Normalize())
        + (["row", "weight"] >> ops.AddTags(["continuous"]))
        + (["click"] >> ops.AddTags(["target", "binary_classification"]))
    )
    workflow = nvt.Workflow(graph).fit(nvt.Dataset(raw_events(0, 20), cpu=True))
    partitions = dd.from_pandas(raw_events(0, 20), npartitions=7).reset_index(drop=True)
    workflow.transform(nvt.Dataset(partitions, cpu=True)).to_parquet(str(folder / "train"))
    for seed, split in enumerate(("valid", "test"), 1):
        workflow.transform(nvt.Dataset(raw_events(seed, 22), cpu=True)).to_parquet(str(folder / split))
    workflow.save(str(folder / "workflow"))
    shutil.rmtree(folder / "fitting")
    return folder


@pytest.fixture
def folder(stock_output, tmp_path):
    return shutil.copytree(stock_output, tmp_path / "data")


def opened(folder, rest, events="path: {train: train, valid: valid, test: test}, format: merlin"):
    (folder / "job.yaml").write_text(f"version: 1\nevents: {{{events}}}\n{rest}")
    return open_job(folder / "job.yaml", folder / "run", None)


def processed(folder, *arguments):
    job, run = opened(folder, *arguments)
    preprocess(job, run, device="cpu")
    return run.processed


def in_row_order(folder):
    return pa.concat_tables(map(pq.read_table, folder.glob("*.parquet"))).sort_by("row").to_pydict()


def assert_same_codes(ours, theirs):
    for name in ("user", "item", "shop", "click"):
        assert ours[name] == theirs[name]
    for name in ("seen", "tags"):
        assert [[code for code in codes if code] for codes in ours[name]] == theirs[name]
    np.testing.assert_array_equal(ours["price"], np.float32(theirs["price"]))


@pytest.mark.parametrize("schema_left", [".merlin", "schema.pbtxt"])
def test_the_schema_fills_in_the_job(schema_left, folder):
    (folder / "train" / {".merlin": "schema.pbtxt", "schema.pbtxt": ".merlin/schema.json"}[schema_left]).unlink()
    job, _ = opened(folder, BOTH, "path: train")
    assert job.events.format == "merlin" and [label.column for label in job.events.label] == ["click"]
    assert {(f.name, f.table, f.kind, f.vocabulary) for f in features_of(job)} == {
        ("user", "users", "categorical", "user"),
        ("seen", "users", "multi_hot", "item"),
        ("item", "items", "categorical", "item"),
        ("tags", "items", "multi_hot", "tags"),
        ("shop", "events", "categorical", "shop"),
        *((name, "events", "numeric", None) for name in ("price", "row", "weight")),
    }


def test_codes_and_scaled_numbers_pass_through_unchanged(folder):
    output = processed(folder, RANKING)
    for split in ("train", "test"):
        assert_same_codes(in_row_order(output / split), in_row_order(folder / split))
    assert 2 in in_row_order(output / "test")["item"]
    assert np.std(in_row_order(output / "train")["weight"]) == pytest.approx(1, abs=0.01)
    ours, theirs = (Dataset(str(path / "train"), engine="parquet", cpu=True).schema for path in (output, folder))
    assert all(ours[name].int_domain.max == theirs[name].int_domain.max for name in ("user", "item", "seen", "shop"))


def test_padded_lists_give_the_same(folder):
    ragged = in_row_order(folder / "train")
    for path in (folder / "train").glob("*.parquet"):
        frame = pd.read_parquet(path)
        frame.assign(seen=[np.pad(codes, (8 - len(codes), 0)) for codes in frame["seen"]]).to_parquet(path)
    assert_same_codes(in_row_order(processed(folder, RANKING) / "train"), ragged)


def test_ids_come_back_as_they_were_before_the_workflow(folder):
    output, raw = processed(folder, BOTH), raw_events(0, 20)
    assert set(pq.read_table(output / "users.parquet")["_id"].to_pylist()) == set(raw["user"].astype(str))
    assert set(pq.read_table(output / "items.parquet")["_id"].to_pylist()) == set(raw["item"])
    encoded = Encoder.load(output / "encoding").encode(pa.Table.from_pandas(raw[["user", "item"]]))
    assert all(encoded[name].tolist() == in_row_order(folder / "train")[name] for name in ("user", "item"))


def test_without_categories_ids_are_codes_and_the_output_is_made_again(folder):
    processed(folder, BOTH)
    shutil.rmtree(folder / "workflow")
    items = pq.read_table(processed(folder, BOTH) / "items.parquet").to_pydict()
    assert items["_id"] == [str(code) for code in items["item"]] and len(items["_id"]) == 20


def test_more_of_the_workflow_s_output_is_scored_by_its_codes(folder, tmp_path):
    encoder = Encoder.load(processed(folder, RANKING) / "encoding")
    shutil.rmtree(folder / "workflow")
    columns = for_scoring(str(folder / "test"), {"item": Column("item", "id")}, lambda n: encoder.vocabulary(n).values)
    (table,) = open_table(str(folder / "test"), columns, None, tmp_path).batches()
    assert encoder.encode(table)["item"].tolist() == in_row_order(folder / "test")["item"]
    with pytest.raises(InputError, match="one fitted workflow"):
        for_scoring(str(folder / "test"), columns, lambda _: pa.array(["a"]))


def test_a_code_beyond_the_schema_is_refused(folder):
    (path,) = (folder / "test").glob("*.parquet")
    pd.read_parquet(path).assign(shop=10).to_parquet(path)
    with pytest.raises(InputError, match="row 1: 10 in the column 'shop' is not a code"):
        processed(folder, RANKING)


def test_a_job_that_cannot_pass_through_says_why(folder):
    with pytest.raises(InputError, match="`min_count` is unused on shop"):
        opened(folder, RANKING, "path: train, format: merlin, categorical: {shop: {min_count: 5}}")
    with pytest.raises(InputError, match="no Merlin schema"):
        opened(folder, RANKING, "path: workflow/categories, format: merlin")


@pytest.mark.slow
def test_the_bundle_recommends_and_scores_in_the_user_s_own_ids(folder, tiercel):
    opened(folder, "retrieval: {model: two_tower, epochs: 1}\nranking: {model: dlrm, epochs: 1}\n", "path: train")
    bundle, raw = folder / "run/bundle", raw_events(0, 20)
    tiercel("run", folder / "job.yaml", "--run-dir", folder / "run")
    tiercel("recommend", bundle, "--output", folder / "top.parquet", "--include-seen")
    tiercel("score", bundle, folder / "train", "--output", folder / "scores.parquet")
    top, scores = pd.read_parquet(folder / "top.parquet"), pd.read_parquet(folder / "scores.parquet")
    assert set(top["user_id"]) == set(raw["user"].astype(str)) and set(top["item_id"]) <= set(raw["item"])
    assert scores["item_id"].tolist() == raw["item"].tolist() and scores["score"].between(0, 1).all()
