"""Fits the regression and the target encodings with scikit-learn, and the trees with LightGBM.

Only training imports this. What it returns is plain arrays, so a bundle needs neither library. Each fit is seeded and
uses one thread, so that it repeats on any machine.
"""

import warnings
from collections.abc import Callable
from typing import Any

import lightgbm
import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.preprocessing import TargetEncoder

from tiercel.tabular.columns import Columns, Rows
from tiercel.tabular.losses import Loss
from tiercel.tabular.regression import Regression, design_matrix
from tiercel.tabular.target_encoding import TargetEncoding, pooled
from tiercel.tabular.trees import Trees

# Each multiplies half the squared weights, beside the loss summed over rows: it is scikit-learn's 1 / C.
PENALTIES = (1000.0, 300.0, 100.0, 30.0, 10.0, 3.0, 1.0, 0.3, 0.1, 0.03, 0.01)
USUAL_PENALTY = 10.0
_MOST_INFORMATION = 1_000.0

FOLDS = 10
SMOOTHING = 10.0  # A code's mean label is shrunk towards the overall one, as if it had this many more rows.
MOST_ENTRIES = 500_000  # of a list column, for its mean labels

MOST_TREES, MOST_LEAVES = 200, 32
PATIENCE = 30  # trees without a better validation loss

Weights = np.ndarray | None  # how much each row counts, with a mean of 1
Beat = Callable[[], None]  # called as the work goes on


class RegressionFitter:
    """Fits one label on one set of training rows. `goals` and `weights` are [rows]."""

    def __init__(self, columns: Columns, rows: Rows, loss: Loss, goals: np.ndarray, weights: Weights = None) -> None:
        self._columns, self._loss, self._goals, self._weights = columns, loss, goals, weights
        self._slots, self._matrix = design_matrix(columns, rows)
        # These solvers have no preconditioner, and crawl where some columns are far more common than others. Scaling
        # those down holds their weights a little more tightly, by about the penalty over _MOST_INFORMATION.
        information = np.bincount(self._matrix.indices, self._matrix.data**2, self._matrix.shape[1]) * goals.var()
        self._scales = np.sqrt(_MOST_INFORMATION / np.maximum(information, _MOST_INFORMATION), dtype=np.float32)
        self._matrix.data *= self._scales[self._matrix.indices]
        # Each penalty starts from the last one's weights, which saves most of the steps.
        tolerance = min(2e-4, 6 / len(goals)) * goals.std()
        self._logistic = LogisticRegression(solver="newton-cg", tol=tolerance, warm_start=True)

    def fit(self, penalty: float) -> Regression:
        """The weights that minimise the penalised loss."""
        if not np.ptp(self._goals):
            constant = self._loss.constant if self._loss.kind == "binary" else self._goals[0]
            return Regression(self._columns, self._slots, np.r_[np.zeros(self._matrix.shape[1]), constant])
        is_binary = self._loss.kind == "binary"
        model = self._logistic.set_params(C=1 / penalty) if is_binary else Ridge(penalty, solver="sparse_cg", tol=1e-3)
        with warnings.catch_warnings():
            # In float32, the line search gives up once it is as near as rounding allows.
            warnings.filterwarnings("ignore", ".*[Ll]ine [Ss]earch")
            warnings.simplefilter("ignore", ConvergenceWarning)
            warnings.simplefilter("ignore", FutureWarning)  # Before version 1.10, the penalty has no name but `C`.
            model.fit(self._matrix, self._goals, self._weights)
        weights = np.append(model.coef_ * self._scales, model.intercept_)
        return Regression(self._columns, self._slots, weights.astype(np.float64))

    def tune(
        self, valid: Rows, valid_goals: np.ndarray, beat: Beat, weights: Weights = None
    ) -> tuple[Regression, float]:
        """The model with the least validation loss, and its penalty. The search walks downhill from the usual one."""
        first = PENALTIES.index(USUAL_PENALTY)
        best, chosen = self.fit(USUAL_PENALTY), USUAL_PENALTY
        least = self._loss.total(valid_goals, best(valid), weights)
        for direction in (PENALTIES[:first][::-1], PENALTIES[first + 1 :]):
            for penalty in direction:
                beat()
                model = self.fit(penalty)
                found = self._loss.total(valid_goals, model(valid), weights)
                if found >= least:
                    break
                best, chosen, least = model, penalty, found
            if chosen != USUAL_PENALTY:
                break
        return best, chosen


