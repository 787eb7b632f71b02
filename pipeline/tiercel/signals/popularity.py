"""How often each item was chosen, overall and lately, counted from earlier events alone."""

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
    """Counts over the first `splits` splits. Age is the share of those events that came later, so it has no unit."""

    def __init__(self, path: Path, items: int, splits: int, repeats_count: bool) -> None:
        table = pq.read_table(path, filters=[("split", "<", splits)])
        self._items, self._nums = items, table["item_num"].to_numpy()
        self._events, periods = table["events"].to_numpy(), table["period"].to_numpy()
        self._choices = self._events if repeats_count else table["first_events"].to_numpy()
        by_period = np.bincount(periods, self._events, PERIODS)
        self._ages = (1 - np.cumsum(by_period) / max(by_period.sum(), 1))[periods]
        self.has_times = np.count_nonzero(by_period) > 1
        self.counts, self._overall = self._total(self._choices), self._total(self._events)
        self._lately: dict[float, np.ndarray] = {}  # every trial of the terms asks again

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
            "recent_popularity": self._total(self._events * (self._ages < RECENT_SHARE)) + tie_break,
        }

    def fallbacks(self, half_life: float) -> dict[str, np.ndarray]:
        """The scores of the lists that can serve a user of whom nothing is known."""
        current = {"current_popularity": self.current_shares(half_life)} if self.has_times else {}
        return {"popularity": self._overall, **current}

    def _total(self, weights: np.ndarray) -> np.ndarray:
        return np.bincount(self._nums, weights, self._items)
