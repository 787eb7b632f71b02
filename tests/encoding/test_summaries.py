import numpy as np
import pytest

from tiercel.encoding.summaries import Distribution, Moments


def test_merged_moments_match_numpy():
    values = np.random.default_rng(0).normal(1e9, 3, 1000)
    moments = Moments.merge([Moments.of(part) for part in np.split(values, [0, 1, 700])])
    assert (moments.mean, moments.deviation) == pytest.approx((values.mean(), values.std(ddof=1)), rel=1e-7)


def test_a_constant_has_no_deviation():
    assert Moments.merge([Moments.of(np.full(size, 0.1)) for size in (3, 7)]).deviation == 0


@pytest.mark.parametrize(("size", "rank_error"), [(500, 1e-9), (200_000, 1e-3)])
def test_merged_quantiles_match_numpy(size, rank_error):
    values = np.random.default_rng(0).lognormal(0, 2, size)
    shares = np.array([0.01, 0.5, 0.99])
    found = Distribution.merge([Distribution.of(part) for part in np.array_split(values, 5)]).quantiles(shares)
    assert (np.quantile(values, shares - rank_error) <= found).all()
    assert (found <= np.quantile(values, shares + rank_error)).all()
