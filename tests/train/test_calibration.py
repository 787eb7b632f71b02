"""The baseline and the stack, from a job to its bundle."""

import numpy as np
import pandas as pd
import pytest
from merlin.schema import Schema
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.preprocessing import OneHotEncoder

from tiercel import Recommender
from tiercel.train.tasks import ranking_sample

JOB = """
version: 1
events: {path: events.parquet, label: liked}
users: {id: user, history: false}
items: {id: item}
split: {by: row_order, valid: 0.15, test: 0.15}
"""


@pytest.fixture(scope="module")
def events():
    """Users come one after another, so that nearly all who are held out are cold."""
    rng = np.random.default_rng(0)
    users, items = np.arange(6000) // 20, rng.integers(0, 150, 6000)
    logits = rng.normal(0, 0.5, 300)[users] + rng.normal(0, 0.8, 150)[items]
    return pd.DataFrame({"user": users, "item": items, "liked": logits + rng.logistic(size=6000) > 0})


@pytest.fixture(scope="module")
def trained(events, run_of, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cold")
    events.to_parquet(folder / "events.parquet")
    (folder / "job.yaml").write_text(JOB)
    return lambda *keys: run_of(folder / "job.yaml", *keys).preprocessed().trained_here()


@pytest.mark.slow
def test_an_overconfident_joint_head_is_mended_for_cold_users(trained, events, framework):
    run = trained(framework, "retrieval={model: joint, epochs: 12, patience: 12, loss_weights: {retrieval: 0.1}}")
    found, test = run.metrics["ranking"]["test"], events[-900:]
    assert found["by_user"]["cold"]["rows"] == 900
    assert found["log_loss"] < min(found["baseline_log_loss"], found["network"]["log_loss"]) - 0.01
    scores = Recommender.load(run.folder.bundle).score(test)["score"]
    assert log_loss(test["liked"], scores) == pytest.approx(found["log_loss"], abs=1e-6)
    assert (run.metrics["ranking"]["valid"]["held_out"], found["held_out"]) == (False, True)


def test_the_baseline_is_scikit_learns_and_calibration_can_be_turned_off(trained, events):
    run = trained("ranking={epochs: 1, calibrate: false}")
    found, train, test = run.metrics["ranking"]["test"], events[:4200], events[-900:]
    baseline, codes = found["baselines"]["logistic_regression"], OneHotEncoder(handle_unknown="ignore")
    model = LogisticRegression(C=1 / baseline["penalty"], tol=1e-8)
    model.fit(codes.fit_transform(train[["user", "item"]]), train["liked"])
    expected = model.predict_proba(codes.transform(test[["user", "item"]]))[:, 1]
    assert baseline["auc"] == pytest.approx(roc_auc_score(test["liked"], expected), abs=1e-3)
    assert baseline["log_loss"] == pytest.approx(log_loss(test["liked"], expected), abs=1e-3)
    assert "network" not in found and run.metrics["ranking"]["valid"]["held_out"]
    assert not list(run.folder.bundle.rglob("stack*"))


def test_a_refit_learns_from_all_events_and_figures_on_fitted_rows_say_so(trained, events):
    run = trained("ranking={epochs: 2}", "refit=true", "split.test=0")
    assert any("flatter" in warning for warning in run.metrics["warnings"])
    assert "These rows also calibrated the ranker" in run.folder.report.read_text()
    counts = np.load(run.folder.bundle / "models/ranker/stack_0_statistics.npy")[1]
    assert counts.sum() == 2 * len(events)
    scores = Recommender.load(run.folder.bundle).score(events[-900:])["score"]
    assert roc_auc_score(events["liked"][-900:], scores) > run.metrics["ranking"]["valid"]["auc"]


def test_a_sample_is_bounded_and_the_same_however_the_parts_are_cut(tmp_path, monkeypatch):
    monkeypatch.setattr(ranking_sample, "BLOCK_ROWS", 10)
    rows, samples = pd.DataFrame({"x": np.arange(1000.0)}), []
    for size in (1000, 70):
        (folder := tmp_path / str(size)).mkdir()
        for number, start in enumerate(range(0, 1000, size)):
            rows[start : start + size].to_parquet(folder / f"part-{number}.parquet")
        samples.append(ranking_sample.read_sample(folder, Schema(["x"]), 100, 0, lambda: None)["x"])
    np.testing.assert_array_equal(*samples)
    assert len(set(samples[0])) == 100 and np.ptp(samples[0]) > 900
