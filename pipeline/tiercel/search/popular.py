"""The best items by one score that is the same for every user."""

import numpy as np

from tiercel.search.exact import ExactSearch, Pairs

_HEAD_FACTOR = 16  # Most filters leave enough among so many times the wanted items, and the rest is not read.


class PopularSearch:
    """As `ExactSearch`, without scanning the catalogue for each user."""

    def __init__(self, scores: np.ndarray) -> None:
        self._scores = np.asarray(scores, np.float32)
        self._order = np.argsort(-self._scores, kind="stable")
        self._exact = ExactSearch(self._scores[:, None])

    def search(
        self, users: int, k: int, exclude: Pairs | None = None, allowed: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """item_nums and scores, [users, k] each. `allowed` holds item_nums."""
        # Only the best items, and as many more as any user is barred from, can be in a list.
        barred = np.bincount(exclude[0]).max(initial=0) if exclude else 0
        best = self._best(k + barred, allowed)
        if users != 1:
            return self._exact.search(np.ones((users, 1), np.float32), k, exclude, best)
        # For a single request, each call into NumPy counts.
        best = (best[~np.isin(best, exclude[1])] if exclude and barred else best)[:k]
        nums, scores = np.full((1, k), -1, np.int32), np.full((1, k), -np.inf, np.float32)
        nums[0, : len(best)], scores[0, : len(best)] = best, self._scores[best]
        return nums, scores

    def _best(self, count: int, allowed: np.ndarray | None) -> np.ndarray:
        if allowed is None:
            return self._order[:count]
        is_allowed = np.zeros(len(self._order), bool)
        is_allowed[allowed] = True
        head = self._order[: count * _HEAD_FACTOR]
        if np.count_nonzero(is_allowed[head]) < count:
            head = self._order
        return head[is_allowed[head]][:count]
