"""Logistic regression, or ridge regression for a value, on one-hot codes and numbers."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse

from tiercel.tabular.columns import Columns, Rows, row_count


@dataclass(frozen=True)
class Regression:
    """A weight for each code that training met, and for each number. A list's entries share a length of 1."""

    columns: Columns
    slots: np.ndarray  # [used]
    weights: np.ndarray  # [used + width of the numbers + 1]; the last is the intercept

    def __call__(self, rows: Rows) -> np.ndarray:
        """Outputs, [rows]."""
        outputs = (self.columns.numbers(rows) * self.weights[len(self.slots) : -1]).sum(axis=1) + self.weights[-1]
        for slots, present in self.columns.slots(rows):
            outputs += (self._by_slot[slots] * _entries(present)).sum(axis=1)
        return outputs

    @cached_property
    def _by_slot(self) -> np.ndarray:
        table = np.zeros(self.columns.slot_count, np.float32)
        table[self.slots] = self.weights[: len(self.slots)]
        return table


def _entries(present: np.ndarray) -> np.ndarray:
    """[rows, length]: what each entry of a column counts for, so that a long list does not swamp the other features."""
    return present / np.sqrt(np.maximum(present.sum(axis=1, keepdims=True), 1), dtype=np.float32)


def design_matrix(columns: Columns, rows: Rows) -> tuple[np.ndarray, scipy.sparse.csr_matrix]:
    """The slots that these rows use, and a matrix with a column for each weight of a `Regression` but its intercept."""
    count, used = row_count(rows), np.zeros(columns.slot_count, bool)
    for slots, present in columns.slots(rows):
        used[slots[present]] = True
    slots_used = np.flatnonzero(used)
    places = np.zeros(columns.slot_count, np.int32)
    places[slots_used] = np.arange(len(slots_used))
    numbers = columns.numbers(rows)
    number_places = len(slots_used) + np.arange(numbers.shape[1], dtype=np.int32)
    pieces = [(places[slots], _entries(present)) for slots, present in columns.slots(rows)]
    pieces.append((np.broadcast_to(number_places, numbers.shape), numbers))
    indices, values = (np.hstack(side) for side in zip(*pieces, strict=True))
    starts = np.arange(count + 1) * values.shape[1]
    width = max(len(slots_used) + numbers.shape[1], 1)
    matrix = scipy.sparse.csr_matrix((values.ravel(), indices.ravel(), starts), (count, width))
    matrix.eliminate_zeros()
    return slots_used, matrix
