import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import ndcg_score, roc_auc_score

from tiercel.evaluate.grouped_metrics import GroupedMetrics


@pytest.mark.parametrize("seed", range(3))
def test_they_are_scikit_learns_however_the_rows_are_shared_out(seed):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"user": rng.integers(0, 40, 500), "session": rng.integers(0, 120, 500)})
    rows = rows.assign(
        label=(rng.random(500) < 0.3) * 1.0, score=rng.integers(0, 6, 500) / 6, weight=rng.integers(0, 3, 500)
    )
    first, second = GroupedMetrics("binary", 500), GroupedMetrics("binary", 500)
    for state, part in zip((first, second, first), (rows[:100], rows[100:350], rows[350:]), strict=True):
        state.add(*(part[name].to_numpy() for name in ("label", "score", "user", "session", "weight")))
    first.merge(second)
    counted = rows[rows.weight > 0]
    users = [own for _, own in counted.groupby("user") if own.label.nunique() > 1]
    requests = [own for session, own in counted.groupby("session") if session and own.label.nunique() > 1]
    aucs = [roc_auc_score(own.label, own.score, sample_weight=own.weight) for own in users]
    ndcgs = [ndcg_score([own.label], [own.score]) for own in requests]
    assert first.result() == pytest.approx(
        {
            "gauc": np.average(aucs, weights=[own.weight.sum() for own in users]),
            "request_ndcg": np.average(ndcgs, weights=[own.weight.mean() for own in requests]),
        }
    )


def test_rows_that_compete_with_none_give_no_figure():
    state = GroupedMetrics("binary", 3)
    assert state.result() == {}
    state.add(np.array([1.0, 0, 1]), np.ones(3), np.arange(3), None, None)
    assert state.result() == {}
