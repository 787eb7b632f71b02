import numpy as np
import pytest
from scipy.special import expit
from sklearn import metrics as reference

from tiercel.evaluate import ranking_metrics
from tiercel.evaluate.ranking_metrics import BinaryMetrics, RegressionMetrics, lead_of, merged


def sample(seed, rows=3000, decimals=7):
    rng = np.random.default_rng(seed)
    scores = rng.uniform(0.02, 0.98, rows).round(decimals).astype(np.float32)
    return (rng.random(rows) < scores).astype(np.float32), scores


def over_ranks(kind, labels, scores, ranks, batch):
    states = [kind() for _ in range(ranks)]
    for number, start in enumerate(range(0, len(labels), batch)):
        rows = np.arange(len(labels))[start : start + batch]
        states[number % ranks].add(labels[rows], scores[rows], rows)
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
    assert len(state._counts.counted()[0]) <= 500


def judged_on_users(kind, seed, sizes):
    """Both systems are off by an amount of each user's own, so that a user's rows err together."""
    rng, users = np.random.default_rng(seed), np.arange(len(sizes)).repeat(sizes)
    truth = rng.normal(size=len(sizes))[users] + rng.normal(size=len(users))
    labels, states = rng.random(len(users)) < expit(truth), [kind(), kind()]
    for state, error in zip(states, (0.5, 0.8), strict=True):
        state.add(labels, expit(truth + rng.normal(0, error, len(sizes))[users]), users)
    return states[0].result() | lead_of(*states)


@pytest.mark.parametrize(
    ("kind", "sizes"),
    [
        (BinaryMetrics, [1] * 400),
        (BinaryMetrics, [40] * 30),
        (BinaryMetrics, 400 // np.arange(1, 80)),
        (RegressionMetrics, [40] * 30),
    ],
    ids=["single rows", "equal users", "a few heavy users", "regression"],
)
def test_intervals_hold_the_truth_95_times_in_100(kind, sizes):
    results = [judged_on_users(kind, seed, sizes) for seed in range(200)]
    for name in {"auc", "lead"} & set(results[0]):
        truth, (low, high) = (
            np.mean([own[name] for own in results]),
            np.array([own[f"{name}_interval"] for own in results]).T,
        )
        assert np.mean((low <= truth) & (truth <= high)) > 0.91
        assert np.median(high - low) < 1.3 * 2 * 1.96 * np.std([own[name] for own in results])


def test_one_user_gives_no_verdict():
    result = judged_on_users(BinaryMetrics, 0, [5000])
    assert (result["auc_interval"], result["verdict"]) == ([0, 1], "unclear")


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
