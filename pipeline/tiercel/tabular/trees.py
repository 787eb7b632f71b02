"""Gradient-boosted oblivious trees. Each level of a tree asks one question, so a leaf's number is a few comparisons."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tiercel.tabular.losses import Loss

DEPTH = 6
BINS = 32
LEARNING_RATE = 0.06
LEAF_PENALTY = 20.0
FEATURE_SHARE = 0.25  # that each level chooses among
MOST_TREES = 300
PATIENCE = 50  # trees without a better validation loss
_ROWS_AT_ONCE = 1_024


@dataclass(frozen=True)
class Trees:
    """At each level, a row whose feature is above the threshold goes right."""

    features: np.ndarray  # [trees, depth]
    thresholds: np.ndarray  # [trees, depth]
    leaves: np.ndarray  # [trees, 2 ** depth]; the first level is the highest bit

    def __len__(self) -> int:
        return len(self.leaves)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """From [rows, features] to what the trees add to the constant output, [rows]."""
        outputs = np.empty(len(values))
        firsts = np.arange(len(self)) * self.leaves.shape[1]
        for start in range(0, len(values), _ROWS_AT_ONCE):
            by_feature = np.ascontiguousarray(values[start : start + _ROWS_AT_ONCE].T)
            reached = np.zeros((len(self), by_feature.shape[1]), np.uint8)
            for features, thresholds in zip(self.features.T, self.thresholds.T, strict=True):
                reached += reached + (by_feature[features] > thresholds[:, None])
            # Summed along a contiguous row, a row's result is the same in any batch.
            places = np.ascontiguousarray(reached.T) + firsts
            outputs[start : start + _ROWS_AT_ONCE] = self.leaves.take(places).sum(axis=1)
        return outputs


def boost(
    loss: Loss,
    values: np.ndarray,
    goals: np.ndarray,
    rng: np.random.Generator,
    most: int = MOST_TREES,
    valid: tuple[np.ndarray, np.ndarray] | None = None,
    beat: Callable[[], None] = lambda: None,
) -> Trees:
    """Fit `goals` [rows] from `values` [rows, features].

    With `valid`, a pair of the same, only the trees up to the least validation loss are kept.
    """
    edges = np.stack([_edges(column) for column in values.T])
    bins = np.stack([np.searchsorted(own, column) for own, column in zip(edges, values.T, strict=True)])
    bins = bins.astype(np.uint8)
    trees = Trees(np.zeros((most, DEPTH), np.int32), np.zeros((most, DEPTH), np.float32), np.zeros((most, 2**DEPTH)))
    outputs = np.full(len(goals), loss.constant)
    valid_outputs = np.full(len(valid[1]) if valid else 0, loss.constant)
    kept, least = 0, np.inf
    for number in range(most):
        slopes, curvatures = loss.derivatives(goals, outputs)
        reached = np.zeros(len(goals), np.int64)
        for level in range(DEPTH):
            candidates = rng.permutation(len(bins))[: max(2, round(FEATURE_SHARE * len(bins)))]
            feature, last_left = _best_split(bins, candidates, reached, 2**level, slopes, curvatures)
            trees.features[number, level], trees.thresholds[number, level] = feature, edges[feature, last_left]
            reached += reached + (bins[feature] > last_left)
        slope, curvature = (np.bincount(reached, weights, 2**DEPTH) for weights in (slopes, curvatures))
        trees.leaves[number] = -LEARNING_RATE * slope / (curvature + LEAF_PENALTY)
        outputs += trees.leaves[number][reached]
        beat()
        if valid is None:
            kept = number + 1
            continue
        valid_outputs += _some(trees, slice(number, number + 1))(valid[0])
        if (found := loss.total(valid[1], valid_outputs)) < least:
            kept, least = number + 1, found
        elif number + 1 - kept >= PATIENCE:
            break
    return _some(trees, slice(kept))


def _some(trees: Trees, chosen: slice) -> Trees:
    return Trees(trees.features[chosen], trees.thresholds[chosen], trees.leaves[chosen])


def _edges(column: np.ndarray) -> np.ndarray:
    """[BINS] rising thresholds near the quantiles, filled up with infinity.

    Each lies midway between two values, so a number that is encoded with other rounding at serving keeps its side.
    """
    distinct, counts = np.unique(column, return_counts=True)
    below = np.arange(len(distinct) - 1)
    if len(distinct) > BINS:
        below = np.searchsorted(np.cumsum(counts), np.arange(1, BINS) * len(column) / BINS)
        below = np.unique(below.clip(max=len(distinct) - 2))
    edges = np.full(BINS, np.inf, np.float32)
    edges[: len(below)] = distinct[below] / 2 + distinct[below + 1] / 2
    return edges


def _best_split(
    bins: np.ndarray,
    candidates: np.ndarray,
    reached: np.ndarray,
    nodes: int,
    slopes: np.ndarray,
    curvatures: np.ndarray,
) -> tuple[int, int]:
    """The feature, and the last bin on the left, that lower the loss most when they split all of a level's nodes."""
    firsts, sums = reached * BINS, np.empty((2, len(candidates), nodes * BINS))
    for position, feature in enumerate(candidates):
        cells = firsts + bins[feature]
        sums[0, position] = np.bincount(cells, slopes, nodes * BINS)
        sums[1, position] = np.bincount(cells, curvatures, nodes * BINS)
    left = sums.reshape(2, len(candidates), nodes, BINS).cumsum(axis=3)
    gains = sum(slope**2 / (curvature + LEAF_PENALTY) for slope, curvature in (left, left[..., -1:] - left))
    position, last_left = divmod(int(np.sum(gains, axis=1).argmax()), BINS)
    return int(candidates[position]), last_left
