"""A ranker's lead over a baseline on the same rows, with a paired interval. States add up, as the metrics' do."""

from typing import Any

import numpy as np

from tiercel.evaluate.ranking_metrics import Z_95

MAX_DISTINCT_PAIRS = 1 << 20


class AucComparison:
    """Counts of each class at each pair of scores. Exact up to a million pairs; past that, near ones merge."""

    def __init__(self) -> None:
        self._parts = [(np.empty(0, np.int64), np.empty((2, 0)))]
        self._pending_rows = self._dropped_bits = 0

    def add(self, labels: np.ndarray, scores: np.ndarray, baseline_scores: np.ndarray) -> None:
        """All are [rows]. Scores are probabilities, whose float32 bits sort as they do."""
        own, other = (np.ascontiguousarray(s, np.float32).view(np.int32) for s in (scores, baseline_scores))
        self._parts.append((own.astype(np.int64) << 32 | other, np.stack([labels <= 0, labels > 0])))
        self._pending_rows += len(labels)
        if self._pending_rows > MAX_DISTINCT_PAIRS:
            self._compact()

    def merge(self, other: "AucComparison") -> None:
        """Take in the rows that another state has counted."""
        self._parts += other._parts
        self._dropped_bits = max(self._dropped_bits, other._dropped_bits)
        self._compact()

    def result(self, own: dict[str, Any], baseline: dict[str, Any]) -> dict[str, Any]:
        """The lead in AUC with DeLong's interval, given both sides' metrics. Empty where there is no AUC."""
        if own.get("auc") is None:
            return {}
        self._compact()
        ((keys, counts),) = self._parts
        gaps = _placements(keys >> 32, counts) - _placements(keys & 0xFFFFFFFF, counts)
        variance = 0.0
        for values, weights in zip(gaps, counts, strict=True):
            centred = values - np.average(values, weights=weights)
            variance += np.average(centred**2, weights=weights) / max(weights.sum() - 1, 1)
        return _judged(own["auc"] - baseline["auc"], variance, enough_rows=counts.sum(axis=1).min() > 1)

    def _compact(self) -> None:
        keys, counts = (np.concatenate(side, axis=-1) for side in zip(*self._parts, strict=True))
        while True:
            dropped = (1 << self._dropped_bits) - 1
            keys, slots = np.unique(keys & ~(dropped << 32 | dropped), return_inverse=True)
            counts = np.stack([np.bincount(slots, weights, len(keys)) for weights in counts])
            if len(keys) <= MAX_DISTINCT_PAIRS:
                break
            self._dropped_bits += 2
        self._parts, self._pending_rows = [(keys, counts)], 0


class RmseComparison:
    """Sums of how much smaller the model's squared error is than the baseline's."""

    def __init__(self) -> None:
        self._sums = np.zeros(3)  # rows, gains, squared gains

    def add(self, labels: np.ndarray, scores: np.ndarray, baseline_scores: np.ndarray) -> None:
        """All are [rows]."""
        values = labels.astype(np.float64)
        gains = (baseline_scores - values) ** 2 - (scores - values) ** 2
        self._sums += len(gains), gains.sum(), gains @ gains

    def merge(self, other: "RmseComparison") -> None:
        """Take in the rows that another state has counted."""
        self._sums += other._sums

    def result(self, own: dict[str, Any], baseline: dict[str, Any]) -> dict[str, Any]:
        """How much lower the model's RMSE is, given both sides' metrics. Empty without rows."""
        rows, total, squares = self._sums
        if not rows:
            return {}
        variance = max(squares / rows - (total / rows) ** 2, 0) / max(rows - 1, 1)
        # The difference of two roots is that of their squares, over their sum.
        both = (own["rmse"] + baseline["rmse"]) or 1.0
        return _judged(baseline["rmse"] - own["rmse"], variance / both**2, enough_rows=rows > 1)


Comparison = AucComparison | RmseComparison


def comparison_for(label_kind: str) -> Comparison:
    """An empty state for a `binary` or a `regression` label."""
    return AucComparison() if label_kind == "binary" else RmseComparison()


def _placements(scores: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """[2, pairs]: the share of the other class that a negative, and a positive, with this score is ordered against."""
    _, slots = np.unique(scores, return_inverse=True)
    negatives, positives = (np.bincount(slots, weights) / weights.sum() for weights in counts)
    return np.stack([1 - np.cumsum(positives) + positives / 2, np.cumsum(negatives) - negatives / 2])[:, slots]


def _judged(lead: float, variance: float, enough_rows: bool) -> dict[str, Any]:
    margin = Z_95 * float(variance) ** 0.5
    verdict = "unclear" if abs(lead) <= margin or not enough_rows else "better" if lead > 0 else "worse"
    return {"lead": lead, "lead_interval": [lead - margin, lead + margin], "verdict": verdict}
