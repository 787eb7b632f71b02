import numpy as np
import nvtabular as nvt
import pandas as pd
import pytest

from tiercel import ops


@pytest.mark.parametrize(
    "chain",
    [
        lambda o: ["x", "n"] >> o.FillMissing(2, add_binary_cols=True),
        lambda o: ["x", "n"] >> o.FillMissing() >> o.LogOp() >> o.Normalize(out_dtype="float32"),
        lambda o: ["n"] >> o.Normalize(),
        lambda o: ["n"] >> o.Bucketize([2, 5]),
    ],
)
def test_matches_stock(fit, frame, values, chain):
    random = np.random.default_rng(0)
    columns = {"x": [None if x < 2 else x for x in random.exponential(9, 60)], "n": random.integers(0, 9, 60)}
    ours = fit(chain(ops), frame(**columns)).transform(frame(**columns))
    stock = fit(chain(nvt.ops), pd.DataFrame(columns)).transform(pd.DataFrame(columns))
    assert list(ours) == list(stock)
    for name in stock:
        np.testing.assert_allclose(values(ours[name]), stock[name], atol=1e-5)


def test_nan_infinity_and_negatives(fit, frame, values):
    data = frame(x=[-3.0, np.nan, np.inf, 3.0, None, 1e-9])
    logs = values(fit(["x"] >> ops.LogOp(), data).transform(data)["x"])
    assert logs == pytest.approx([-np.log(4), 0, 0, np.log(4), 0, 1e-9], rel=1e-6)
    scaled = values(fit(["x"] >> ops.Normalize(), data).transform(data)["x"])
    assert scaled == pytest.approx([-1, 0, 0, 1, 0, 0], abs=1e-6)


@pytest.mark.parametrize(
    "column",
    [
        1.7e9 + np.arange(4),
        17 * 10**17 + 10**9 * np.arange(4),
        np.arange(4).astype("datetime64[D]").astype("datetime64[ns]"),
    ],
)
def test_large_values_keep_their_variance(fit, frame, values, column):
    scaled = fit(["x"] >> ops.Normalize(), frame(x=column)).transform(frame(x=column))
    assert values(scaled["x"]) == pytest.approx((np.arange(4) - 1.5) / np.arange(4).std(ddof=1))


@pytest.mark.parametrize(("operator", "fill"), [(ops.FillMean, 4.25), (ops.FillMedian, 2.5)])
def test_fitted_fills(fit, frame, values, operator, fill):
    data = frame(x=[1, 2, None, 3, 11])
    assert values(fit(["x"] >> operator(), data).transform(data)["x"]) == [1, 2, fill, 3, 11]


def test_buckets_have_a_domain_and_a_place_for_nan(fit, frame, values):
    data = frame(x=[0.0, 1.0, 99.0, np.nan])
    workflow = fit(["x"] >> ops.Bucketize({"x": [1, 2]}), data)
    assert values(workflow.transform(data)["x"]) == [0, 1, 2, 3]
    assert workflow.output_schema["x"].int_domain.max == 3


@pytest.mark.parametrize(
    ("column", "sizes"), [(np.arange(100) ** 3, [25] * 4), ([0] * 90 + [1] * 10, [90, 10]), ([7] * 5, [5])]
)
def test_quantiles_are_even_and_never_empty(fit, frame, values, column, sizes):
    workflow = fit(["x"] >> ops.Quantiles(4), frame(x=column))
    assert np.bincount(values(workflow.transform(frame(x=column))["x"])).tolist() == [0, 0, 0, *sizes]
    assert values(workflow.transform(frame(x=[None]))["x"]) == [1]
    assert workflow.output_schema["x"].int_domain.max == 2 + len(sizes)
