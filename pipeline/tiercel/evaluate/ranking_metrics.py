"""Metrics of a ranker, kept as states that add up, so that neither batches nor ranks change the result."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from tiercel.evaluate.ranking_intervals import margin_of, verdict_of

MAX_DISTINCT_SCORES = 1 << 21
# Users are dealt into so many clusters, which bounds the state and leaves an interval's width within a few percent.
CLUSTERS = 1_024
CALIBRATION_BINS = 10
ROC_POINTS = 100
Z_95 = 1.959964
_EPSILON = 1e-7


class _ScoreCounts:
    """Counts of each class at each pair of a cluster and a score. Past two million pairs, near scores merge."""

    def __init__(self) -> None:
        self._parts: list[tuple[np.ndarray, np.ndarray]] = [(np.empty(0, np.int64), np.empty((2, 0)))]
        self._pending_rows = self._dropped_bits = 0

    def add(
        self, labels: np.ndarray, scores: np.ndarray, weights: np.ndarray | None, clusters: np.ndarray | int = 0
    ) -> None:
        keys = np.asarray(clusters, np.int64) << 32 | scores.view(np.int32).astype(np.int64)
        classes = np.stack([labels <= 0, labels > 0])
        self._parts.append((keys, classes if weights is None else classes * weights))
        self._pending_rows += len(keys)
        if self._pending_rows > MAX_DISTINCT_SCORES:
            self.counted()

    def merge(self, other: "_ScoreCounts") -> None:
        self._parts += other._parts
        self._dropped_bits = max(self._dropped_bits, other._dropped_bits)
        self.counted()

    def counted(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rising clusters [pairs], their rising scores [pairs], and the counts [2, pairs]."""
        keys, counts = (np.concatenate(side, axis=-1) for side in zip(*self._parts, strict=True))
        while len(self._parts) > 1:
            keys, slots = np.unique(keys >> self._dropped_bits << self._dropped_bits, return_inverse=True)
            counts = np.stack([np.bincount(slots, weights, len(keys)) for weights in counts])
            if len(keys) <= MAX_DISTINCT_SCORES:
                self._parts, self._pending_rows = [(keys, counts)], 0
            else:
                self._dropped_bits += 2
        return keys >> 32, keys.astype(np.int32).view(np.float32), counts


