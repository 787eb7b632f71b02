"""The best items by one score that is the same for every user."""

import numpy as np

from tiercel.search.exact import ExactSearch, Pairs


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
        order = self._order
        if allowed is not None:
            order = order[np.bincount(allowed, minlength=len(order))[order] > 0]
        # Only the best items, and as many more as any user is barred from, can be in a list.
        barred = np.bincount(exclude[0]).max(initial=0) if exclude else 0
        return self._exact.search(np.ones((users, 1), np.float32), k, exclude, order[: k + barred])
