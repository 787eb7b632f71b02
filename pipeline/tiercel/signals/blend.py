"""The blend: the towers and each signal bring candidates, and a weighted sum of all their features orders them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from tiercel.search.exact import ExactSearch, Pairs, products_of
from tiercel.search.faiss_index import IndexSearch
from tiercel.signals.crowd import Popularity, Trend
from tiercel.signals.interface import Evidence, Histories, Signal
from tiercel.signals.linear import CoOccurrence, ItemToItem, NextItem
from tiercel.signals.repeats import Repeats
from tiercel.signals.sequence import SequenceSignal

# The costliest first, which is the order in which they are considered for dropping.
SIGNALS: dict[str, type[Signal]] = {
    kind.name: kind for kind in (SequenceSignal, NextItem, ItemToItem, CoOccurrence, Repeats, Trend, Popularity)
}
TOWERS = "towers"  # Its features are the model's score and the item's added score.
TOWER_CANDIDATES, SIGNAL_CANDIDATES = 100, 50
USERS_AT_ONCE = 512

Weights = Mapping[str, Sequence[float]]  # for the features of the towers and of each signal
TOWERS_ALONE: Weights = {TOWERS: (1.0, 1.0)}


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
    signals: Sequence[Signal] = ()
    weights: Weights = field(default_factory=lambda: TOWERS_ALONE)

    def search(
        self, vectors: np.ndarray, histories: Histories | None, k: int, barred: Pairs, allowed: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """item_nums and scores, [users, k] each, ending in -1 where a list is shorter."""
        if not self.signals or histories is None:
            return self.towers.search(vectors, k, barred, allowed)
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
            yield rows, self._pool(vectors[rows], evidence, nums)

    def parts(self, vectors: np.ndarray, histories: Histories | None, item_nums: np.ndarray) -> np.ndarray:
        """[users, candidates, weights]: what the towers and each signal add to the scores of any `item_nums`."""
        parts = np.zeros((*item_nums.shape, len(self.weights)), np.float32)
        for start in range(0, len(vectors), USERS_AT_ONCE):
            rows = np.arange(start, min(start + USERS_AT_ONCE, len(vectors)))
            own = histories and histories.take(rows)
            evidence = {signal.name: signal.evidence(own) for signal in self.signals if own}
            pool = self._pool(vectors[rows], evidence, item_nums[rows])
            parts[rows] = np.stack([pool.scores({name: each}) for name, each in self.weights.items()], axis=2)
        return np.where(item_nums[:, :, None] >= 0, parts, np.float32(0))

    def _pool(self, vectors: np.ndarray, evidence: Mapping[str, Evidence], nums: np.ndarray) -> Pool:
        added = self.item_vectors[nums, -1]
        features = {TOWERS: np.stack([products_of(vectors, self.item_vectors, nums) - added, added], axis=2)}
        return Pool(nums, features | {name: each.features(nums) for name, each in evidence.items()})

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
