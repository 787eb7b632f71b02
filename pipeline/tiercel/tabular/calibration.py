"""Platt scaling of one or more models' outputs, for each group of users apart."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from tiercel.encoding.vocabulary import PADDING, UNKNOWN
from tiercel.tabular.columns import Rows, row_count
from tiercel.tabular.losses import Loss

# A warm user has training rows. A cold one has none, but has a history by now. A new one has neither.
GROUPS = ("warm", "cold", "new")
WARM, COLD, NEW = range(len(GROUPS))
# Of the normal prior that holds each weight near its start, so that a few rows cannot move it far.
PRECISION = 25.0
# Where validation finds no signal at all, rows still keep the network's order.
_LEAST_NETWORK_WEIGHT = 0.01


@dataclass(frozen=True)
class UserGroups:
    """Tells the groups apart. `first_code` is that of the first known id. Without `user_id`, every row is warm."""

    user_id: str | None
    first_code: int
    histories: list[str]

    def __call__(self, rows: Rows) -> np.ndarray:
        """Each row's position in GROUPS, [rows]."""
        groups = np.full(row_count(rows), NEW if self.user_id else WARM)
        if self.user_id:
            for name in self.histories:
                groups[(rows[name] != PADDING).any(axis=1)] = COLD
            groups[rows[self.user_id] >= self.first_code] = WARM
        return groups

    def with_ids_hidden(self, rows: Rows) -> dict[str, np.ndarray]:
        """The same rows, from users without training rows."""
        assert self.user_id
        return {**rows, self.user_id: np.full_like(rows[self.user_id], UNKNOWN)}


def calibrated(weights: np.ndarray, outputs: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """[rows], from `weights` [groups, models + 1], whose last column is the offset, and `outputs` [rows, models]."""
    return (outputs * weights[groups, :-1]).sum(axis=1) + weights[groups, -1]


def fit_calibration(
    loss: Loss,
    outputs: np.ndarray,
    goals: np.ndarray,
    groups: np.ndarray,
    is_real: np.ndarray,
    counts: np.ndarray | None = None,
) -> np.ndarray:
    """The weights that `calibrated` takes. The first model is the network, and the other arguments are [rows].

    The real rows together move the weights away from the models' plain mean. Each group's own rows, real or not, then
    move them on from there. `counts` says how much each row counts.
    """
    models = outputs.shape[1]
    design = np.c_[outputs - loss.constant, np.ones(len(goals))]
    start = np.r_[np.full(models, 1 / models), loss.constant]
    counts = np.ones(len(goals)) if counts is None else counts
    # A squared error is a log-likelihood only in units of the noise.
    noise = 1.0 if loss.kind == "binary" else max(np.square(design @ start - goals) @ counts / max(len(goals), 1), 1e-8)

    def fitted(rows: np.ndarray, start: np.ndarray) -> np.ndarray:
        return _fit(loss, design[rows], goals[rows], counts[rows] / noise, start)

    shared = fitted(is_real, start)
    weights = np.stack([fitted(groups == group, shared) for group in range(len(GROUPS))])
    weights[:, -1] -= loss.constant * weights[:, :-1].sum(axis=1)
    return weights


def _fit(loss: Loss, design: np.ndarray, goals: np.ndarray, counts: np.ndarray, start: np.ndarray) -> np.ndarray:
    def objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
        outputs, moved = design @ weights, weights - start
        total = loss.total(goals, outputs, counts) + PRECISION * moved @ moved / 2
        return total, (loss.slopes(goals, outputs) * counts) @ design + PRECISION * moved

    bounds = [(_LEAST_NETWORK_WEIGHT, None), *[(0, None)] * (len(start) - 2), (None, None)]
    return minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"ftol": 1e-13}).x
