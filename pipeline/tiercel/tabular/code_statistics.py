"""Target and count encodings: codes as numbers that a tree can split."""

from dataclasses import dataclass

import numpy as np

from tiercel.tabular.columns import Columns, Rows, take

FOLDS = 10
# A code's mean label is shrunk towards the overall one, as if it had this many more rows.
SMOOTHING = 10.0


@dataclass(frozen=True)
class CodeStatistics:
    """What the training rows show of each code."""

    columns: Columns
    table: np.ndarray  # [2, slots]: how far the code's mean label is above the overall one, and its count

    @classmethod
    def fit(cls, columns: Columns, rows: Rows, goals: np.ndarray) -> "CodeStatistics":
        """`goals` is [rows]."""
        return cls(columns, _table(_sums(columns, rows, goals - goals.mean())))

    def __call__(self, rows: Rows) -> np.ndarray:
        """float32 [rows, features]: the numbers, both statistics of each categorical column, and each list's length.

        A list has the mean of its entries' statistics.
        """
        features = list(self.columns.numbers(rows).T)
        for slots, present in self.columns.slots(rows):
            lengths = present.sum(axis=1)
            features += [(values[slots] * present).sum(axis=1) / np.maximum(lengths, 1) for values in self.table]
            if slots.shape[1] > 1:
                features.append(lengths)
        return np.stack(features, axis=1).astype(np.float32)


def out_of_fold(columns: Columns, rows: Rows, goals: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The training rows' features, each from statistics that leave out its own fold and so its own label."""
    folds, centred = rng.permutation(len(goals)) % FOLDS, goals - goals.mean()
    everything, pieces = _sums(columns, rows, centred), []
    for fold in np.unique(folds):
        own = take(rows, folds == fold)
        others = everything - _sums(columns, own, centred[folds == fold])
        pieces.append(CodeStatistics(columns, _table(others))(own))
    return np.vstack(pieces)[np.argsort(np.argsort(folds, kind="stable"))]


def _sums(columns: Columns, rows: Rows, values: np.ndarray) -> np.ndarray:
    """[2, slots]: the sum of `values` [rows] over each code's uses, and their number."""
    sums = np.zeros((2, columns.slot_count))
    for slots, present in columns.slots(rows):
        used = slots[present]
        sums[0] += np.bincount(used, values.repeat(present.sum(axis=1)), columns.slot_count)
        sums[1] += np.bincount(used, minlength=columns.slot_count)
    return sums


def _table(sums: np.ndarray) -> np.ndarray:
    return np.stack([sums[0] / (sums[1] + SMOOTHING), sums[1]]).astype(np.float32)
