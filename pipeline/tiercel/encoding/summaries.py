"""Small summaries of a numeric column that can be merged piece by piece. Missing values are left out."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tiercel.encoding.numeric import all_present, is_present

_MAX_POINTS = 8192


def _present(values: np.ndarray) -> np.ndarray:
    return values if all_present(values) else values[is_present(values)]


@dataclass(frozen=True)
class Moments:
    """Squares are taken about the mean, so that large values with a small spread keep their variance."""

    count: int = 0
    mean: float = 0.0
    squares: float = 0.0

    @classmethod
    def of(cls, values: np.ndarray) -> "Moments":
        """The summary of one piece."""
        values = _present(values)
        if len(values) == 0:
            return cls()
        shifted = np.subtract(values, values[0], dtype=np.float64)  # a constant column comes out exactly constant
        offset = shifted.mean()
        shifted -= offset
        return cls(len(values), float(values[0] + offset), float(np.square(shifted, out=shifted).sum()))

    @classmethod
    def merge(cls, parts: Sequence["Moments"]) -> "Moments":
        """The summary of the pieces together."""
        parts = [part for part in parts if part.count]
        if not parts:
            return cls()
        count = sum(part.count for part in parts)
        mean = parts[0].mean + sum(part.count * (part.mean - parts[0].mean) for part in parts) / count
        return cls(count, mean, sum(part.squares + part.count * (part.mean - mean) ** 2 for part in parts))

    @property
    def deviation(self) -> float:
        """The sample standard deviation; 0 for fewer than two values."""
        return math.sqrt(self.squares / (self.count - 1)) if self.count > 1 else 0.0


@dataclass(frozen=True)
class Distribution:
    """Sorted values with their counts: exact up to 8,192 distinct values, thinned evenly by rank beyond that."""

    values: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray) -> "Distribution":
        """The summary of one piece."""
        return cls._thinned(*np.unique(_present(values), return_counts=True))

    @classmethod
    def merge(cls, parts: Sequence["Distribution"]) -> "Distribution":
        """The summary of the pieces together."""
        values, places = np.unique(np.concatenate([part.values for part in parts]), return_inverse=True)
        counts = np.bincount(places, np.concatenate([part.counts for part in parts]), len(values))
        return cls._thinned(values, counts.astype(np.int64))

    @classmethod
    def _thinned(cls, values: np.ndarray, counts: np.ndarray) -> "Distribution":
        if len(values) <= _MAX_POINTS:
            return cls(values, counts)
        ranks = np.cumsum(counts)
        kept = np.unique(np.searchsorted(ranks, np.linspace(1, ranks[-1], _MAX_POINTS)))
        return cls(values[kept], np.diff(ranks[kept], prepend=0))

    def quantiles(self, shares: Sequence[float] | np.ndarray) -> np.ndarray:
        """Interpolated as NumPy does it; zeros if there were no values."""
        if len(self.values) == 0:
            return np.zeros(len(shares))
        ranks = np.cumsum(self.counts)
        wanted = np.asarray(shares) * (ranks[-1] - 1)
        low, high = (self.values[np.searchsorted(ranks, f(wanted), side="right")] for f in (np.floor, np.ceil))
        return low + (high - low) * (wanted % 1)