def fit_target_encoding(
    columns: Columns, rows: Rows, goals: np.ndarray, seed: int
) -> tuple[TargetEncoding, np.ndarray]:
    """The encoding, and the rows' own features [rows, features], none of which holds its own row's label or count."""
    table, features = np.zeros((2, columns.slot_count), np.float32), list(columns.numbers(rows).T)
    for slots, present in columns.slots(rows):
        used, counts = np.unique(slots[present], return_counts=True)
        table[1, used] = counts
        # Of a long list, only some rows teach. A code counts once in a row, or its twin would leak the row's label.
        teaches = present & (np.arange(len(goals)) % (present.sum() // MOST_ENTRIES + 1) == 0)[:, None]
        pairs, places = np.unique(teaches.nonzero()[0] * columns.slot_count + slots[teaches], return_inverse=True)
        means = np.zeros(slots.shape, np.float32)
        if len(pairs) >= FOLDS:
            entry_rows, entry_slots = np.divmod(pairs, columns.slot_count)
            encoder = TargetEncoder(target_type="continuous", smooth=SMOOTHING, cv=FOLDS, random_state=seed)
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", FutureWarning)  # Before version 1.9, only `random_state` seeds it.
                out_of_fold = encoder.fit_transform(entry_slots[:, None], goals[entry_rows])[:, 0]
            table[0, encoder.categories_[0]] = encoder.encodings_[0] - encoder.target_mean_
            means = table[0][slots]
            means[teaches] = out_of_fold[places] - encoder.target_mean_
        features += pooled(means, table[1][slots] - 1, present)
    return TargetEncoding(columns, table), np.stack(features, axis=1).astype(np.float32)


def fit_trees(
    loss: Loss,
    values: np.ndarray,
    goals: np.ndarray,
    seed: int,
    most: int = MOST_TREES,
    valid: tuple[np.ndarray, np.ndarray] | None = None,
    beat: Beat = lambda: None,
    weights: tuple[Weights, Weights] = (None, None),
) -> Trees:
    """Fit `goals` [rows] from `values` [rows, features].

    With `valid`, a pair of the same, only the trees up to the least validation loss are kept. `weights` are those
    of both sets of rows. With fewer than MOST_TREES and a `valid`, the steps are longer to make up for it.
    """
    haste = min(MOST_TREES / most, 3) if valid else 1
    settings = {
        "objective": "binary" if loss.kind == "binary" else "regression",
        # More rows bear larger trees and longer steps, so the same number of trees serves any size.
        "learning_rate": float(np.clip(np.sqrt(len(goals)) / 2_000, 0.04, 0.15)) * haste,
        "num_leaves": int(np.clip(len(goals) // 500, 8, MOST_LEAVES)),
        "max_depth": 6,
        "path_smooth": 50,
        "lambda_l2": 20,
        # A split chooses among 30% of the features. Time goes by those that its tree may use, which are about 24.
        "feature_fraction": (of_a_tree := float(np.clip(24 / values.shape[1], 0.3, 1))),
        "feature_fraction_bynode": 0.3 / of_a_tree,
        "max_bin": 63,
        "use_missing": False,
        "seed": seed,
        "num_threads": 1,
        "deterministic": True,
        "force_col_wise": True,
        "verbosity": -1,
    }
    train, *held_out = (
        lightgbm.Dataset(own, labels, weight=counts, init_score=np.full(len(labels), loss.constant))
        for (own, labels), counts in zip([(values, goals), *([valid] if valid else [])], weights, strict=False)
    )
    callbacks: list[Any] = [lambda _: beat(), *([lightgbm.early_stopping(PATIENCE, verbose=False)] if valid else [])]
    return trees_of(lightgbm.train(settings, train, most, valid_sets=held_out, callbacks=callbacks))


def trees_of(booster: lightgbm.Booster) -> Trees:
    """The same trees as plain arrays. They have at most MOST_LEAVES leaves, and no categorical split."""
    roots = [tree["tree_structure"] for tree in booster.dump_model()["tree_info"]]
    shape = len(roots), MOST_LEAVES
    trees = Trees(np.zeros(shape, np.int32), np.full(shape, np.inf), np.zeros(shape, np.uint32), np.zeros(shape))

    def place(tree: int, node: dict[str, Any], first: int) -> int:
        """Numbers the node's leaves from `first`, and returns the next free number."""
        if "leaf_value" in node:
            trees.leaves[tree, first] = node["leaf_value"]
            return first + 1
        middle = place(tree, node["left_child"], first)
        trees.features[tree, middle], trees.thresholds[tree, middle] = node["split_feature"], node["threshold"]
        trees.masks[tree, middle] = 2**MOST_LEAVES - 1 - (2**middle - 2**first)
        return place(tree, node["right_child"], middle)

    for number, root in enumerate(roots):
        place(number, root, 0)
    return trees