class BinaryMetrics:
    """AUC, log loss and calibration."""

    def __init__(self) -> None:
        self._counts, self._by_cluster = _ScoreCounts(), _ScoreCounts()
        self._loss, self._rows = 0.0, 0

    def add(
        self, labels: np.ndarray, scores: np.ndarray, cases: np.ndarray | None = None, weights: np.ndarray | None = None
    ) -> None:
        """All are [rows]. `scores` are probabilities, whose float32 bits sort as they do.

        `cases` numbers each row's user or, where there are none, the row itself. Without it there is no interval.
        A row counts as often as its weight says, and not at all for 0.
        """
        labels, scores, cases, weights = counted_rows(labels, scores, cases, weights=weights)
        scores = np.ascontiguousarray(scores, np.float32)
        self._loss += float((log_losses(labels, scores) * (1 if weights is None else weights)).sum())
        self._rows += len(labels)
        self._counts.add(labels, scores, weights)
        if cases is not None:
            self._by_cluster.add(labels, scores, weights, cases % CLUSTERS)

    def merge(self, other: "BinaryMetrics") -> None:
        """Take in the rows that another state has counted."""
        self._counts.merge(other._counts)
        self._by_cluster.merge(other._by_cluster)
        self._loss, self._rows = self._loss + other._loss, self._rows + other._rows

    def influences(self) -> tuple[np.ndarray, np.ndarray]:
        """What `margin_of` takes for the AUC, from DeLong's placements. There must be rows of both classes."""
        clusters, scores, counts = self._by_cluster.counted()
        slots, totals = np.unique(scores, return_inverse=True)[1], counts.sum(axis=1, keepdims=True)
        negatives, positives = (np.bincount(slots, shares) for shares in counts / totals)
        placements = np.stack([1 - positives.cumsum() + positives / 2, negatives.cumsum() - negatives / 2])
        gaps = (placements - placements[1] @ positives)[:, slots] * counts / totals
        # A cluster's size is its share of either class, as the rarer class counts for as much as the other.
        return np.bincount(clusters, gaps.sum(axis=0), CLUSTERS), np.bincount(
            clusters, (counts / totals).sum(axis=0), CLUSTERS
        )

    def result(self, prior: float | None = None) -> dict[str, Any]:
        """`prior` is the training rows' rate, which the baseline predicts. AUC is None with only one class."""
        _, scores, counts = self._counts.counted()
        negatives, positives = counts
        if not self._rows:
            return {"rows": 0}
        rate = float(positives.sum() / counts.sum())
        result: dict[str, Any] = {
            "rows": self._rows,
            "auc": None,
            "log_loss": float(self._loss / counts.sum()),
            "positive_rate": rate,
            **_calibration(scores, counts * (self._rows / counts.sum())),
        }
        if prior is not None:
            constant = float(np.clip(prior, _EPSILON, 1 - _EPSILON))
            result["baseline_log_loss"] = float(-rate * np.log(constant) - (1 - rate) * np.log(1 - constant))
        if positives.any() and negatives.any():
            result |= _area_under_curve(negatives, positives)
            if len(self._by_cluster.counted()[0]):
                auc, margin = result["auc"], margin_of(*self.influences())
                result["auc_interval"] = [max(0.0, auc - margin), min(1.0, auc + margin)]
        return result


class RegressionMetrics:
    """Sums of errors, and the labels' mean and spread."""

    def __init__(self) -> None:
        self._sums = np.zeros(3)  # weights, squared errors, absolute errors
        self._rows = 0
        self._by_cluster = np.zeros((2, CLUSTERS))  # weights, squared errors
        self.mean = self._spread = 0.0

    @property
    def deviation(self) -> float:
        """Of the labels, as is `mean`."""
        return float(self._spread / self._sums[0]) ** 0.5 if self._rows else 0.0

    def add(
        self, labels: np.ndarray, scores: np.ndarray, cases: np.ndarray | None = None, weights: np.ndarray | None = None
    ) -> None:
        """As for a binary label."""
        labels, scores, cases, weights = counted_rows(labels, scores, cases, weights=weights)
        if len(labels):
            values = labels.astype(np.float64)
            errors, mean = scores - values, np.average(values, weights=weights)
            weights = np.ones(len(values)) if weights is None else weights
            sums = np.array([weights.sum(), errors @ (weights * errors), (weights * np.abs(errors)).sum()])
            self._absorb(len(values), sums, float(mean), (weights * (values - mean) ** 2).sum())
            if cases is not None:
                clusters = (cases % CLUSTERS).astype(np.int64)
                self._by_cluster += [np.bincount(clusters, own, CLUSTERS) for own in (weights, weights * errors**2)]

    def influences(self) -> tuple[np.ndarray, np.ndarray]:
        """What `margin_of` takes for the mean squared error."""
        rows, squares = self._by_cluster
        return (squares - rows * squares.sum() / rows.sum()) / rows.sum(), rows

    def merge(self, other: "RegressionMetrics") -> None:
        """Take in the rows that another state has counted."""
        if other._sums[0]:
            self._absorb(other._rows, other._sums, other.mean, other._spread)
            self._by_cluster += other._by_cluster

    def result(self, prior: float | None = None) -> dict[str, Any]:
        """`prior` is the training rows' mean, which the baseline predicts."""
        rows, squared, absolute = self._sums.tolist()
        if not rows:
            return {"rows": 0}
        result = {"rows": self._rows, "rmse": (squared / rows) ** 0.5, "mae": absolute / rows}
        if prior is not None:
            result["baseline_rmse"] = float(self._spread / rows + (self.mean - prior) ** 2) ** 0.5
        return result

    def _absorb(self, rows: int, sums: np.ndarray, mean: float, spread: float) -> None:
        share, shift = sums[0] / (self._sums[0] + sums[0]), mean - self.mean
        self._spread += spread + shift**2 * self._sums[0] * share
        self.mean += float(shift * share)
        self._sums += sums
        self._rows += rows


