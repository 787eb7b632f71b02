"""The base of signals that are the same for every user."""

from functools import cached_property

import numpy as np

from tiercel.search.exact import Pairs
from tiercel.search.popular import PopularSearch
from tiercel.signals.interface import Evidence, Signal, Source, Users


class CrowdSignal(Signal):
    """Its arrays are `features` [items, features], and `scores` [items], by which it picks candidates."""

    def advance(self, source: Source) -> Signal:
        """Counting is quick, so it is done afresh."""
        return self.fit(source, {})

    def evidence(self, users: Users) -> Evidence:
        return _CrowdEvidence(len(users), self._search, self.arrays["features"])

    @cached_property
    def _search(self) -> PopularSearch:
        return PopularSearch(self.arrays["scores"])


class _CrowdEvidence(Evidence):
    def __init__(self, users: int, search: PopularSearch, features: np.ndarray) -> None:
        self._users, self._search, self._features = users, search, features

    def candidates(self, count: int, barred: Pairs, allowed: np.ndarray | None) -> np.ndarray:
        return self._search.search(self._users, count, barred, allowed)[0]

    def features(self, item_nums: np.ndarray) -> np.ndarray:
        return self._features[item_nums]
