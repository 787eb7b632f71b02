"""Boosted trees as plain arrays, evaluated by bit masks as in QuickScorer (Lucchese and others, 2015)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

_ROWS_AT_ONCE = 256  # Their masks stay in the cache.


@dataclass(frozen=True)
class Trees:
    """A tree's leaves are numbered from the left, and each has a bit.

    A split whose feature is above its threshold rules out the leaves that its mask lacks. A row ends in the first leaf
    that no split rules out. A split that a tree does not use has a threshold of infinity.
    """

    features: np.ndarray  # [trees, splits]
    thresholds: np.ndarray  # [trees, splits]
    masks: np.ndarray  # [trees, splits], unsigned
    leaves: np.ndarray  # [trees, leaves]

    def __len__(self) -> int:
        return len(self.leaves)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """From [rows, features] to what the trees add to the constant output, [rows]."""
        outputs = np.empty(len(values))
        firsts = np.arange(len(self)) * self.leaves.shape[1]
        bins = [edges.searchsorted(values[:, feature]) for feature, edges, _ in self._masks_by_bin]
        for start in range(0, len(values), _ROWS_AT_ONCE):
            some = slice(start, start + _ROWS_AT_ONCE)
            possible = ~np.zeros((len(outputs[some]), len(self)), self.masks.dtype)
            for own, (_, _, masks) in zip(bins, self._masks_by_bin, strict=True):
                possible &= masks[own[some]]
            # The place of the lowest bit is its exponent as a float32.
            reached = ((possible & -possible).astype(np.float32).view(np.int32) >> 23) - 127
            # Summed along a contiguous row, a row's result is the same in any batch.
            outputs[some] = self.leaves.take(reached + firsts).sum(axis=1)
        return outputs

    @cached_property
    def _masks_by_bin(self) -> list[tuple[int, np.ndarray, np.ndarray]]:
        """Each used feature, its rising thresholds, and [thresholds + 1, trees]: the leaves left above so many."""
        found, is_used = [], np.isfinite(self.thresholds)
        for feature in np.unique(self.features[is_used]):
            trees, splits = np.nonzero(is_used & (self.features == feature))
            edges, places = np.unique(self.thresholds[trees, splits], return_inverse=True)
            masks = ~np.zeros((len(edges) + 1, len(self)), self.masks.dtype)
            np.bitwise_and.at(masks, (places + 1, trees), self.masks[trees, splits])
            found.append((feature, edges, np.bitwise_and.accumulate(masks)))
        return found
