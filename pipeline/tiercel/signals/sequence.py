"""The sequence encoder's scores, as a signal. The network itself runs elsewhere."""

import numpy as np

from tiercel.search.exact import ExactSearch, Pairs, products_of
from tiercel.signals.interface import Evidence, Histories, Signal


class SequenceSignal(Signal):
    """Its array is `item_vectors` [items, dim]. Without a `search` over them, it only scores others' candidates."""

    name = "sequence"
    search: ExactSearch | None = None

    def evidence(self, histories: Histories) -> Evidence:
        assert histories.encoded is not None
        return _SequenceEvidence(histories.encoded, self.arrays["item_vectors"], self.search)


class _SequenceEvidence(Evidence):
    def __init__(self, users: np.ndarray, items: np.ndarray, search: ExactSearch | None) -> None:
        self._users, self._items, self._search = users, items, search

    def candidates(self, count: int, barred: Pairs, allowed: np.ndarray | None) -> np.ndarray:
        if self._search is None:
            return np.empty((len(self._users), 0), np.int32)
        found = self._search.search(self._users, count, barred, allowed)[0]
        return np.where(self._users.any(axis=1, keepdims=True), found, -1)

    def features(self, item_nums: np.ndarray) -> np.ndarray:
        return products_of(self._users, self._items, item_nums)[:, :, None]
