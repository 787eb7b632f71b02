"""Target and count encodings: codes as numbers that a tree can split."""

from dataclasses import dataclass

import numpy as np

from tiercel.tabular.columns import Columns, Rows


@dataclass(frozen=True)
class TargetEncoding:
    """What the training rows show of each code."""

    columns: Columns
    table: np.ndarray  # [2, slots]: how far the code's mean label is above the overall one, and its count

    def __call__(self, rows: Rows) -> np.ndarray:
        """float32 [rows, features]: the numbers, then what `pooled` gives for each categorical column."""
        features = list(self.columns.numbers(rows).T)
        for slots, present in self.columns.slots(rows):
            features += pooled(self.table[0][slots], self.table[1][slots], present)
        return np.stack(features, axis=1).astype(np.float32)


def pooled(means: np.ndarray, counts: np.ndarray, present: np.ndarray) -> list[np.ndarray]:
    """From [rows, length] to [rows] each: both encodings, averaged over a list's entries, and a list's length."""
    lengths = present.sum(axis=1)
    features = [(values * present).sum(axis=1) / np.maximum(lengths, 1) for values in (means, counts)]
    return [*features, lengths] if present.shape[1] > 1 else features
