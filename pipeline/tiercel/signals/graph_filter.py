"""A spectral filter on the graph of users and items (Shen and others, 2021), which needs no training.

With N the events scaled by the inverse roots of their user's and their item's counts, it has a local part, N.T @ N,
and a smooth part, the projection on N's leading singular vectors. The second links items that share no user.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import scipy.sparse

from tiercel.signals.interface import Divide, Evidence, Options, Shape, Source, Users
from tiercel.signals.item_to_item import ItemToItem
from tiercel.signals.linear import LinearEvidence, LinearSignal, distinct_items
from tiercel.signals.ridge import Matrix
from tiercel.signals.sparse import strongest_links
from tiercel.store.timelines import Timelines

POWER = 0.3  # of an item's count, by which its score is raised and its say as an input is lowered
SHARE = 0.75
SMOOTH_WEIGHT = np.float32(0.25)
LINKS_PER_ITEM, MOST_LINKS = 300, 12_000_000
MOST_VECTORS, MOST_VECTOR_VALUES = 384, 16_000_000
_VECTORS_AT_ONCE, _SPARE_VECTORS = 32, 10


class GraphFilter(LinearSignal):
    """The local part brings the candidates, and the sum of both scores them."""

    name = "graph_filter"
    default_weights = ()

    @classmethod
    def applies(cls, shape: Shape) -> bool:
        return shape.section.signals.item_to_item and not shape.of_baskets

    @classmethod
    def fit(cls, source: Source, options: Options) -> "GraphFilter":
        met = distinct_items(source.timelines(), source.items)
        by_user, by_item = (np.maximum(met.getnnz(axis=axis), 1).astype(np.float32) for axis in (1, 0))
        scaled = (scipy.sparse.diags(by_user**-0.5) @ met @ scipy.sparse.diags(by_item**-0.5)).tocsr()
        powers, most = by_item**POWER, min(LINKS_PER_ITEM * source.items, MOST_LINKS)
        links = strongest_links(scaled, scaled @ scipy.sparse.diags(powers), most, source.divide)
        arrays = cls.arrays_of((scipy.sparse.diags(1 / powers) @ links).tocsr())
        return cls({**arrays, "powers": powers, "vectors": _leading_vectors(scaled, source.divide)})

    def advance(self, source: Source) -> "GraphFilter":
        more, powers, vectors = source.items - self.items, self.arrays["powers"], self.arrays["vectors"]
        grown = {
            "powers": np.pad(powers, (0, more), constant_values=1),
            "vectors": np.pad(vectors, [(0, more), (0, 0)]),
        }
        return GraphFilter(super().advance(source).arrays | grown)

    def inputs(self, timelines: Timelines) -> Matrix:
        return distinct_items(timelines, self.items)

    def evidence(self, users: Users) -> Evidence:
        return _FilterEvidence(self, users.timelines)


def shared_with_the_regression(weights: Mapping[str, Sequence[float]]) -> Mapping[str, Sequence[float]]:
    """A blend's weights, with the sum of the filter's and item to item's shared out in fixed parts.

    A random split hides events among their neighbours, and so rewards the regression's sharp links. Where a large
    catalogue is sparsely filled, what users do next lies further off, and the filter holds up better.
    """
    if not {GraphFilter.name, ItemToItem.name} <= weights.keys():
        return weights
    total = np.add(weights[GraphFilter.name], weights[ItemToItem.name])
    return {**weights, GraphFilter.name: (total * SHARE).tolist(), ItemToItem.name: (total * (1 - SHARE)).tolist()}


class _FilterEvidence(LinearEvidence):
    def __init__(self, signal: GraphFilter, timelines: Timelines) -> None:
        self._powers, self._items, inputs = signal.arrays["powers"], signal.arrays["vectors"], signal.inputs(timelines)
        super().__init__(signal.scores(inputs), timelines)
        inputs.data /= self._powers[inputs.indices]
        self._users = inputs @ self._items

    def scores_of(self, item_nums: np.ndarray) -> np.ndarray:
        smooth = np.zeros(item_nums.shape, np.float32)
        for own, nums, present, user in zip(smooth, item_nums, item_nums >= 0, self._users, strict=True):
            own[present] = np.einsum("ij,j->i", self._items.take(nums[present], axis=0), user)
        return super().scores_of(item_nums) + SMOOTH_WEIGHT * smooth * self._powers[item_nums]


def _leading_vectors(matrix: Matrix, divide: Divide) -> np.ndarray:
    """[items, vectors]: the leading right singular vectors.

    They are found by subspace iteration, in which each vector is multiplied apart from the others.
    """
    count = int(np.clip(min(min(matrix.shape) // 20, MOST_VECTOR_VALUES // matrix.shape[1]), 1, MOST_VECTORS))
    width = count + _SPARE_VECTORS

    def iterated(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """After two steps, and their Gram matrix. Its diagonal is raised, since the matrix may have too low a rank."""

        def multiplied(start: int) -> np.ndarray:
            return matrix.T @ (matrix @ (matrix.T @ (matrix @ vectors[:, start : start + _VECTORS_AT_ONCE])))

        found = np.hstack(divide("finding the leading vectors", multiplied, range(0, width, _VECTORS_AT_ONCE)))
        gram = (precise := found.astype(np.float64)).T @ precise
        return found, gram + (1e-12 * gram.trace() + 1e-30) * np.eye(width)

    found, gram = iterated(np.random.default_rng(0).standard_normal((matrix.shape[1], width), np.float32))
    # Rounding cannot flip a Cholesky factor's signs, so all workers go on from the same basis.
    found, gram = iterated(found @ np.linalg.inv(np.linalg.cholesky(gram)).T.astype(np.float32))
    values, directions = np.linalg.eigh(gram)
    return found @ (directions[:, -count:] / np.sqrt(values[-count:])).astype(np.float32)
