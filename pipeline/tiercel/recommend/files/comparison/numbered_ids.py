"""One numbering of users or items for two bundles, each of which has its own."""

import numpy as np
import pyarrow as pa

from tiercel.bundle.entities import Entities
from tiercel.recommend.files.judged_events import Numbering


class SharedNumbering(Numbering):
    """The old bundle's ids, then those that only the new one has, then those that only the events have."""

    def __init__(self, old: Entities, new: Entities) -> None:
        super().__init__(old)
        # For each bundle, the shared num of each of its own.
        self.shared = np.arange(len(old)), self.nums_of(new.ids.cast(pa.string()))
        self._in_bundles = len(old) + len(self.new)

    def own(self, side: int, shared_nums: np.ndarray) -> np.ndarray:
        """The nums in the old bundle (side 0) or the new one, or -1 where it does not know the id."""
        own = np.full(self._in_bundles + 1, -1)
        own[self.shared[side]] = np.arange(len(self.shared[side]))
        return own[np.minimum(shared_nums, self._in_bundles)]
