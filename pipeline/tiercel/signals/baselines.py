"""The simple lists that a model has to beat."""

from collections.abc import Mapping, Sequence

import numpy as np

from tiercel.search.exact import Pairs
from tiercel.search.popular import PopularSearch
from tiercel.signals.co_occurrence import CoOccurrence
from tiercel.signals.interface import Signal, Users
from tiercel.signals.item_to_item import ItemToItem
from tiercel.signals.sparse import SparseScores, events_matrix
from tiercel.store.timelines import Timelines

BASELINES = (ItemToItem.name,)  # the signals among them
BASKET_BASELINES = (ItemToItem.name, CoOccurrence.name)


class Baselines:
    """`popular` holds the scores [items] of lists that are the same for all. Its `popularity` fills up the others."""

    def __init__(self, popular: Mapping[str, np.ndarray], signals: Sequence[Signal], include_seen: bool) -> None:
        self._scores, self._signals, self._include_seen = popular, signals, include_seen
        self._popular = {name: PopularSearch(scores) for name, scores in popular.items()}

    def lists(self, timelines: Timelines, k: int, barred: Pairs, allowed: np.ndarray | None) -> dict[str, np.ndarray]:
        """Each baseline's item_nums [users, k]."""
        lists = {name: search.search(len(timelines), k, barred, allowed)[0] for name, search in self._popular.items()}
        personal = {signal.name: own_lists(signal, Users(timelines), k, barred, allowed) for signal in self._signals}
        if self._include_seen:
            personal["own_favourites"] = self._favourites(timelines, k, barred, allowed)
        return lists | {name: _filled(own, lists["popularity"]) for name, own in personal.items()}

    def _favourites(self, timelines: Timelines, k: int, barred: Pairs, allowed: np.ndarray | None) -> np.ndarray:
        """What each user has chosen most often, and among equals what everyone has."""
        popularity = self._scores["popularity"]
        weights = np.ones(len(timelines.item_nums)) if timelines.weights is None else timelines.weights
        counts = events_matrix(timelines, len(popularity), weights)
        scores = counts.data + weights.min(initial=1) * popularity[counts.indices] / (popularity.max() + 1.0)
        return SparseScores(counts.indptr, counts.indices, scores, len(popularity)).best(k, barred, allowed)


def own_lists(signal: Signal, users: Users, k: int, barred: Pairs, allowed: np.ndarray | None) -> np.ndarray:
    """[users, k]: one signal's lists, which end in -1 where it knows too few items."""
    parts = [signal.evidence(some).candidates(k, own, allowed) for _, some, own in users.in_parts(barred)]
    return np.concatenate([np.empty((0, k), np.int32), *parts])


def _filled(lists: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Each list, continued by those of `others` that it lacks."""
    rows = np.arange(len(lists))[:, None] << 32
    both = np.hstack([lists, np.where(np.isin(rows + others, rows + lists), -1, others)])
    return np.take_along_axis(both, np.argsort(both < 0, axis=1, kind="stable")[:, : lists.shape[1]], axis=1)
