"""The simple lists that a model has to beat."""

from collections.abc import Mapping

import numpy as np

from tiercel.search.exact import Pairs
from tiercel.search.popular import PopularSearch
from tiercel.signals.blend import USERS_AT_ONCE
from tiercel.signals.linear import LinearSignal
from tiercel.signals.sparse import SparseScores, events_matrix
from tiercel.store.timelines import Timelines


class Baselines:
    """`popular` holds the scores [items] of lists that are the same for all. Its `popularity` fills up the others."""

    def __init__(
        self, popular: Mapping[str, np.ndarray], linear: Mapping[str, LinearSignal], include_seen: bool
    ) -> None:
        self._scores, self._linear, self._include_seen = popular, linear, include_seen
        self._popular = {name: PopularSearch(scores) for name, scores in popular.items()}

    def lists(
        self, users: int, timelines: Timelines | None, k: int, barred: Pairs | None, allowed: np.ndarray | None
    ) -> dict[str, np.ndarray]:
        """Each baseline's item_nums [users, k]. Without timelines, there are only the popular lists."""
        lists = {name: search.search(users, k, barred, allowed)[0] for name, search in self._popular.items()}
        if timelines is None or "popularity" not in lists:
            return lists
        for name, signal in self._linear.items():
            lists[name] = _filled(linked_items(signal, timelines, k, barred, allowed), lists["popularity"])
        if self._include_seen:
            lists["own_favourites"] = _filled(self._favourites(timelines, k, allowed), lists["popularity"])
        return lists

    def _favourites(self, timelines: Timelines, k: int, allowed: np.ndarray | None) -> np.ndarray:
        """What each user has chosen most often, and among equals what everyone has."""
        popularity = self._scores["popularity"]
        weights = np.ones(len(timelines.item_nums)) if timelines.weights is None else timelines.weights
        counts = events_matrix(timelines, len(popularity), weights)
        scores = counts.data + weights.min(initial=1) * popularity[counts.indices] / (popularity.max() + 1.0)
        return SparseScores(counts.indptr, counts.indices, scores, len(popularity)).best(k, _NONE, allowed)


_NONE = np.empty(0, np.int32), np.empty(0, np.int32)


def linked_items(
    signal: LinearSignal, timelines: Timelines, k: int, barred: Pairs | None, allowed: np.ndarray | None = None
) -> np.ndarray:
    """[users, k]: the signal's own lists, which end in -1 where it knows too few items."""
    rows, nums = barred or _NONE
    parts = [np.empty((0, k), np.int32)]
    for start in range(0, len(timelines), USERS_AT_ONCE):
        users = np.arange(start, min(start + USERS_AT_ONCE, len(timelines)))
        own = slice(*rows.searchsorted([start, start + USERS_AT_ONCE]))
        parts.append(signal.scores(timelines.take(users)).best(k, (rows[own] - start, nums[own]), allowed))
    return np.concatenate(parts)


def _filled(lists: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Each list, continued by those of `others` that it lacks."""
    rows = np.arange(len(lists))[:, None] << 32
    both = np.hstack([lists, np.where(np.isin(rows + others, rows + lists), -1, others)])
    return np.take_along_axis(both, np.argsort(both < 0, axis=1, kind="stable")[:, : lists.shape[1]], axis=1)
