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

from tiercel.store.manifest import checksums

HERE = Path(__file__).parent
answers_of = runpy.run_path(str(HERE / "record.py"))["answers"]


@pytest.fixture(params=sorted(HERE.glob("*.tar.xz")), ids=lambda path: path.name.partition(".")[0])
def shop(request, tmp_path):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path)
    return tmp_path


def assert_answers_as_recorded(shop, bundle, tolerance):
    found = answers_of(bundle, shop / "events.csv")
    for name, rows in json.loads((shop / "answers.json").read_text()).items():
        pd.testing.assert_frame_equal(pd.DataFrame(found[name]), pd.DataFrame(rows), atol=tolerance, obj=name)


def test_a_bundle_gives_the_answers_that_it_gave(shop):
    assert_answers_as_recorded(shop, shop / "finished/bundle", 1e-5)


def test_a_finished_run_is_still_up_to_date(shop, tiercel):
    before = checksums(shop / "finished/bundle")
    assert "is up to date" in tiercel("train", shop / "job.yaml", "--run-dir", shop / "finished").stderr
    assert checksums(shop / "finished/bundle") == before


def test_a_checkpoint_within_an_epoch_resumes_to_the_same_model_and_metrics(shop, tiercel):
    """The ranker has no checkpoint, so this also holds training from the first step to the release's result.

    That release did not calibrate.
    """
    shutil.copytree(shop / "finished/processed", shop / "stopped/processed")
    output = tiercel("train", shop / "job.yaml", "--run-dir", shop / "stopped", "--set=ranking.calibrate=false").stderr
    assert "retrieval: resuming at epoch 1, step 40" in output
    for section in ("retrieval", "ranking"):
        then, now = (np.load(shop / run / f"bundle/weights/{section}.npz") for run in ("finished", "stopped"))
        assert now.files == then.files
        for name in then.files:
            np.testing.assert_allclose(now[name], then[name], atol=1e-3, err_msg=f"{section}, {name}")
    then, now = (json.loads((shop / run / "metrics.json").read_text()) for run in ("finished", "stopped"))
    for section, name in (("retrieval", "ndcg@10"), ("retrieval", "recall@10"), ("ranking", "auc")):
        assert now[section]["test"][name] == pytest.approx(then[section]["test"][name], abs=1e-3)
    assert_answers_as_recorded(shop, shop / "stopped/bundle", 1e-2)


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
        assert now.select(then.column_names).equals(then), name
