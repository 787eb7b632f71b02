"""The difference between two systems that were measured on the same cases."""

from typing import Any

import numpy as np

from tiercel.evaluate.ranking_intervals import margin_of, verdict_of


def paired_difference(
    old: np.ndarray,
    new: np.ndarray,
    higher_is_better: bool,
    users: np.ndarray | None = None,
    weights: np.ndarray | None = None,
) -> dict[str, Any]:
    """The two means, the 95% interval of new less old, and a verdict on new. All arrays are [cases].

    One user's cases are alike, so with `users` the interval counts users and not cases.
    """
    differences = new.astype(np.float64) - old
    shares = np.full(len(old), 1 / len(old)) if weights is None else weights / weights.sum()
    mean = float(differences @ shares)
    clusters = np.arange(len(old)) if users is None else np.unique(users, return_inverse=True)[1]
    margin = margin_of(np.bincount(clusters, (differences - mean) * shares), np.bincount(clusters, shares))
    return {
        "old": float(old @ shares),
        "new": float(new @ shares),
        "difference": mean,
        "interval": [mean - margin, mean + margin] if np.isfinite(margin) else None,
        "verdict": verdict_of(mean if higher_is_better else -mean, margin),
    }
