"""The baseline and the stacking ensemble, from a job to its bundle."""

import numpy as np
import pandas as pd
import pytest
from merlin.schema import Schema
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.preprocessing import OneHotEncoder

from tiercel import Recommender
from tiercel.loader.blocks import parquet_files
from tiercel.tabular.calibration import UserGroups
from tiercel.tabular.columns import Columns
from tiercel.tabular.ensemble import Ensemble, LabelEnsemble
from tiercel.tabular.losses import Loss
from tiercel.train.tasks import ranking_ensemble, ranking_rows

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
    events = pd.DataFrame({"user": users, "item": items, "liked": logits + rng.logistic(size=6000) > 0})
    page = rng.choice(["home", "search", "cart"], 6000, p=[0.7, 0.2, 0.1])
    bought = logits + np.select([page == "home", page == "cart"], [-4, 2]) + rng.logistic(size=6000) > 0
    return events.assign(page=page, bought=bought, spend=bought * rng.exponential(20, 6000))


@pytest.fixture(scope="module")
def trained(events, run_of, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cold")
    events.to_parquet(folder / "events.parquet")
    (folder / "job.yaml").write_text(JOB)
    return lambda *keys: run_of(folder / "job.yaml", *keys).preprocessed().trained_here()


@pytest.mark.slow
def test_an_overconfident_joint_head_is_mended_for_cold_users(trained, events, framework):
    run = trained(
        framework, "retrieval={model: joint, catch_up: false, epochs: 12, patience: 12, loss_weights: {retrieval: 0.1}}"
    )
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


@pytest.fixture(scope="module")
def refitted(trained):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ranking_ensemble, "SAMPLE_ROWS", 5000)
        return trained("ranking={epochs: 2}", "refit=true", "split.test=0")


def test_a_refit_learns_from_all_events_and_the_ensemble_stays_when_they_outgrow_its_sample(refitted, events):
    results = refitted.metrics["ranking"]
    assert refitted.metrics["rows"]["train"] > 5000 and results["stack"]["liked"]["trees"] > 0
    scores = Recommender.load(refitted.folder.bundle).score(events[-900:])["score"]
    assert roc_auc_score(events["liked"][-900:], scores) > results["valid"]["auc"]


def test_ids_alone_get_the_average_over_contexts_and_no_spend_is_negative(trained, events):
    labels = "events.label=[bought, {column: spend, kind: regression}]"
    run = trained("ranking={epochs: 2, catch_up: false}", labels, "events.categorical=[page]")
    score, test = Recommender.load(run.folder.bundle).score, events[-900:]
    shares = events["page"][:4200].value_counts(normalize=True)
    expected = sum(share * score(test.assign(page=page))[["score", "score_spend"]] for page, share in shares.items())
    np.testing.assert_allclose(score(test[["user", "item"]])[list(expected)], expected, rtol=0.05)
    spend = score(test)["score_spend"]
    assert spend.min() == 0
    rmse = np.sqrt(np.mean((spend.to_numpy() - test["spend"]) ** 2))
    assert run.metrics["ranking"]["test"]["labels"]["spend"]["rmse"] == pytest.approx(rmse, rel=1e-5)


def test_validation_rows_are_judged_by_weights_that_other_users_gave():
    rows, loss = {ranking_rows.CASE: np.arange(7)}, Loss("regression")
    weights = [np.array([[1.0, fold]] * 3) for fold in range(ranking_ensemble.FOLDS)]
    ensemble = Ensemble(Columns({}, []), UserGroups(None, 0, []), {"y": LabelEnsemble(loss, None, weights[0])}, {})
    fitted = ranking_ensemble.FittedEnsemble(ensemble, {}, None, {"y": weights})
    assert fitted.out_of_fold(rows, {"y": np.zeros(7)})["y"].tolist() == [0, 1, 2, 3, 4, 0, 1]


def test_a_warm_start_without_validation_keeps_the_earlier_choices(trained, refitted):
    run = trained("ranking={}", "split.valid=0", "split.test=0", f"training.warm_start={refitted.folder.bundle}")
    before, after = refitted.metrics["ranking"], run.metrics["ranking"]
    assert (after["stack"], len(after["epochs"])) == (before["stack"], before["best_epoch"])


def test_a_sample_is_bounded_and_the_same_however_the_parts_are_cut(tmp_path, monkeypatch):
    monkeypatch.setattr(ranking_rows, "BLOCK_ROWS", 10)
    rows, samples = pd.DataFrame({"x": np.arange(1000.0)}), []
    for size in (1000, 70):
        (folder := tmp_path / str(size)).mkdir()
        for number, start in enumerate(range(0, 1000, size)):
            rows[start : start + size].to_parquet(folder / f"part-{number}.parquet")
        samples.append(ranking_rows.read_sample(parquet_files(folder), Schema(["x"]), 100, 0, lambda: None)["x"])
    np.testing.assert_array_equal(*samples)
    assert len(set(samples[0])) == 100 and np.ptp(samples[0]) > 900
