"""What is added to a model's scores, and how validation chooses it.

Training sees all periods mixed, so it cannot know what is rising now; and the best top ten leans on popularity
otherwise than the best likelihood does. Each term is part of the item vector, so that one dot product finds the
towers' candidates.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from tiercel.signals.popularity import HALF_LIVES, Counts, shares

CHOICES = {
    "trend": (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 5.0),
    "popularity": (-0.75, -0.5, -0.25, 0.0, 0.25, 0.5, 1.0, 2.0, 4.0),
    "half_life": HALF_LIVES,
    "untrained": (-6.0, -2.0, 0.0),
}
_QUERIES_AT_ONCE = 16


@dataclass(frozen=True)
class ItemTerms:
    """The weights of what is added to a model's scores."""

    trend: float = 0.0  # of the log of current over expected popularity
    popularity: float = 0.0  # of the log of overall popularity
    half_life: float = HALF_LIVES[0]  # the shortest that "recent" takes in, as a share of the events
    untrained: float = 0.0  # added to items that had no training row

    def item_scores(self, now: Counts, trained_counts: np.ndarray, expected: np.ndarray) -> np.ndarray:
        """[items]. The trend is measured against the counts that the model's own scores already stand for."""
        others = self.popularity * np.log1p(now.counts) + self.untrained * (trained_counts == 0)
        return (self.trend_scores(now, expected) + others).astype(np.float32)

    def trend_scores(self, now: Counts, expected: np.ndarray) -> np.ndarray:
        """[items]: the trend's part of `item_scores`."""
        return self.trend * np.log(now.current_shares(self.half_life) / shares(expected))


def expected_counts(trained_counts: np.ndarray, queries: np.ndarray, items: np.ndarray) -> np.ndarray:
    """An item's training count or, if it has none, the count that its scores for some training rows' `queries` imply.

    An untrained item scores as a typical one does, and not as one that nobody chose.
    """
    trained, chances = trained_counts > 0, np.zeros(len(items))
    for start in range(0, len(queries), _QUERIES_AT_ONCE):
        scores = queries[start : start + _QUERIES_AT_ONCE] @ items.T
        odds = np.exp(scores - scores.max(axis=1, keepdims=True), dtype=np.float64)
        chances += (odds / np.maximum(odds @ trained, 1e-12)[:, None]).sum(axis=0)
    return np.where(trained, trained_counts, chances / len(queries) * trained_counts.sum())


def starting_terms(has_times: bool) -> list[ItemTerms]:
    """A few that span the range. The first serves where there is no validation."""
    return [ItemTerms(trend=1.0), ItemTerms(), ItemTerms(trend=1.5, popularity=0.5)] if has_times else [ItemTerms()]


def best_terms(
    starts: Iterable[ItemTerms], free: Iterable[str], measure: Callable[[ItemTerms], np.ndarray]
) -> ItemTerms:
    """Climb from the best start, one term and one notch at a time. `measure` gives a figure for each user."""
    measure = cache(measure)
    best, names = max(starts, key=lambda terms: measure(terms).sum()), list(free)
    while True:
        neighbours = [
            replace(best, **{name: CHOICES[name][notch]})
            for name in names
            for notch in CHOICES[name].index(getattr(best, name)) + np.array([-1, 1])
            if 0 <= notch < len(CHOICES[name]) and (name != "half_life" or best.trend)
        ]
        better = [terms for terms in neighbours if _stands_out(measure(terms) - measure(best))]
        if not better:
            return best
        best = max(better, key=lambda terms: measure(terms).sum())


def _stands_out(gains: np.ndarray) -> bool:
    """A mean gain within two standard errors is taken for noise, since several neighbours are tried at once."""
    return len(gains) > 0 and bool(gains.mean() > 2 * gains.std() / np.sqrt(len(gains)))
