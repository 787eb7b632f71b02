import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import mean_squared_error, roc_auc_score

from tiercel.evaluate import ranking_comparison
from tiercel.evaluate.ranking_metrics import merged


@pytest.mark.parametrize(("kind", "pairs"), [("binary", 10_000), ("binary", 600), ("regression", 0)])
def test_the_paired_interval_is_the_bootstraps(kind, pairs, monkeypatch):
    monkeypatch.setattr(ranking_comparison, "MAX_DISTINCT_PAIRS", pairs)
    rng = np.random.default_rng(0)
    truth = rng.normal(size=1500)
    labels = (rng.random(1500) < expit(2 * truth)).astype(float)
    own, other = (expit(truth + rng.normal(0, noise, 1500)).astype(np.float32) for noise in (0.3, 0.9))

    def figures(scores, rows=slice(None)):
        if kind == "binary":
            return {"auc": roc_auc_score(labels[rows], scores[rows])}
        return {"rmse": mean_squared_error(labels[rows], scores[rows]) ** 0.5}

    states = [ranking_comparison.comparison_for(kind) for _ in range(3)]
    for state, rows in zip(states, np.split(np.arange(1500), [0, 400]), strict=True):
        state.add(labels[rows], own[rows], other[rows])
    found = merged(states).result(figures(own), figures(other))
    draws = rng.integers(0, 1500, (300, 1500))
    leads = [sum(figures(own, rows).values()) - sum(figures(other, rows).values()) for rows in draws]
    assert found["verdict"] == "better"
    assert np.ptp(found["lead_interval"]) == pytest.approx(2 * 1.96 * np.std(leads), rel=0.15)
