import numpy as np
import pyarrow as pa
from tiercel.signals.item_item import PENALTY, fit_item_item


def test_at_full_rank_it_is_ridge_regression_of_each_item_on_the_others():
    met = np.random.default_rng(0).random((300, 20)) < 0.3
    expected = np.zeros(met.shape)
    for item in range(20):
        others = np.delete(met, item, axis=1).astype(float)
        expected[:, item] = others @ np.linalg.solve(others.T @ others + PENALTY * np.eye(19), others.T @ met[:, item])
    model = fit_item_item(*np.nonzero(met), items=21, seed=0)
    found = model.user_vectors(pa.array([np.flatnonzero(row) for row in met])) @ model.outputs.T

    def directions(scores):
        return scores / np.maximum(np.linalg.norm(scores, axis=1, keepdims=True), 1e-9)

    np.testing.assert_allclose(directions(found[:, :20]), directions(expected), atol=1e-4)
    assert not found[:, 20].any()