LabelMetrics = BinaryMetrics | RegressionMetrics


def counted_rows(*columns: Any, weights: np.ndarray | None) -> tuple[Any, ...]:
    """The columns, of which any may be None, and then the weights, without the rows whose weight is 0."""
    if weights is None:
        return *columns, None
    kept = weights > 0
    return *(None if own is None else own[kept] for own in columns), weights[kept].astype(np.float64)


def metrics_for(label_kind: str) -> LabelMetrics:
    """An empty state for a `binary` or a `regression` label."""
    return BinaryMetrics() if label_kind == "binary" else RegressionMetrics()


def merged(states: Iterable[Any]) -> Any:
    """The first of some states of one class, with the others merged into it."""
    first, *others = states
    for other in others:
        first.merge(other)
    return first


def lead_of(own: LabelMetrics, rival: LabelMetrics) -> dict[str, Any]:
    """How much higher the AUC is than the rival's on the same rows, or lower the RMSE. Empty where there is neither."""
    first, second = own.result(), rival.result()
    if first.get("auc") is not None:
        lead, scale, largest = first["auc"] - second["auc"], 1.0, 1.0
    elif "rmse" in first:
        # The difference of two roots is that of their squares, over their sum.
        largest = first["rmse"] + second["rmse"]
        lead, scale = second["rmse"] - first["rmse"], largest or 1.0
    else:
        return {}
    (influences, sizes), (others, _) = own.influences(), rival.influences()
    margin = min(margin_of(influences - others, sizes) / scale, largest)
    return {"lead": lead, "lead_interval": [lead - margin, lead + margin], "verdict": verdict_of(lead, margin)}


def log_losses(labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Each row's log loss. Both are [rows]."""
    clipped = np.clip(scores.astype(np.float64), _EPSILON, 1 - _EPSILON)
    return -np.log(np.where(labels > 0, clipped, 1 - clipped))


def _calibration(scores: np.ndarray, counts: np.ndarray) -> dict[str, Any]:
    """Predicted beside observed rates, in bins of about equal rows."""
    rows = counts.sum(axis=0)
    bins = ((np.cumsum(rows) - rows) * CALIBRATION_BINS // rows.sum()).astype(int).clip(0, CALIBRATION_BINS - 1)
    sizes, predicted, observed = (np.bincount(bins, weights) for weights in (rows, rows * scores, counts[1]))
    return {
        "mean_prediction": float(predicted.sum() / rows.sum()),
        "calibration_error": float(np.abs(predicted - observed).sum() / rows.sum()),
        "calibration": [
            {"rows": round(size), "predicted": float(p / size), "observed": float(o / size)}
            for size, p, o in zip(sizes, predicted, observed, strict=True)
            if size
        ],
    }


def _area_under_curve(negatives: np.ndarray, positives: np.ndarray) -> dict[str, Any]:
    """AUC and its curve, from counts at rising scores."""
    below = (np.cumsum(negatives) - negatives / 2) / negatives.sum()
    curve = np.stack([np.r_[0, np.cumsum(counts[::-1])] / counts.sum() for counts in (negatives, positives)], axis=1)
    points = np.searchsorted(curve.sum(axis=1), np.linspace(0, 2, ROC_POINTS + 1)).clip(max=len(curve) - 1)
    return {"auc": float(below @ positives / positives.sum()), "roc": curve[np.unique(points)].round(4).tolist()}
