"""What some users' lists may hold, and choosing among a few items of each user."""

from dataclasses import dataclass

import numpy as np

from tiercel.search.exact import Pairs
from tiercel.store.timelines import Timelines

MOST_LISTED = 1_000


@dataclass(frozen=True)
class Limits:
    """`barred` and `only` are each user's own, and `allowed` holds for all."""

    barred: Pairs
    allowed: np.ndarray | None = None
    only: Timelines | None = None  # distinct items, the latest last

    def listed(self) -> Timelines | None:
        """Each user's latest items of `only` that pass the other limits."""
        if self.only is None:
            return None
        is_open = ~np.isin(self.only.pairs, self.barred[0].astype(np.int64) << 32 | self.barred[1])
        if self.allowed is not None:
            is_open &= np.isin(self.only.item_nums, self.allowed)
        return self.only.where(is_open).last(MOST_LISTED)


def as_table(lists: Timelines) -> np.ndarray:
    """[users, at least 1]: their item_nums, with -1 for an empty place."""
    table = np.full((len(lists), lists.lengths.max(initial=1)), -1, np.int32)
    table[lists.rows, lists.ages] = lists.item_nums
    return table


def best_of(item_nums: np.ndarray, scores: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Both as [users, k], from [users, any] with -1 for an empty place."""
    more = [(0, 0), (0, max(k - item_nums.shape[1], 0))]
    item_nums = np.pad(item_nums, more, constant_values=-1)
    scores = np.where(item_nums >= 0, np.pad(scores, more), np.float32(-np.inf))
    order = np.argsort(-scores, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(item_nums, order, axis=1), np.take_along_axis(scores, order, axis=1)
