"""Scores for a few items of each user, among any number of items."""

from collections.abc import Iterator

import numpy as np
import scipy.sparse

from tiercel.search.exact import Pairs
from tiercel.signals.ridge import Matrix
from tiercel.store.timelines import Timelines

_ITEMS_AT_ONCE = 500


def events_matrix(timelines: Timelines, items: int, weights: np.ndarray | None = None) -> scipy.sparse.csr_matrix:
    """[users, items]: the sum of `weights` [events] over each pair's events or, without them, 1 for each pair."""
    values = np.ones(len(timelines.item_nums), np.float32) if weights is None else weights.astype(np.float32)
    parts = values, timelines.item_nums.astype(np.int32), timelines.bounds.copy()
    matrix = scipy.sparse.csr_matrix(parts, (len(timelines), items))
    matrix.sum_duplicates()
    if weights is None:
        matrix.data[:] = 1
    return matrix


def strongest_links(left: Matrix, right: Matrix, most: int) -> Matrix:
    """[items, items]: about the `most` largest entries of `left.T @ right`, off its diagonal.

    A common item keeps more of its row, since more users have it.
    """
    by_item, parts = left.T.tocsr(), []
    shares = by_item.getnnz(axis=1) ** 0.7
    limits = np.maximum(most * shares // max(shares.sum(), 1), 10).astype(int)
    for start in range(0, by_item.shape[0], _ITEMS_AT_ONCE):
        links = by_item[start : start + _ITEMS_AT_ONCE] @ right
        lengths = links.getnnz(axis=1)
        links.data[links.indices == np.arange(start, start + len(lengths)).repeat(lengths)] = 0
        for row in np.flatnonzero(lengths > limits[start : start + len(lengths)]):
            own, kept = links.data[links.indptr[row] : links.indptr[row + 1]], limits[start + row]
            own[np.argpartition(own, -kept)[:-kept]] = 0
        links.eliminate_zeros()
        parts.append(links)
    return scipy.sparse.vstack(parts, "csr")


class SparseScores:
    """User u has the entries `bounds[u]` to `bounds[u + 1]`: distinct item_nums in any order, with their scores."""

    def __init__(self, bounds: np.ndarray, item_nums: np.ndarray, scores: np.ndarray, items: int) -> None:
        self._bounds, self._item_nums, self.scores, self._items = bounds, item_nums, scores, items

    def best(self, count: int, barred: Pairs, allowed: np.ndarray | None = None) -> np.ndarray:
        """[users, count]: the item_nums with the highest positive scores, best first, and then -1."""
        found = np.full((len(self._bounds) - 1, count), -1, np.int32)
        # The spare place at the end is where a -1 goes.
        closed = np.full(self._items + 1, allowed is not None)
        if allowed is not None:
            closed[allowed] = False
        starts = barred[0].searchsorted(np.arange(len(self._bounds)))
        for row, entries in self._rows():
            own = barred[1][starts[row] : starts[row + 1]]
            nums, scores, enough = self._item_nums[entries], self.scores[entries], count + len(own)
            if allowed is None and len(scores) > 4 * enough:  # So many of the best will do, whichever are barred.
                high = np.flatnonzero(scores >= np.partition(scores, -enough)[-enough])
                nums, scores = nums[high], scores[high]
            before, closed[own] = closed[own], True
            scores = np.where(closed[nums], 0, scores)
            closed[own] = before
            least = np.partition(scores, -count)[-count] if len(scores) > count else 0
            top = np.flatnonzero(scores >= least if least > 0 else scores > 0)
            top = top[np.lexsort([nums[top], -scores[top]])[:count]]
            found[row, : len(top)] = nums[top]
        return found

    def entries_of(self, item_nums: np.ndarray) -> np.ndarray:
        """The place among the entries of each of `item_nums` [users, candidates], or -1."""
        found, places = np.full(item_nums.shape, -1), np.zeros(self._items + 1, np.int64)
        for row, entries in self._rows():
            places[self._item_nums[entries]] = np.arange(entries.start + 1, entries.stop + 1)
            found[row] = places[item_nums[row]] - 1
            places[self._item_nums[entries]] = 0
        return found

    def scores_of(self, item_nums: np.ndarray) -> np.ndarray:
        """The score of each of `item_nums` [users, candidates], or 0."""
        entries = self.entries_of(item_nums)
        return self.scores[entries] * (entries >= 0) if len(self.scores) else np.zeros(entries.shape, np.float32)

    def _rows(self) -> Iterator[tuple[int, slice]]:
        bounds = self._bounds.tolist()
        return ((row, slice(bounds[row], bounds[row + 1])) for row in np.flatnonzero(np.diff(self._bounds)).tolist())
