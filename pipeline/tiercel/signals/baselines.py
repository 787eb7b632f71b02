"""The simple lists that a model has to beat."""

from collections.abc import Mapping, Sequence

import numpy as np

from tiercel.features.seen import NO_PAIRS
from tiercel.search.exact import Pairs
from tiercel.search.limits import Limits, as_table, best_of
from tiercel.search.popular import PopularSearch
from tiercel.signals.co_occurrence import CoOccurrence
from tiercel.signals.interface import Signal, Users
from tiercel.signals.item_to_item import ItemToItem
from tiercel.signals.repeats import Baskets
from tiercel.signals.sparse import SparseScores, events_matrix
from tiercel.store.timelines import Timelines
from tiercel.threads import in_threads

BASELINES = (ItemToItem.name,)  # the signals among them
BASKET_BASELINES = (ItemToItem.name, CoOccurrence.name)
HALF_LIFE = 5  # of a recent favourite, in the user's baskets


class Baselines:
    """`popular` holds the scores [items] of lists that are the same for all. Its `popularity` fills up the others."""

    def __init__(self, popular: Mapping[str, np.ndarray], signals: Sequence[Signal], include_seen: bool) -> None:
        self._scores, self._signals, self._include_seen = popular, signals, include_seen
        self._popular = {name: PopularSearch(scores) for name, scores in popular.items()}

    def lists(self, timelines: Timelines, k: int, limits: Limits) -> dict[str, np.ndarray]:
        """Each baseline's item_nums [users, k]."""
        barred, allowed, favourites = limits.barred, limits.allowed, self._favourites(timelines)
        if (listed := limits.listed()) is not None:
            return self._ordered(as_table(listed), timelines, favourites, k)
        lists = {name: search.search(len(timelines), k, barred, allowed)[0] for name, search in self._popular.items()}
        personal = {signal.name: own_lists(signal, Users(timelines), k, barred, allowed) for signal in self._signals}
        personal |= {name: scores.best(k, barred, allowed) for name, scores in favourites.items()}
        return lists | {name: _filled(own, lists["popularity"]) for name, own in personal.items()}

    def _ordered(
        self, item_nums: np.ndarray, timelines: Timelines, favourites: Mapping[str, SparseScores], k: int
    ) -> dict[str, np.ndarray]:
        """Each baseline's order of given `item_nums` [users, any]."""
        scores = {name: own[item_nums] for name, own in self._scores.items()}
        for signal in self._signals:
            parts = Users(timelines).in_parts(NO_PAIRS)
            own = [signal.evidence(some).features(item_nums[rows])[:, :, 0] for rows, some, _ in parts]
            scores[signal.name] = np.concatenate(own)
        scores |= {name: own.scores_of(item_nums) for name, own in favourites.items()}
        return {name: best_of(item_nums, own, k)[0] for name, own in scores.items()}

    def _favourites(self, timelines: Timelines) -> dict[str, SparseScores]:
        """What each user has chosen most often, of late or ever, and among equals what everyone has."""
        if not self._include_seen:
            return {}
        popularity, favourites = self._scores["popularity"], {}
        weights = np.ones(len(timelines.item_nums)) if timelines.weights is None else timelines.weights
        fading = {"own_favourites": 1, "recent_favourites": 0.5 ** (Baskets.of(timelines).later / HALF_LIFE)}
        for name, shares in fading.items():
            counts = events_matrix(timelines, len(popularity), weights * shares)
            scores = counts.data.astype(float) * (1 + 1e-6 * popularity[counts.indices] / (popularity.max() + 1.0))
            favourites[name] = SparseScores(counts.indptr, counts.indices, scores, len(popularity))
        return favourites


def own_lists(signal: Signal, users: Users, k: int, barred: Pairs, allowed: np.ndarray | None) -> np.ndarray:
    """[users, k]: one signal's lists, which end in -1 where it knows too few items."""
    parts = in_threads(lambda own: signal.evidence(own[1]).candidates(k, own[2], allowed), list(users.in_parts(barred)))
    return np.concatenate([np.empty((0, k), np.int32), *parts])


def _filled(lists: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Each list, continued by those of `others` that it lacks."""
    rows = np.arange(len(lists))[:, None] << 32
    both = np.hstack([lists, np.where(np.isin(rows + others, rows + lists), -1, others)])
    return np.take_along_axis(both, np.argsort(both < 0, axis=1, kind="stable")[:, : lists.shape[1]], axis=1)
