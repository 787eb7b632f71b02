"""The blend: the towers and each signal bring candidates, and a weighted sum of all their features orders them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tiercel.search.exact import ExactSearch, Pairs, products_of
from tiercel.search.faiss_index import IndexSearch
from tiercel.signals.crowd import Popularity, Trend
from tiercel.signals.interface import Histories, Signal
from tiercel.signals.linear import ItemToItem, NextItem
from tiercel.signals.repeats import Repeats
from tiercel.signals.sequence import SequenceSignal

# The costliest first, which is the order in which they are considered for dropping.
SIGNALS: dict[str, type[Signal]] = {
    kind.name: kind for kind in (SequenceSignal, NextItem, ItemToItem, Repeats, Trend, Popularity)
}
TOWERS = "towers"  # Its features are the model's score and the item's added score.
TOWER_CANDIDATES, SIGNAL_CANDIDATES = 100, 50
USERS_AT_ONCE = 512

Weights = Mapping[str, Sequence[float]]  # for the features of the towers and of each signal


@dataclass(frozen=True)
class Pool:
    """Some users' candidates."""

    item_nums: np.ndarray  # [users, candidates], distinct and rising, after a -1 for each empty place
    features: dict[str, np.ndarray]  # each [users, candidates, features]

    def scores(self, weights: Weights) -> np.ndarray:
        """[users, candidates]. Summed term by term, so that a user's do not depend on who else is there."""
        total = np.zeros(self.item_nums.shape, np.float32)
        for name, own in weights.items():
            for position, weight in enumerate(own):
                total += np.float32(weight) * self.features[name][:, :, position]
        return np.where(self.item_nums >= 0, total, np.float32(-np.inf))


@dataclass(frozen=True)
class Blend:
    """Stands in for a search over `item_vectors` [items, dim], whose last column is the added score."""

    towers: ExactSearch | IndexSearch
    item_vectors: np.ndarray
    signals: Sequence[Signal]
    weights: Weights

    def search(
        self, vectors: np.ndarray, histories: Histories, k: int, barred: Pairs, allowed: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """item_nums and scores, [users, k] each, ending in -1 where a list is shorter."""
        nums, scores = np.full((len(vectors), k), -1, np.int32), np.full((len(vectors), k), -np.inf, np.float32)
        for rows, pool in self.pools(vectors, histories, barred, allowed):
            blended = pool.scores(self.weights)
            order = np.argsort(-blended, axis=1, kind="stable")[:, :k]
            nums[rows, : order.shape[1]] = np.take_along_axis(pool.item_nums, order, axis=1)
            scores[rows, : order.shape[1]] = np.take_along_axis(blended, order, axis=1)
        if k > TOWER_CANDIDATES:
            self._extend(nums, scores, *self.towers.search(vectors, k, barred, allowed))
        return nums, scores

    def pools(
        self, vectors: np.ndarray, histories: Histories, barred: Pairs, allowed: np.ndarray | None
    ) -> Iterator[tuple[slice, Pool]]:
        """The candidates of a bounded number of users at a time. They are the same however long a list is wanted."""
        from_towers = self.towers.search(vectors, min(TOWER_CANDIDATES, len(self.item_vectors)), barred, allowed)[0]
        count = min(SIGNAL_CANDIDATES, len(self.item_vectors))
        for start in range(0, len(vectors), USERS_AT_ONCE):
            rows = slice(start, min(start + USERS_AT_ONCE, len(vectors)))
            first, last = barred[0].searchsorted([rows.start, rows.stop])
            own_barred = barred[0][first:last] - start, barred[1][first:last]
            own = histories.take(np.arange(rows.start, rows.stop))
            evidence = {signal.name: signal.evidence(own) for signal in self.signals}
            found = [each.candidates(count, own_barred, allowed) for each in evidence.values()]
            nums = _distinct(np.hstack([from_towers[rows], *found]))
            added = self.item_vectors[nums, -1]
            features = {TOWERS: np.stack([products_of(vectors[rows], self.item_vectors, nums) - added, added], axis=2)}
            yield rows, Pool(nums, features | {name: each.features(nums) for name, each in evidence.items()})

    @staticmethod
    def _extend(nums: np.ndarray, scores: np.ndarray, further: np.ndarray, further_scores: np.ndarray) -> None:
        """After its candidates, a long list goes on in the towers' order and with their gaps."""
        for row in np.flatnonzero((nums[:, -1] < 0) & (further[:, TOWER_CANDIDATES] >= 0)):
            filled = np.count_nonzero(nums[row] >= 0)
            new = np.flatnonzero(~np.isin(further[row], nums[row]))[: nums.shape[1] - filled]
            gaps = np.minimum(further_scores[row, new] - further_scores[row, TOWER_CANDIDATES - 1], 0)
            nums[row, filled : filled + len(new)] = further[row, new]
            scores[row, filled : filled + len(new)] = scores[row, filled - 1] + gaps


def _distinct(nums: np.ndarray) -> np.ndarray:
    nums.sort(axis=1)
    nums[:, 1:][nums[:, 1:] == nums[:, :-1]] = -1
    nums.sort(axis=1)
    return nums[:, -max((nums >= 0).sum(axis=1).max(), 1) :]
