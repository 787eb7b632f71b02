"""A spectral filter on the graph of users and items (Shen and others, 2021), which needs no training.

With N the events scaled by the inverse roots of their user's and their item's counts, it has a local part, N.T @ N,
and a smooth part, the projection on N's leading singular vectors. The second links items that share no user.
"""

import numpy as np
import scipy.sparse

from tiercel.search.exact import Pairs, products_of
from tiercel.signals.interface import Evidence, Options, Shape, Source, Users
from tiercel.signals.linear import MOST_ITEMS_OF_A_USER, LinearSignal
from tiercel.signals.ridge import Matrix
from tiercel.signals.sparse import events_matrix, strongest_links
from tiercel.store.timelines import Timelines

POWER = 0.3  # of an item's count, by which its score is raised and its say as an input is lowered
MOST_VECTORS, MOST_VECTOR_VALUES = 384, 16_000_000


class GraphFilter(LinearSignal):
    """The local part brings the candidates, and both parts describe them."""

    name = "graph_filter"
    default_weights = ()

    @classmethod
    def applies(cls, shape: Shape) -> bool:
        return not shape.of_baskets

    @classmethod
    def fit(cls, source: Source, options: Options) -> "GraphFilter":
        met = events_matrix(source.timelines().last(MOST_ITEMS_OF_A_USER), source.items)
        by_user, by_item = (np.maximum(met.getnnz(axis=axis), 1).astype(np.float32) for axis in (1, 0))
        scaled = (scipy.sparse.diags(by_user**-0.5) @ met @ scipy.sparse.diags(by_item**-0.5)).tocsr()
        powers = by_item**POWER
        links = scipy.sparse.diags(1 / powers) @ strongest_links(scaled, scaled @ scipy.sparse.diags(powers))
        return cls({**cls.arrays_of(links.tocsr()), "powers": powers, "vectors": _leading_vectors(scaled)})

    def advance(self, source: Source) -> "GraphFilter":
        more, powers, vectors = source.items - self.items, self.arrays["powers"], self.arrays["vectors"]
        grown = {
            "powers": np.pad(powers, (0, more), constant_values=1),
            "vectors": np.pad(vectors, [(0, more), (0, 0)]),
        }
        return GraphFilter(super().advance(source).arrays | grown)

    def inputs(self, timelines: Timelines) -> Matrix:
        return events_matrix(timelines.last(MOST_ITEMS_OF_A_USER), self.items)

    def evidence(self, users: Users) -> Evidence:
        inputs = self.inputs(users.timelines)
        inputs.data /= self.arrays["powers"][inputs.indices]
        return _FilterEvidence(self, super().evidence(users), inputs @ self.arrays["vectors"])


class _FilterEvidence(Evidence):
    def __init__(self, signal: GraphFilter, local: Evidence, vectors: np.ndarray) -> None:
        self._arrays, self._local = signal.arrays, local
        self._vectors = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), np.float32(1e-6))

    def candidates(self, count: int, barred: Pairs, allowed: np.ndarray | None) -> np.ndarray:
        return self._local.candidates(count, barred, allowed)

    def features(self, item_nums: np.ndarray) -> np.ndarray:
        smooth = products_of(self._vectors, self._arrays["vectors"], item_nums) * self._arrays["powers"][item_nums]
        return np.dstack([self._local.features(item_nums), np.arcsinh(3 * smooth), np.arcsinh(30 * smooth)])


def _leading_vectors(matrix: Matrix) -> np.ndarray:
    """[items, vectors]: the right singular vectors."""
    from sklearn.utils.extmath import randomized_svd  # A server does not fit, and has no scikit-learn.

    count = int(np.clip(min(min(matrix.shape) // 20, MOST_VECTOR_VALUES // matrix.shape[1]), 1, MOST_VECTORS))
    return np.ascontiguousarray(randomized_svd(matrix, count, n_iter=4, random_state=0)[2].T, np.float32)
