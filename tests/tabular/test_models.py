import lightgbm
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import Ridge

from tiercel.tabular import fitting
from tiercel.tabular.calibration import calibrated, fit_calibration
from tiercel.tabular.columns import Columns
from tiercel.tabular.contexts import MOST_QUICK, Contexts
from tiercel.tabular.losses import Loss


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_the_regression_of_a_value_is_ridge(rng):
    rows = {"id": rng.integers(0, 9, 500), "tags": rng.integers(1, 5, (500, 3)) * [1, 1, 0], "x": rng.normal(size=500)}
    goals = rows["x"] + rows["id"] % 3 + rows["tags"][:, 0] + rng.normal(size=500)
    design = np.c_[np.eye(9)[rows["id"]], np.eye(5)[rows["tags"][:, :2]].sum(axis=1) / 2**0.5, rows["x"]]
    model = fitting.RegressionFitter(Columns({"id": 9, "tags": 5}, ["x"]), rows, Loss("regression"), goals).fit(3.0)
    np.testing.assert_allclose(model(rows), Ridge(3.0).fit(design, goals).predict(design), atol=0.03)


@pytest.mark.filterwarnings("error")
def test_the_logistic_regression_is_near_the_exact_one_where_a_code_is_very_common(rng):
    ids = rng.zipf(1.5, 30_000) % 200
    goals = (rng.normal(size=200)[ids] + rng.logistic(size=30_000) > 0).astype(float)
    fitter = fitting.RegressionFitter(Columns({"id": 200}, []), {"id": ids}, Loss("binary", 0.5), goals)
    for penalty in (10.0, 1.0):
        model = fitter.fit(penalty)
        weights = model({"id": np.arange(200)}) - model.weights[-1]
        slopes = np.bincount(ids, expit(model({"id": ids})) - goals, 200) + penalty * weights
        assert np.abs(slopes / (np.bincount(ids, minlength=200) / 4 + penalty)).max() < 0.1


def test_encodings_are_shrunk_means_and_counts(rng):
    ids, goals, columns = rng.integers(0, 1500, 3000), rng.normal(size=3000), Columns({"id": 1500}, [])
    by_id = pd.Series(goals - goals.mean()).groupby(ids)
    expected = np.c_[by_id.transform("sum") / (by_id.transform("size") + 10), by_id.transform("size")]
    np.testing.assert_allclose(
        fitting.fit_target_encoding(columns, {"id": ids}, goals, 0)[0]({"id": ids}), expected, atol=1e-6
    )


@pytest.mark.parametrize(("repeats", "most_entries"), [(1, 10**6), (4, 10**6), (4, 7000)])
def test_a_rows_own_encoding_holds_the_labels_of_other_rows_alone(rng, monkeypatch, repeats, most_entries):
    monkeypatch.setattr(fitting, "MOST_ENTRIES", most_entries)
    ids, noise = rng.integers(1, 700, 3000), rng.normal(size=3000)
    rows = {"id": ids[:, None].repeat(repeats, axis=1)}
    leaked, learnt = (
        np.corrcoef(fitting.fit_target_encoding(Columns({"id": 700}, []), rows, goals, 0)[1][:, 0], goals)[0, 1]
        for goals in (noise, ids % 2.0)
    )
    assert abs(leaked) < 0.08 and learnt > 0.7


@pytest.mark.parametrize("rows", [10, 3000])
def test_the_arrays_give_lightgbms_own_predictions_in_any_batch(rng, rows):
    values = rng.normal(size=(4000, 4)).astype(np.float32).round(1)
    data = lightgbm.Dataset(values[:rows], np.sign(values[:rows, 0]) * values[:rows, 1])
    booster = lightgbm.train({"num_leaves": fitting.MOST_LEAVES, "verbosity": -1, "num_threads": 1}, data, 20)
    found = (trees := fitting.trees_of(booster))(values)
    np.testing.assert_allclose(found, booster.predict(values), atol=1e-12)
    assert trees(values[3007:3008])[0] == found[3007]


def test_a_few_contexts_give_the_average_over_all_of_those_that_rows_lack(rng):
    rows = {
        "item": rng.integers(0, 30, 3000),
        "page": rng.choice(3, 3000, p=[0.8, 0.17, 0.03]),
        "x": rng.normal(size=3000),
    }
    by_page = rng.normal(size=(30, 1)) + rng.normal(0, 0.5, (30, 3)) + [-3, -1, 2]

    def predict(rows):
        return {"click": expit(by_page[rows["item"], rows["page"]] + rows["x"])}

    contexts = Contexts.choose(predict, rows, ["page", "x"], 0)
    assert np.count_nonzero(contexts.quick_weights) <= MOST_QUICK
    for given, tolerance in (({}, 0.02), ({"page": np.ones(30, int)}, 0.06)):
        asked = {"item": np.arange(30), **given}
        each = [predict(rows | {name: own[n] for name, own in asked.items()})["click"].mean() for n in range(30)]
        for quick, most in ((False, tolerance), (True, 0.1)):
            assert np.abs(contexts.average(predict, asked, quick)["click"] - each).mean() < most * np.mean(each)


def test_calibration_recovers_each_groups_true_logits(rng):
    truth, groups = rng.normal(size=60_000), rng.integers(0, 2, 60_000)
    goals = (rng.random(60_000) < expit(truth)).astype(float)
    outputs = np.where(groups, 3 * truth + 1, truth / 2)[:, None]
    weights = fit_calibration(Loss("binary", 0.3), outputs, goals, groups, np.ones(60_000, bool))
    assert np.abs(calibrated(weights, outputs, groups) - truth).mean() < 0.04
