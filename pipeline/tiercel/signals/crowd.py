"""Signals that are the same for every user."""

from functools import cached_property

import numpy as np

from tiercel.search.exact import Pairs
from tiercel.search.popular import PopularSearch
from tiercel.signals.interface import Evidence, Histories, Signal
from tiercel.signals.popularity import HALF_LIVES, Counts, shares


class CrowdSignal(Signal):
    """Its arrays are `features` [items, features], and `scores` [items], by which it picks candidates."""

    def evidence(self, histories: Histories) -> Evidence:
        return _CrowdEvidence(len(histories.timelines), self._search, self.arrays["features"])

    @cached_property
    def _search(self) -> PopularSearch:
        return PopularSearch(self.arrays["scores"])


class Popularity(CrowdSignal):
    """How often an item has been chosen."""

    name = "popularity"

    @classmethod
    def fit(cls, now: Counts) -> "Popularity":
        """Shares, not counts, so that the weights still fit when there are more events."""
        features = np.stack([np.log(shares(now.weighted) * len(now.counts)), now.counts == 0], axis=1)
        return cls({"features": features.astype(np.float32), "scores": now.weighted.astype(np.float32)})


class Trend(CrowdSignal):
    """How much more often an item is chosen now than overall, for several meanings of now."""

    name = "trend"

    @classmethod
    def fit(cls, now: Counts) -> "Trend":
        """Needs a log with times."""
        current = np.stack([now.current_shares(half_life) for half_life in HALF_LIVES], axis=1)
        features = np.log(current / shares(now.counts)[:, None])
        return cls({"features": features.astype(np.float32), "scores": current[:, 0].astype(np.float32)})


class _CrowdEvidence(Evidence):
    def __init__(self, users: int, search: PopularSearch, features: np.ndarray) -> None:
        self._users, self._search, self._features = users, search, features

    def candidates(self, count: int, barred: Pairs, allowed: np.ndarray | None) -> np.ndarray:
        return self._search.search(self._users, count, barred, allowed)[0]

    def features(self, item_nums: np.ndarray) -> np.ndarray:
        return self._features[item_nums]
