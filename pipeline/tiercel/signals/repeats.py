"""How likely a user is to choose again what they have chosen before."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from tiercel.search.exact import Pairs
from tiercel.signals.interface import Evidence, Options, Shape, Signal, Source, Users
from tiercel.signals.sparse import SparseScores
from tiercel.store.timelines import Timelines

# A count is taken once for each half-life: in baskets, and in the log's usual gaps between a user's baskets.
HALF_LIVES = (1.0, 3.0, 10.0)
# An item's repeat rate starts from the log's, which is worth this many chances.
_PRIOR_CHANCES = 20.0


class Repeats(Signal):
    """A basket is a user's events at one time. Without times, each event is a basket."""

    name = "repeats"
    reason: ClassVar[str] = "bought before"

    @classmethod
    def applies(cls, shape: Shape) -> bool:
        return shape.section.include_seen and not shape.of_baskets

    @classmethod
    def fit(cls, source: Source, options: Options) -> "Repeats":
        """An item's repeat rate is the share of later baskets in which those who have chosen it choose it again."""
        timelines, items = source.timelines(), source.items
        baskets = Baskets.of(timelines)
        pairs = _Pairs(timelines, baskets)
        repeats = np.bincount(pairs.item_nums, pairs.total(1) - 1, items)
        chances = np.bincount(pairs.item_nums, baskets.later[pairs.first], items)
        overall = (repeats.sum() + 1) / (chances.sum() + 2)
        rates = (repeats + _PRIOR_CHANCES * overall) / (chances + _PRIOR_CHANCES)
        return cls({"rates": np.log(rates / overall).astype(np.float32), "gap": np.array([timelines.usual_gap])})

    def advance(self, source: Source) -> "Repeats":
        """Counting is quick, so it is done afresh."""
        return self.fit(source, {})

    def evidence(self, users: Users) -> Evidence:
        timelines, rates = users.timelines, self.arrays["rates"]
        baskets = Baskets.of(timelines)
        pairs = _Pairs(timelines, baskets)
        waited = baskets.waited / self.arrays["gap"][0]
        counts, all_baskets = pairs.total(1), baskets.counts[pairs.users]
        shares = []
        for ages in (baskets.later, waited):
            for half_life in HALF_LIVES:
                weights = 0.5 ** (ages / half_life)
                of_user = np.bincount(timelines.rows, weights * baskets.opens, len(timelines))
                shares.append(pairs.total(weights) / (of_user[pairs.users] + 1))
        # The wait since the last time, over the user's usual wait for this item.
        overdue = np.log1p(waited[pairs.last] / ((waited[pairs.first] - waited[pairs.last] + 1) / counts))
        columns = [np.ones(len(counts)), np.log(counts), counts == 1, np.log(all_baskets), *np.sqrt(shares)]
        columns += [np.log1p(baskets.later[pairs.last]), np.log(counts / (baskets.later[pairs.first] + 2))]
        columns += [overdue, overdue * (counts > 1), rates[pairs.item_nums]]
        if timelines.weights is not None:
            columns.append(np.log(pairs.mean(timelines.weights)))
        columns += [baskets.later[pairs.last] == age for age in range(3)]
        scores = SparseScores(pairs.bounds, pairs.item_nums, shares[len(HALF_LIVES) - 1], len(rates))
        return _RepeatEvidence(scores, np.stack(columns, axis=1).astype(np.float32))


@dataclass(frozen=True)
class Baskets:
    """Where each event stands among its user's baskets."""

    opens: np.ndarray  # [events]: whether it is its basket's first
    later: np.ndarray  # [events]: how many of the user's baskets come after it
    waited: np.ndarray  # [events]: the time from it to the user's last
    counts: np.ndarray  # [users]

    @classmethod
    def of(cls, timelines: Timelines) -> "Baskets":
        """Of every user's events."""
        rows, times = timelines.rows, timelines.times
        opens, lasts = np.ones(len(rows), bool), timelines.bounds[1:][rows] - 1
        if times is not None:
            opens[1:] = (rows[1:] != rows[:-1]) | (times[1:] != times[:-1])
        numbers = opens.cumsum()
        waited = np.zeros(len(rows)) if times is None else times[lasts].astype(np.float64) - times
        return cls(opens, numbers[lasts] - numbers, waited, np.bincount(rows, opens, len(timelines)))


class _Pairs:
    """The distinct pairs of a user and an item. `first` and `last` are events."""

    def __init__(self, timelines: Timelines, baskets: Baskets) -> None:
        keys = timelines.pairs
        order = keys.argsort(kind="stable")
        starts = np.diff(keys[order], prepend=-1) != 0
        once_a_basket = starts | (np.diff(baskets.later[order], prepend=-1) != 0)
        self._events, self._pair_of = order[once_a_basket], (starts.cumsum() - 1)[once_a_basket]
        self._order, self._starts = order, np.flatnonzero(starts)
        self.first, self.last = order[starts], order[np.roll(starts, -1)]
        self.users, self.item_nums = timelines.rows[self.first], timelines.item_nums[self.first]
        self.bounds = self.users.searchsorted(np.arange(len(timelines) + 1))

    def mean(self, values: np.ndarray) -> np.ndarray:
        """[pairs]: the mean of `values` [events]."""
        sums = np.append(0, values[self._order].cumsum(dtype=np.float64))
        bounds = np.append(self._starts, len(values))
        return np.maximum(np.diff(sums[bounds]) / np.diff(bounds), 1e-6)

    def total(self, weights: np.ndarray | int) -> np.ndarray:
        """[pairs]: the sum of the events' weights, where an item counts once in a basket."""
        own = weights[self._events] if isinstance(weights, np.ndarray) else np.full(len(self._events), weights)
        return np.bincount(self._pair_of, own, len(self.first))


class _RepeatEvidence(Evidence):
    """An item that the user has not chosen has zeros."""

    def __init__(self, scores: SparseScores, features: np.ndarray) -> None:
        self._scores, self._features = scores, np.pad(features, [(0, 1), (0, 0)])

    def candidates(self, count: int, barred: Pairs, allowed: np.ndarray | None) -> np.ndarray:
        return self._scores.best(count, barred, allowed)

    def features(self, item_nums: np.ndarray) -> np.ndarray:
        return self._features[self._scores.entries_of(item_nums)]
