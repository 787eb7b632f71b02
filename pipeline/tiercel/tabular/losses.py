"""A label as these models learn it: an output is a logit or, for a regression, a value in deviations from the mean."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

# The float32 probabilities between which a logit is finite.
_LEAST, _MOST = 1e-30, 1 - 2.0**-24


@dataclass(frozen=True)
class Loss:
    """Log loss for a `binary` label, and else half the squared error. `mean` and `deviation` are the training rows'.

    Every array is [rows].
    """

    kind: str
    mean: float = 0.0
    deviation: float = 1.0

    @property
    def constant(self) -> float:
        """The output that predicts the mean."""
        return float(logit(np.clip(self.mean, 1e-6, 1 - 1e-6))) if self.kind == "binary" else 0.0

    def goals(self, labels: np.ndarray) -> np.ndarray:
        """Labels as the loss takes them."""
        return (labels > 0).astype(np.float64) if self.kind == "binary" else self.outputs(labels)

    def outputs(self, predictions: np.ndarray) -> np.ndarray:
        """The inverse of `predictions`."""
        values = predictions.astype(np.float64)
        return logit(values.clip(_LEAST, _MOST)) if self.kind == "binary" else (values - self.mean) / self.deviation

    def predictions(self, outputs: np.ndarray) -> np.ndarray:
        """float32 probabilities, or values in the label's own unit."""
        return (expit(outputs) if self.kind == "binary" else self.mean + self.deviation * outputs).astype(np.float32)

    def each(self, goals: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """Each row's loss."""
        return np.logaddexp(0, outputs) - goals * outputs if self.kind == "binary" else np.square(outputs - goals) / 2

    def total(self, goals: np.ndarray, outputs: np.ndarray, weights: np.ndarray | None = None) -> float:
        """The loss, summed over the rows."""
        return float((self.each(goals, outputs) * (1 if weights is None else weights)).sum())

    def slopes(self, goals: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """Each row's derivative, by its output."""
        return (expit(outputs) if self.kind == "binary" else outputs) - goals
