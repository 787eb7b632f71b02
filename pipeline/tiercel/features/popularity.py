"""How often each item was chosen, overall and lately."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from tiercel.store.event_log import EventLog

# An event's age is the share of the positive events that came later, so it has no unit. It is rounded to a period.
PERIODS = 400
RECENT_SHARE = 0.05
HALF_LIVES = (0.005, 0.02, 0.08)
# An estimate is worth this many events against a count.
PRIOR_EVENTS = 2.0


def shares(counts: np.ndarray) -> np.ndarray:
    """Each item's share of the events, and never zero."""
    return (counts + PRIOR_EVENTS) / (counts + PRIOR_EVENTS).sum()


@dataclass(frozen=True)
class Counts:
    """Every array is [items]. A choice is a positive event or, unless repeats count, a user's first on an item."""

    has_times: bool  # whether some positive events are later than others
    events: np.ndarray  # of any type
    weights: np.ndarray  # of all positive events
    targets: np.ndarray
    recent_targets: np.ndarray
    choices: np.ndarray
    weighted_choices: np.ndarray
    lately: np.ndarray  # [HALF_LIVES, items]: choices, whose weight halves with each half-life of age

    @classmethod
    def of(cls, read_logs: Callable[[], Iterable[EventLog]], items: int, repeats_count: bool) -> "Counts":
        """`read_logs` gives all users, a part at a time. It is called twice."""
        ends, ages = _periods(log.times[log.positive] for log in read_logs() if log.times is not None)
        totals = np.zeros((6 + len(HALF_LIVES), items))
        for log in read_logs():
            age = np.zeros(len(log.item_nums)) if log.times is None else ages[ends.searchsorted(log.times)]
            weights = log.positive * (1.0 if log.weights is None else log.weights)
            targets = log.positive if log.targets is None else log.targets
            choices, weighted = (log.positive, weights) if repeats_count else _first_choices(log, weights)
            amounts = [None, weights, targets, targets & (age < RECENT_SHARE), choices, weighted]
            amounts += [choices * 0.5 ** (age / half_life) for half_life in HALF_LIVES]
            for total, own in zip(totals, amounts, strict=True):
                total += np.bincount(log.item_nums, own, items)
        events, weights, targets, recent_targets, choices, weighted = totals[:6]
        return cls(bool(ages.any()), events, weights, targets, recent_targets, choices, weighted, totals[6:])

    def current_shares(self, shortest: float) -> np.ndarray:
        """Each item's share of the choices by now, corrected by ever more recent counts, down to a half-life.

        A count outweighs the estimate only where it is large. So a new hit shows at once, and a rare item's luck less.
        """
        estimate = shares(self.choices)
        for recent in self.lately[HALF_LIVES.index(shortest) :][::-1]:
            estimate *= (recent + PRIOR_EVENTS) / (recent.sum() * estimate + PRIOR_EVENTS)
            estimate /= estimate.sum()
        return estimate

    def baselines(self) -> dict[str, np.ndarray]:
        """The scores of the lists that a model has to beat."""
        recent = {"recent_popularity": self.recent_targets + self.targets / (self.targets.max() + 1)}
        return {"popularity": self.targets, **(recent if self.has_times else {})}

    def fallback(self, name: str, half_life: float) -> np.ndarray:
        """The scores of one of FALLBACKS, the lists that can serve a user of whom nothing is known."""
        return self.current_shares(half_life) if name == "current_popularity" else self.weights


FALLBACKS = ("popularity", "current_popularity")


def _periods(times: Iterable[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The last time of each period but the final one, and every period's age. Each has an equal share of the events."""
    ordered = np.concatenate([np.empty(0, np.int64), *times])
    if not len(ordered):
        return ordered, np.zeros(1)
    ordered.sort()
    ends = ordered[-(-np.arange(1, PERIODS) * len(ordered) // PERIODS) - 1]
    return ends, np.append(1 - ordered.searchsorted(ends, "right") / len(ordered), 0)


def _first_choices(log: EventLog, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which positive events have no strictly earlier one on their item, and for those the pair's largest weight.

    Without weights, an earlier event that was not positive counts too, as the item was then no longer new.
    """
    events = np.arange(len(weights)) if log.weights is None else np.flatnonzero(log.positive)
    pairs = log.pairs[events]
    order = pairs.argsort(kind="stable")
    events, opens_pair = events[order], np.diff(pairs[order], prepend=-1) != 0
    firsts, pair = np.flatnonzero(opens_pair), opens_pair.cumsum() - 1
    are_first, largest = np.zeros(len(weights), bool), np.zeros(len(weights))
    are_first[events] = (events[firsts][pair] >= log.tie_starts[events]) & log.positive[events]
    largest[events] = np.maximum.reduceat(weights[events], firsts)[pair]
    return are_first, are_first * largest
