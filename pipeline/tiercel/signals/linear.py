"""The base of signals that add up, over a user's items, a weight for each other item."""

from abc import abstractmethod
from functools import cached_property
from typing import ClassVar

import numpy as np

from tiercel.search.exact import Pairs
from tiercel.signals.interface import Evidence, Signal, Source, Users
from tiercel.signals.ridge import Matrix
from tiercel.signals.sparse import SparseScores, events_matrix
from tiercel.store.timelines import Timelines

MOST_ITEMS_OF_A_USER = 1_000
_LEADERS = 10


def distinct_items(timelines: Timelines, items: int) -> Matrix:
    """[users, items]: 1 for each item among a user's latest events."""
    return events_matrix(timelines.last(MOST_ITEMS_OF_A_USER), items)


class LinearSignal(Signal):
    """Its arrays hold the sparse weights [items, items], from a user's item to a recommended one."""

    default_weights: ClassVar[tuple[float, ...]] = (0.5, 0.3, 0.0)

    @staticmethod
    def arrays_of(weights: Matrix) -> dict[str, np.ndarray]:
        """How the weights are stored."""
        return {"weights": weights.data, "item_nums": weights.indices, "bounds": weights.indptr}

    @property
    def items(self) -> int:
        """The size of the catalogue."""
        return len(self.arrays["bounds"]) - 1

    @abstractmethod
    def inputs(self, timelines: Timelines) -> Matrix:
        """[users, items]: how much each of a user's items counts."""

    def advance(self, source: Source) -> "LinearSignal":
        """Fitting takes too long, so this only makes room for the new items."""
        bounds = np.pad(self.arrays["bounds"], (0, source.items - self.items), "edge")
        return type(self)(self.arrays | {"bounds": bounds})

    def scores(self, inputs: Matrix) -> SparseScores:
        """Each user's scores for the items that their own are linked to."""
        product = inputs @ self._weights
        return SparseScores(product.indptr, product.indices, product.data, self.items)

    def evidence(self, users: Users) -> Evidence:
        return LinearEvidence(self.scores(self.inputs(users.timelines)), users.timelines)

    def causes(self, timeline: Timelines, item_nums: np.ndarray) -> np.ndarray:
        own = self.inputs(timeline)
        return own.indices[(self._weights[own.indices][:, item_nums].toarray() * own.data[:, None]).argmax(axis=0)]

    @cached_property
    def _weights(self) -> Matrix:
        arrays = self.arrays
        return Matrix((arrays["weights"], arrays["item_nums"], arrays["bounds"]), (self.items, self.items))


class LinearEvidence(Evidence):
    """Scores are measured against the user's leading ones, since their scale goes with the length of the history."""

    def __init__(self, scores: SparseScores, timelines: Timelines) -> None:
        self._scores, self._own = scores, (timelines.rows, timelines.item_nums)

    def candidates(self, count: int, barred: Pairs, allowed: np.ndarray | None) -> np.ndarray:
        return self._scores.best(count, barred, allowed)

    def scores_of(self, item_nums: np.ndarray) -> np.ndarray:
        """[users, candidates]"""
        return self._scores.scores_of(item_nums)

    def features(self, item_nums: np.ndarray) -> np.ndarray:
        both = self.scores_of(np.hstack([self._scores.best(_LEADERS, self._own), item_nums]))
        leaders, scores = both[:, :_LEADERS], both[:, _LEADERS:]
        relative = scores / np.maximum(leaders.mean(axis=1, keepdims=True), np.float32(1e-6))
        return np.arcsinh(np.stack([relative, 8 * relative, 100 * scores], axis=2))
