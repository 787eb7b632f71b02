import numpy as np
import pytest
from sklearn import metrics as reference

from tiercel.evaluate import ranking_metrics
from tiercel.evaluate.ranking_metrics import BinaryMetrics, RegressionMetrics, merged


def sample(seed, rows=3000, decimals=7):
    rng = np.random.default_rng(seed)
    scores = rng.uniform(0.02, 0.98, rows).round(decimals).astype(np.float32)
    return (rng.random(rows) < scores).astype(np.float32), scores


def over_ranks(kind, labels, scores, ranks, batch):
    states = [kind() for _ in range(ranks)]
    for number, start in enumerate(range(0, len(labels), batch)):
        states[number % ranks].add(labels[start : start + batch], scores[start : start + batch])
    return merged(states)


@pytest.mark.parametrize(("ranks", "batch"), [(1, 3000), (1, 7), (4, 100), (4, 2999)])
@pytest.mark.parametrize("decimals", [7, 2], ids=["distinct", "ties"])
def test_auc_and_log_loss_match_scikit_learn_however_the_rows_are_shared(ranks, batch, decimals):
    labels, scores = sample(0, decimals=decimals)
    result = over_ranks(BinaryMetrics, labels, scores, ranks, batch).result(prior=0.3)
    assert result["auc"] == pytest.approx(reference.roc_auc_score(labels, scores), abs=1e-12)
    assert result["log_loss"] == pytest.approx(reference.log_loss(labels, scores.astype(float)))
    assert result["baseline_log_loss"] == pytest.approx(reference.log_loss(labels, np.full(3000, 0.3)))
    assert np.trapz(*np.array(result["roc"]).T[::-1]) == pytest.approx(result["auc"], abs=0.002)


def test_the_state_stays_bounded_and_close(monkeypatch):
    monkeypatch.setattr(ranking_metrics, "MAX_DISTINCT_SCORES", 500)
    labels, scores = sample(1, rows=20_000)
    state = over_ranks(BinaryMetrics, labels, scores, 3, 400)
    assert state.result()["auc"] == pytest.approx(reference.roc_auc_score(labels, scores), abs=1e-3)
    assert len(state._keys) <= 500


def test_the_interval_matches_the_spread_of_repeated_samples():
    results = [over_ranks(BinaryMetrics, *sample(seed, 400), 1, 400).result() for seed in range(300)]
    margin = np.mean([np.ptp(result["auc_interval"]) / 2 for result in results])
    assert margin == pytest.approx(1.96 * np.std([result["auc"] for result in results]), rel=0.1)


def test_calibration_shows_a_bias():
    labels, scores = sample(2, rows=50_000)
    assert over_ranks(BinaryMetrics, labels, scores, 1, 50_000).result()["calibration_error"] < 0.01
    assert over_ranks(BinaryMetrics, labels, scores / 2, 1, 50_000).result()["calibration_error"] == pytest.approx(
        0.25, abs=0.01
    )


def test_one_class_has_no_auc():
    assert over_ranks(BinaryMetrics, np.ones(3), np.full(3, 0.5), 1, 3).result()["auc"] is None


def test_regression_matches_scikit_learn_far_from_zero():
    rng = np.random.default_rng(3)
    labels = 1e9 + rng.normal(size=1000)
    scores = labels + rng.normal(size=1000)
    result = over_ranks(RegressionMetrics, labels, scores, 3, 70).result(prior=1e9 + 1)
    assert result["rmse"] == pytest.approx(reference.mean_squared_error(labels, scores) ** 0.5)
    assert result["mae"] == pytest.approx(reference.mean_absolute_error(labels, scores))
    assert result["baseline_rmse"] == pytest.approx(reference.mean_squared_error(labels, np.full(1000, 1e9 + 1)) ** 0.5)
