"""Two rankers' errors on the same rows."""

from typing import Any

import numpy as np

from tiercel.evaluate.ranking_metrics import metrics_for
from tiercel.recommend.files.comparison.paired import paired_difference

_EPSILON = 1e-7


def compare_scores(
    kind: str, truth: np.ndarray, predictions: list[np.ndarray], users: np.ndarray | None, cold: np.ndarray | None
) -> dict[str, Any]:
    """One label's figures. All arrays are [rows], and `predictions` has the old bundle's and the new one's."""
    name = "log_loss" if kind == "binary" else "squared_error"
    old, new = (_losses(kind, truth, own.astype(np.float64)) for own in predictions)
    result: dict[str, Any] = {"rows": len(truth), name: paired_difference(old, new, False, users)}
    if users is not None and cold is not None:
        result["by_user"] = {
            group: {"rows": int(rows.sum()), name: paired_difference(old[rows], new[rows], False, users[rows])}
            for group, rows in (("warm", ~cold), ("cold", cold))
            if rows.any()
        }
    if kind == "binary":
        result["auc"] = {side: _auc(truth, own) for side, own in zip(("old", "new"), predictions, strict=True)}
    return result


def _losses(kind: str, truth: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    if kind != "binary":
        return np.square(predictions - truth)
    return -np.log(np.where(truth > 0, predictions, 1 - predictions).clip(_EPSILON, 1 - _EPSILON))


def _auc(truth: np.ndarray, predictions: np.ndarray) -> float | None:
    state = metrics_for("binary")
    state.add(truth, predictions)
    return state.result()["auc"]
