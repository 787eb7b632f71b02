import numpy as np
import scipy.sparse
from sklearn.linear_model import Ridge

from tiercel.signals import ridge
from tiercel.signals.interface import on_this_machine


def fitted(inputs, outputs, penalty):
    inputs, outputs = (None if each is None else scipy.sparse.csr_matrix(each, dtype="f") for each in (inputs, outputs))
    return ridge.fit_ridge(inputs, outputs, penalty, on_this_machine)


def test_it_is_scikit_learns_ridge_regression():
    inputs, outputs = np.random.default_rng(0).random((2, 300, 20)) < 0.3
    expected = Ridge(alpha=7, fit_intercept=False).fit(inputs, outputs).coef_.T
    np.testing.assert_allclose(fitted(inputs, outputs, 7).toarray(), expected, atol=1e-5)


def test_without_outputs_each_item_is_regressed_on_the_others_and_an_unused_item_has_no_weights():
    met = np.random.default_rng(0).random((300, 21)) < 0.3
    met[:, 20] = False
    others = (met * (np.arange(21) != item) for item in range(21))
    expected = [Ridge(alpha=7, fit_intercept=False).fit(own, met[:, n]).coef_ for n, own in enumerate(others)]
    np.testing.assert_allclose(fitted(met, None, 7).toarray(), np.transpose(expected), atol=1e-5)


def test_solving_in_groups_finds_nearly_the_exact_weights(monkeypatch):
    rng = np.random.default_rng(0)
    tastes, kinds = rng.integers(0, 15, (3000, 1)), rng.permutation(300) % 15
    met = rng.random((3000, 300)) < np.where(tastes == kinds, 0.3, 0.002)
    exact = met @ fitted(met, None, 20).toarray()
    monkeypatch.setattr(ridge, "MOST_EXACT_ITEMS", 100)
    monkeypatch.setattr(ridge, "_MOST_GROUP_INPUTS", 120)
    grouped = fitted(met, None, 20)
    assert grouped.getnnz(axis=0).max() < 120
    assert np.corrcoef(exact.ravel(), (met @ grouped.toarray()).ravel())[0, 1] > 0.97
