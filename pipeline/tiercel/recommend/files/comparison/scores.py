"""Two rankers' errors on the same rows."""

from typing import Any

import numpy as np

from tiercel.evaluate.ranking_metrics import BinaryMetrics, lead_of, log_losses
from tiercel.recommend.files.comparison.paired import paired_difference


def compare_scores(
    kind: str,
    truth: np.ndarray,
    predictions: list[np.ndarray],
    users: np.ndarray | None,
    cold: np.ndarray | None,
    weights: np.ndarray | None = None,
) -> dict[str, Any]:
    """One label's figures. All arrays are [rows], and `predictions` has the old bundle's and the new one's."""
    name = "log_loss" if kind == "binary" else "squared_error"
    old, new = (
        log_losses(truth, own) if kind == "binary" else np.square(own.astype(np.float64) - truth) for own in predictions
    )
    weights = np.ones(len(truth)) if weights is None else weights
    result: dict[str, Any] = {"rows": len(truth), name: paired_difference(old, new, False, users, weights)}
    if users is not None and cold is not None:
        result["by_user"] = {
            group: {
                "rows": int(rows.sum()),
                name: paired_difference(old[rows], new[rows], False, users[rows], weights[rows]),
            }
            for group, rows in (("warm", ~cold), ("cold", cold))
            if rows.any()
        }
    if kind == "binary":
        result["auc"] = _aucs(truth, predictions, np.arange(len(truth)) if users is None else users, weights)
    return result


def _aucs(truth: np.ndarray, predictions: list[np.ndarray], cases: np.ndarray, weights: np.ndarray) -> dict[str, Any]:
    old, new = BinaryMetrics(), BinaryMetrics()
    for state, own in zip((old, new), predictions, strict=True):
        state.add(truth, own, cases, weights)
    lead = lead_of(new, old)
    figures = {"old": old.result()["auc"], "new": new.result()["auc"]}
    return figures | {"difference": lead.get("lead"), "interval": lead.get("lead_interval")}
