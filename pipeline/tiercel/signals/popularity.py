"""How often each item was chosen, overall and lately, counted from earlier events alone."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from tiercel.store.processed import PERIODS

RECENT_SHARE = 0.05
HALF_LIVES = (0.005, 0.02, 0.08)
# An estimate is worth this many events against a count.
PRIOR_EVENTS = 2.0


def shares(counts: np.ndarray) -> np.ndarray:
    """Each item's share of the events, and never zero."""
    return (counts + PRIOR_EVENTS) / (counts + PRIOR_EVENTS).sum()


class Counts:
    """From the columns of `popularity.parquet`. Age is the share of the events that came later, so it has no unit."""

    def __init__(self, cells: Mapping[str, np.ndarray], items: int, repeats_count: bool) -> None:
        self.cells, self._items, self._nums = cells, items, cells["item_num"]
        self._events, periods = cells["events"], cells["period"]
        self._choices = self._events if repeats_count else cells["first_events"]
        self._targets = cells.get("targets", self._events)
        by_period = np.bincount(periods, self._events, PERIODS)
        self._ages = (1 - np.cumsum(by_period) / max(by_period.sum(), 1))[periods]
        self.has_times = np.count_nonzero(by_period) > 1
        self.counts, self._overall = self._total(self._choices), self._total(self._targets)
        self.weighted = self._total(cells.get("weights" if repeats_count else "first_weights", self._choices))
        self._lately: dict[float, np.ndarray] = {}  # every trial of the terms asks again

    @classmethod
    def read(cls, path: Path, items: int, splits: int, repeats_count: bool) -> "Counts":
        """Of the first so many splits."""
        table = pq.read_table(path, filters=[("split", "<", splits)])
        cells = {name: table[name].to_numpy() for name in table.column_names if name != "split"}
        return cls(cells, items, repeats_count)

    def lately(self, half_life: float) -> np.ndarray:
        """Counts in which an event's weight halves with each `half_life` of age."""
        if half_life not in self._lately:
            self._lately[half_life] = self._total(self._choices * 0.5 ** (self._ages / half_life))
        return self._lately[half_life]

    def current_shares(self, shortest: float) -> np.ndarray:
        """Each item's share of the events by now, corrected by ever more recent counts.

        A count outweighs the estimate only where it is large. So a new hit shows at once, and a rare item's luck less.
        """
        estimate = shares(self.counts)
        for half_life in reversed(HALF_LIVES[HALF_LIVES.index(shortest) :]):
            recent = self.lately(half_life)
            estimate *= (recent + PRIOR_EVENTS) / (recent.sum() * estimate + PRIOR_EVENTS)
            estimate /= estimate.sum()
        return estimate

    def baselines(self) -> dict[str, np.ndarray]:
        """The scores of the lists that a model has to beat."""
        overall = self._overall
        if not self.has_times:
            return {"popularity": overall}
        tie_break = overall / (overall.max() + 1)
        return {
            "popularity": overall,
            "recent_popularity": self._total(self._targets * (self._ages < RECENT_SHARE)) + tie_break,
        }

    def fallbacks(self, half_life: float) -> dict[str, np.ndarray]:
        """The scores of the lists that can serve a user of whom nothing is known."""
        current = {"current_popularity": self.current_shares(half_life)} if self.has_times else {}
        return {"popularity": self._total(self.cells.get("weights", self._events)), **current}

    def _total(self, weights: np.ndarray) -> np.ndarray:
        return np.bincount(self._nums, weights, self._items)
