"""Scores for a few items of each user, among any number of items."""

from collections.abc import Iterator

import numpy as np
import scipy.sparse

from tiercel.search.exact import Pairs
from tiercel.signals.interface import Divide
from tiercel.signals.ridge import Matrix
from tiercel.store.timelines import Timelines

_ITEMS_AT_ONCE = 500
_SPARE = 16  # further items in a row's head, for those that a rule bars


def events_matrix(timelines: Timelines, items: int, weights: np.ndarray | None = None) -> scipy.sparse.csr_matrix:
    """[users, items]: the sum of `weights` [events] over each pair's events or, without them, 1 for each pair."""
    values = np.ones(len(timelines.item_nums), np.float32) if weights is None else weights.astype(np.float32)
    parts = values, timelines.item_nums.astype(np.int32), timelines.bounds.copy()
    matrix = scipy.sparse.csr_matrix(parts, (len(timelines), items))
    matrix.sum_duplicates()
    if weights is None:
        matrix.data[:] = 1
    return matrix


def strongest_links(left: Matrix, right: Matrix, most: int, divide: Divide) -> Matrix:
    """[items, items]: about the `most` largest entries of `left.T @ right`, off its diagonal.

    A common item keeps more of its row, since more users have it.
    """
    by_item = left.T.tocsr()
    shares = by_item.getnnz(axis=1) ** 0.7
    limits = np.maximum(most * shares // max(shares.sum(), 1), 10).astype(int)

    def links_from(start: int) -> Matrix:
        links = by_item[start : start + _ITEMS_AT_ONCE] @ right
        lengths = links.getnnz(axis=1)
        links.data[links.indices == np.arange(start, start + len(lengths)).repeat(lengths)] = 0
        for row in np.flatnonzero(lengths > limits[start : start + len(lengths)]):
            own, kept = links.data[links.indptr[row] : links.indptr[row + 1]], limits[start + row]
            own[np.argpartition(own, -kept)[:-kept]] = 0
        links.eliminate_zeros()
        return links

    return scipy.sparse.vstack(divide("linking items", links_from, range(0, by_item.shape[0], _ITEMS_AT_ONCE)), "csr")


class SparseScores:
    """User u has the entries `bounds[u]` to `bounds[u + 1]`: distinct item_nums in any order, with their scores."""

    def __init__(self, bounds: np.ndarray, item_nums: np.ndarray, scores: np.ndarray, items: int) -> None:
        self._bounds, self._item_nums, self.scores, self._items = bounds, item_nums, scores, items
        self._heads: dict[int, tuple[np.ndarray, int]] = {}  # by row: its best item_nums, and how many were asked for

    def best(self, count: int, barred: Pairs, allowed: np.ndarray | None = None) -> np.ndarray:
        """[users, count]: the item_nums with the highest positive scores, best first, and then -1."""
        found = np.full((len(self._bounds) - 1, count), -1, np.int32)
        # The spare place at the end is where a -1 goes.
        closed = np.full(self._items + 1, allowed is not None)
        if allowed is not None:
            closed[allowed] = False
        starts = barred[0].searchsorted(np.arange(len(self._bounds))).tolist()
        for row, entries in self._rows():
            own = barred[1][starts[row] : starts[row + 1]]
            before, closed[own] = closed[own], True
            for depth in (count + len(own), entries.stop - entries.start):
                head = self._head(row, entries, depth)
                top = head[~closed[head]][:count]
                if len(top) == count or len(head) < depth:
                    break
            closed[own] = before
            found[row, : len(top)] = top
        return found

    def entries_of(self, item_nums: np.ndarray) -> np.ndarray:
        """The place among the entries of each of `item_nums` [users, candidates], or -1."""
        found, places = np.full(item_nums.shape, -1), np.full(self._items + 1, -1, np.int32)
        for row, entries in self._rows():
            places.put(self._item_nums[entries], np.arange(entries.start, entries.stop, dtype=np.int32))
            found[row] = places.take(item_nums[row])
        return np.where(found >= self._bounds[:-1, None], found, -1)  # A lower place is left from an earlier user.

    def scores_of(self, item_nums: np.ndarray) -> np.ndarray:
        """The score of each of `item_nums` [users, candidates], or 0."""
        entries = self.entries_of(item_nums)
        return self.scores[entries] * (entries >= 0) if len(self.scores) else np.zeros(entries.shape, np.float32)

    def _head(self, row: int, entries: slice, depth: int) -> np.ndarray:
        """At least the row's `depth` best item_nums of a positive score, in order. It is kept for later calls."""
        if self._heads.get(row, (None, -1))[1] < depth:
            scores, deeper = self.scores[entries], depth + _SPARE
            least = np.partition(scores, -deeper)[-deeper] if len(scores) > deeper else 0
            top = (scores >= least if least > 0 else scores > 0).nonzero()[0]
            nums = self._item_nums[entries][top]
            self._heads[row] = nums[np.lexsort([nums, -scores[top]])], deeper
        return self._heads[row][0]

    def _rows(self) -> Iterator[tuple[int, slice]]:
        bounds = self._bounds.tolist()
        return ((row, slice(bounds[row], bounds[row + 1])) for row in np.flatnonzero(np.diff(self._bounds)).tolist())
