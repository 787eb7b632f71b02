"""Metrics of a ranker, kept as states that add up, so that neither batches nor ranks change the result."""

from collections.abc import Iterable
from typing import Any

import numpy as np

MAX_DISTINCT_SCORES = 1 << 21
CALIBRATION_BINS = 10
ROC_POINTS = 100
Z_95 = 1.959964
_EPSILON = 1e-7


class BinaryMetrics:
    """Counts of each class at each distinct score. Exact up to two million scores; past that, near ones merge."""

    def __init__(self) -> None:
        self._keys = np.empty(0, np.int32)
        self._counts = np.empty((2, 0))
        self._dropped_bits = 0
        self._pending: list[tuple[np.ndarray, np.ndarray]] = []
        self._pending_rows = 0
        self._loss = 0.0

    def add(self, labels: np.ndarray, scores: np.ndarray) -> None:
        """`scores` are probabilities, whose float32 bits sort as they do."""
        scores = np.ascontiguousarray(scores, np.float32)
        clipped = np.clip(scores.astype(np.float64), _EPSILON, 1 - _EPSILON)
        self._loss -= float(np.log(np.where(labels > 0, clipped, 1 - clipped)).sum())
        self._pending.append((scores.view(np.int32), np.stack([labels <= 0, labels > 0])))
        self._pending_rows += len(scores)
        if self._pending_rows > MAX_DISTINCT_SCORES:
            self._compact()

    def merge(self, other: "BinaryMetrics") -> None:
        """Take in the rows that another state has counted."""
        self._pending += [*other._pending, (other._keys, other._counts)]
        self._dropped_bits = max(self._dropped_bits, other._dropped_bits)
        self._loss += other._loss
        self._compact()

    def result(self, prior: float | None = None) -> dict[str, Any]:
        """`prior` is the training rows' rate, which the baseline predicts. AUC is None with only one class."""
        self._compact()
        negatives, positives = self._counts
        rows = int(self._counts.sum())
        if not rows:
            return {"rows": 0}
        rate = float(positives.sum() / rows)
        result = {
            "rows": rows,
            "auc": None,
            "log_loss": self._loss / rows,
            "positive_rate": rate,
            **self._calibration(),
        }
        if prior is not None:
            constant = float(np.clip(prior, _EPSILON, 1 - _EPSILON))
            result["baseline_log_loss"] = float(-rate * np.log(constant) - (1 - rate) * np.log(1 - constant))
        if 0 < rate < 1:
            result |= _area_under_curve(negatives, positives)
        return result

    def _compact(self) -> None:
        keys = np.concatenate([self._keys, *(keys for keys, _ in self._pending)])
        counts = np.concatenate([self._counts, *(counts for _, counts in self._pending)], axis=1)
        self._pending, self._pending_rows = [], 0
        while True:
            self._keys, slots = np.unique(keys >> self._dropped_bits << self._dropped_bits, return_inverse=True)
            if len(self._keys) <= MAX_DISTINCT_SCORES:
                break
            self._dropped_bits += 1
        self._counts = np.stack([np.bincount(slots, weights, len(self._keys)) for weights in counts])

    def _calibration(self) -> dict[str, Any]:
        """Predicted beside observed rates, in bins of about equal rows."""
        rows = self._counts.sum(axis=0)
        bins = ((np.cumsum(rows) - rows) * CALIBRATION_BINS // rows.sum()).astype(int)
        sizes, predicted, observed = (
            np.bincount(bins, weights) for weights in (rows, rows * self._keys.view(np.float32), self._counts[1])
        )
        return {
            "mean_prediction": float(predicted.sum() / rows.sum()),
            "calibration_error": float(np.abs(predicted - observed).sum() / rows.sum()),
            "calibration": [
                {"rows": int(size), "predicted": float(p / size), "observed": float(o / size)}
                for size, p, o in zip(sizes, predicted, observed, strict=True)
                if size
            ],
        }


class RegressionMetrics:
    """Sums of errors, and the labels' mean and spread."""

    def __init__(self) -> None:
        self._sums = np.zeros(3)  # rows, squared errors, absolute errors
        self.mean = self._spread = 0.0

    @property
    def deviation(self) -> float:
        """Of the labels, as is `mean`."""
        return float(self._spread / self._sums[0]) ** 0.5

    def add(self, labels: np.ndarray, scores: np.ndarray) -> None:
        """Count some rows. Both arrays are [rows]."""
        if len(labels):
            values = labels.astype(np.float64)
            errors = scores - values
            sums = np.array([len(values), errors @ errors, np.abs(errors).sum()])
            self._absorb(sums, float(values.mean()), values.var() * len(values))

    def merge(self, other: "RegressionMetrics") -> None:
        """Take in the rows that another state has counted."""
        if other._sums[0]:
            self._absorb(other._sums, other.mean, other._spread)

    def result(self, prior: float | None = None) -> dict[str, Any]:
        """`prior` is the training rows' mean, which the baseline predicts."""
        rows, squared, absolute = self._sums.tolist()
        if not rows:
            return {"rows": 0}
        result = {"rows": int(rows), "rmse": (squared / rows) ** 0.5, "mae": absolute / rows}
        if prior is not None:
            result["baseline_rmse"] = float(self._spread / rows + (self.mean - prior) ** 2) ** 0.5
        return result

    def _absorb(self, sums: np.ndarray, mean: float, spread: float) -> None:
        share, shift = sums[0] / (self._sums[0] + sums[0]), mean - self.mean
        self._spread += spread + shift**2 * self._sums[0] * share
        self.mean += float(shift * share)
        self._sums += sums


LabelMetrics = BinaryMetrics | RegressionMetrics


def metrics_for(label_kind: str) -> LabelMetrics:
    """An empty state for a `binary` or a `regression` label."""
    return BinaryMetrics() if label_kind == "binary" else RegressionMetrics()


def merged(states: Iterable[Any]) -> Any:
    """The first of some states of one class, with the others merged into it."""
    first, *others = states
    for other in others:
        first.merge(other)
    return first


def _area_under_curve(negatives: np.ndarray, positives: np.ndarray) -> dict[str, Any]:
    """AUC with DeLong's 95% interval, from counts at rising scores."""
    below = (np.cumsum(negatives) - negatives / 2) / negatives.sum()
    above = 1 - (np.cumsum(positives) - positives / 2) / positives.sum()
    auc = float(below @ positives / positives.sum())
    variance = sum(
        (placements - auc) ** 2 @ counts / counts.sum() / max(counts.sum() - 1, 1)
        for placements, counts in ((below, positives), (above, negatives))
    )
    margin = Z_95 * float(variance) ** 0.5
    curve = np.stack([np.r_[0, np.cumsum(counts[::-1])] / counts.sum() for counts in (negatives, positives)], axis=1)
    points = np.searchsorted(curve.sum(axis=1), np.linspace(0, 2, ROC_POINTS + 1)).clip(max=len(curve) - 1)
    return {
        "auc": auc,
        "auc_interval": [max(0.0, auc - margin), min(1.0, auc + margin)],
        "roc": curve[np.unique(points)].round(4).tolist(),
    }
