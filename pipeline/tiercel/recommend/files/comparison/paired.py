"""The difference between two systems that were measured on the same cases."""

from typing import Any

import numpy as np
from scipy.special import stdtrit


def paired_difference(
    old: np.ndarray, new: np.ndarray, higher_is_better: bool, users: np.ndarray | None = None
) -> dict[str, Any]:
    """The two means, the 95% interval of new less old, and a verdict on new. All arrays are [cases].

    One user's cases are alike, so with `users` the interval counts users and not cases.
    """
    differences = new.astype(np.float64) - old
    mean = float(differences.mean())
    deviations = differences - mean
    if users is not None:
        deviations = np.bincount(np.unique(users, return_inverse=True)[1], deviations)
    count, interval, verdict = len(deviations), None, "unclear"
    if count > 1:
        error = np.sqrt(np.square(deviations).sum() * count / (count - 1)) / len(differences)
        margin = float(stdtrit(count - 1, 0.975) * error)
        interval = [mean - margin, mean + margin]
        if abs(mean) > margin:
            verdict = "better" if (mean > 0) == higher_is_better else "worse"
    means = {"old": float(old.mean(dtype=np.float64)), "new": float(new.mean(dtype=np.float64))}
    return {**means, "difference": mean, "interval": interval, "verdict": verdict}
