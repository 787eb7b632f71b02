"""Finding a moment among the entries of a key."""

import numpy as np
import pandas as pd


class KeyedTimes:
    """Entries in the order of their keys, and then of their times.

    Keys and times are replaced by their ranks, so that both fit one integer and one binary search finds both.
    """

    def __init__(self, keys: np.ndarray, times: np.ndarray) -> None:
        """`order` sorts the given entries. `ranks` and `moment_of` are in that order."""
        ranks, self.keys = pd.factorize(keys, sort=True)
        self.moments, moment_of = np.unique(times, return_inverse=True)
        self._width = len(self.moments) + 1
        places = ranks * self._width + moment_of
        self.order = np.arange(len(places)) if (places[1:] >= places[:-1]).all() else places.argsort()
        self._places = places[self.order]

    @property
    def ranks(self) -> np.ndarray:
        """[entries]: the place of each one's key in `keys`."""
        return self._places // self._width

    @property
    def moment_of(self) -> np.ndarray:
        """[entries]: the place of each one's time in `moments`."""
        return self._places % self._width

    def ranks_of(self, keys: np.ndarray) -> np.ndarray:
        """The place of each in `keys`, or -1."""
        if not len(self.keys):
            return np.full(len(keys), -1)
        places = self.keys.searchsorted(keys)
        return np.where(self.keys.take(places, mode="clip") == keys, places, -1)

    def first_from(self, ranks: np.ndarray, moments: np.ndarray, moment_of: np.ndarray | slice) -> np.ndarray:
        """For each row, where its key's entries from its moment on begin. A row's moment is `moments[moment_of]`."""
        return self._places.searchsorted(ranks * self._width + self.moments.searchsorted(moments)[moment_of])
