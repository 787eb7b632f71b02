import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import Ridge
from sklearn.metrics import mean_squared_error

from tiercel.tabular.calibration import calibrated, fit_calibration
from tiercel.tabular.code_statistics import CodeStatistics, out_of_fold
from tiercel.tabular.columns import Columns
from tiercel.tabular.losses import Loss
from tiercel.tabular.regression import RegressionFitter
from tiercel.tabular.trees import boost


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_the_regression_of_a_value_is_ridge(rng):
    rows = {"id": rng.integers(0, 9, 500), "tags": rng.integers(1, 5, (500, 3)) * [1, 1, 0], "x": rng.normal(size=500)}
    goals = rows["x"] + rows["id"] % 3 + rows["tags"][:, 0] + rng.normal(size=500)
    design = np.c_[np.eye(9)[rows["id"]], np.eye(5)[rows["tags"][:, :2]].sum(axis=1) / 2**0.5, rows["x"]]
    model = RegressionFitter(Columns({"id": 9, "tags": 5}, ["x"]), rows).fit(Loss("regression"), goals, 3.0)
    np.testing.assert_allclose(model(rows), Ridge(3.0).fit(design, goals).predict(design), atol=0.01)


def test_encodings_are_shrunk_means_and_counts_and_never_hold_a_rows_own_label(rng):
    ids, goals, columns = rng.integers(0, 1500, 3000), rng.normal(size=3000), Columns({"id": 1500}, [])
    by_id = pd.Series(goals - goals.mean()).groupby(ids)
    expected = np.c_[by_id.transform("sum") / (by_id.transform("size") + 10), by_id.transform("size")]
    np.testing.assert_allclose(CodeStatistics.fit(columns, {"id": ids}, goals)({"id": ids}), expected, atol=1e-6)
    assert abs(np.corrcoef(out_of_fold(columns, {"id": ids}, goals, rng)[:, 0], goals)[0, 1]) < 0.08
    assert np.corrcoef(out_of_fold(columns, {"id": ids}, ids % 2.0, rng)[:, 0], ids % 2)[0, 1] > 0.7


def test_trees_learn_a_product_as_well_as_scikit_learns_and_in_any_batch(rng):
    values = rng.normal(size=(4000, 4)).astype(np.float32)
    goals = np.sign(values[:, 0]) * values[:, 1] + rng.normal(0, 0.5, 4000)
    found = (trees := boost(Loss("regression"), values[:3000], goals[:3000], rng))(values[3000:])
    rival = HistGradientBoostingRegressor(random_state=0).fit(values[:3000], goals[:3000]).predict(values[3000:])
    assert mean_squared_error(goals[3000:], found) < 1.1 * mean_squared_error(goals[3000:], rival)
    assert trees(values[3007:3008])[0] == found[7]


def test_calibration_recovers_each_groups_true_logits(rng):
    truth, groups = rng.normal(size=60_000), rng.integers(0, 2, 60_000)
    goals = (rng.random(60_000) < expit(truth)).astype(float)
    outputs = np.where(groups, 3 * truth + 1, truth / 2)[:, None]
    weights = fit_calibration(Loss("binary", 0.3), outputs, goals, groups, np.ones(60_000, bool))
    assert np.abs(calibrated(weights, outputs, groups) - truth).mean() < 0.04
