"""What users stored with each release opens, resumes and answers as it did. record.py made the archives."""

import json
import runpy
import shutil
import tarfile
from pathlib import Path

import numpy as np
import nvtabular as nvt
import pandas as pd
import pyarrow.parquet as pq
import pytest

from tiercel import InputError, Recommender
from tiercel.recommend import scoring
from tiercel.store.manifest import checksums
from tiercel.tabular.contexts import Contexts
from tiercel.update.stage import Feeds, update_bundle

HERE = Path(__file__).parent
RECORD = runpy.run_path(str(HERE / "record.py"))


@pytest.fixture(params=sorted(HERE.glob("*.tar.xz")), ids=lambda path: path.name.partition(".")[0])
def shop(request, tmp_path):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path)
    return tmp_path


def assert_as_recorded(found, path):
    for name, rows in json.loads(path.read_text()).items():
        now, then = pd.DataFrame(found[name]), pd.DataFrame(rows)
        if "because" in then:  # It gave the reason for the order before reranking.
            assert (now.pop("because") == then.pop("because")).mean() > 0.9
        pd.testing.assert_frame_equal(now, then, atol=1e-5, obj=name)


def test_a_bundle_gives_the_answers_that_it_gave(shop, monkeypatch):
    """Where a list gave no context, its ranker then saw nulls. Today it averages, which is tested elsewhere."""
    monkeypatch.setattr(scoring, "assumed_contexts", nulls_as_contexts)
    assert_as_recorded(RECORD["answers"](shop / "finished/bundle", shop / "events.csv"), shop / "answers.json")
    if (shop / "shop").exists():
        assert_as_recorded(RECORD["shop_answers"](shop / "shop/bundle"), shop / "shop/answers.json")


def nulls_as_contexts(bundle):
    return Contexts(scoring.blank(bundle, bundle.features_in("events"), 1), np.ones(1), np.ones(1))


def test_a_bundle_takes_an_update_and_knows_its_own_events(shop, capsys):
    if not (shop / "shop").exists():
        with pytest.raises(InputError, match="does not hold the events"):
            update_bundle(shop / "finished/bundle", Feeds(str(shop / "events.csv")), shop / "new", shop / "scratch")
        return
    update_bundle(shop / "finished/bundle", Feeds(str(shop / "events.csv")), shop / "same", shop / "scratch")
    assert checksums(shop / "same") == checksums(shop / "finished/bundle")
    visits = pd.read_csv(shop / "shop/visits.csv")
    late = visits.query("action == 'view'")[-3:].assign(
        time=lambda rows: pd.to_datetime(rows["time"]) + pd.Timedelta("1s")
    )
    late.to_csv(shop / "late.csv", index=False)
    feeds = Feeds(str(shop / "late.csv"), str(shop / "shop/catalogue.csv"))
    update_bundle(shop / "shop/bundle", feeds, shop / "new", shop / "scratch")
    assert "3 new events." in capsys.readouterr().err
    before, after = (Recommender.load(folder).recommend(k=5) for folder in (shop / "shop/bundle", shop / "new"))
    assert len(before.merge(after, on=["user_id", "item_id"])) > 0.95 * len(before)


@pytest.mark.slow
def test_a_checkpoint_within_an_epoch_resumes_to_the_same_weights(shop, tiercel):
    """The ranker has no checkpoint, so this also holds training from the first step to the release's result.

    Migrated data has no times for dislikes, so the towers' counts of first choices, and their weights, differ a little.
    """
    shutil.copytree(shop / "finished/processed", shop / "stopped/processed")
    output = tiercel("train", shop / "job.yaml", "--run-dir", shop / "stopped").stderr
    assert "retrieval: resuming at epoch 1, step " in output
    for section in ("retrieval", "ranking"):
        then, now = (max((shop / run / "checkpoints" / section).glob("0*")) for run in ("finished", "stopped"))
        for path in then.glob("weights-*.npy"):
            np.testing.assert_allclose(np.load(now / path.name), np.load(path), atol=2e-2, err_msg=str(path))
    then, now = (json.loads((shop / run / "metrics.json").read_text()) for run in ("finished", "stopped"))
    assert now["retrieval"]["test"]["users"] == then["retrieval"]["test"]["users"]


@pytest.mark.slow
def test_a_bundle_gives_a_warm_start(shop, tiercel):
    shutil.copytree(shop / "finished/processed", shop / "warm/processed")
    keys = f"training.warm_start={shop}/finished/bundle", "retrieval.epochs=1", "ranking.epochs=1"
    output = tiercel("train", shop / "job.yaml", "--run-dir", shop / "warm", *(f"--set={key}" for key in keys)).stderr
    assert output.count("ids keep their embeddings") == 2
    assert "only embeddings carry over" not in output


def test_a_saved_workflow_loads_and_encodes_raw_rows_as_in_its_parts(shop):
    processed = shop / "finished/processed"
    workflow, parts = (
        nvt.Workflow.load(str(processed / "workflow")),
        pd.read_parquet(processed / "train/part-00000.parquet"),
    )
    rows = pd.read_csv(shop / "events.csv").head(20)
    for column in workflow.input_schema:
        if column.name not in rows:
            rows[column.name] = [[]] * len(rows) if column.is_list else None
    names = ["user_id", "item_id", "device", "discount"]
    np.testing.assert_allclose(workflow.transform(rows)[names], parts[names].head(20), atol=1e-6)


def test_the_job_preprocesses_to_the_same_rows(shop, tiercel):
    job = shop / "moved.yaml"
    job.write_text((shop / "job.yaml").read_text().replace("/srv/shop/", ""))
    tiercel("preprocess", job, "--run-dir", shop / "again")
    for name in ("train/part-00000", "test/part-00000", "users", "items", "queries-test"):
        then, now = (pq.read_table(shop / run / f"processed/{name}.parquet") for run in ("finished", "again"))
        names = [name for name in then.column_names if not name.startswith(("_seen", "_event_", "_truth"))]
        assert now.select(names).equals(then.select(names)), name
