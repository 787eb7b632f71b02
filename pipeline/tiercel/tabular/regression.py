"""Logistic regression, or ridge regression for a value, on one-hot codes and numbers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse

from tiercel.tabular.columns import Columns, Rows, row_count
from tiercel.tabular.losses import Loss

# Each multiplies half the squared weights, beside the loss summed over rows: it is scikit-learn's 1 / C.
PENALTIES = (1000.0, 300.0, 100.0, 30.0, 10.0, 3.0, 1.0, 0.3, 0.1, 0.03, 0.01)
USUAL_PENALTY = 10.0
_NEWTON_STEPS, _CONJUGATE_STEPS, _HALVINGS = 12, 25, 20
_SMALL_GAIN = 2e-5  # of the objective, in one Newton step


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


class RegressionFitter:
    """Fits any label on one set of training rows. `beat` is called as the work goes on."""

    def __init__(self, columns: Columns, rows: Rows, beat: Callable[[], None] = lambda: None) -> None:
        self._columns, self._beat = columns, beat
        self._slots, self._matrix = _design(columns, rows)

    def fit(self, loss: Loss, goals: np.ndarray, penalty: float, start: Regression | None = None) -> Regression:
        """The weights that minimise the penalised loss, by Newton's method. `goals` is [rows]."""
        matrix = self._matrix
        squares = scipy.sparse.csr_matrix((matrix.data**2, matrix.indices, matrix.indptr), matrix.shape)
        penalties = np.r_[np.full(matrix.shape[1] - 1, penalty), 1e-3]  # The intercept is all but free.
        weights = start.weights if start else np.r_[np.zeros(matrix.shape[1] - 1), loss.constant]
        outputs = _times(matrix, weights)
        objective = loss.total(goals, outputs) + penalties @ weights**2 / 2
        for _ in range(_NEWTON_STEPS):
            slopes, curvatures = loss.derivatives(goals, outputs)
            gradient = _times(matrix.T, slopes) + penalties * weights
            step = self._solve(curvatures, penalties, _times(squares.T, curvatures) + penalties, -gradient)
            change, before = _times(matrix, step), objective
            for size in 0.5 ** np.arange(_HALVINGS):
                tried = weights + size * step
                found = loss.total(goals, outputs + size * change) + penalties @ tried**2 / 2
                if found < objective:
                    weights, outputs, objective = tried, outputs + size * change, found
                    break
            if before - objective <= _SMALL_GAIN * before:
                break
        return Regression(self._columns, self._slots, weights)

    def tune(
        self, loss: Loss, goals: np.ndarray, valid: Rows, valid_goals: np.ndarray, among: Sequence[float] = PENALTIES
    ) -> tuple[Regression, float]:
        """The model with the least validation loss, and its penalty. The search walks downhill from the usual one."""
        first = among.index(USUAL_PENALTY)
        best, chosen = self.fit(loss, goals, USUAL_PENALTY), USUAL_PENALTY
        least = loss.total(valid_goals, best(valid))
        for direction in (among[:first][::-1], among[first + 1 :]):
            for penalty in direction:
                model = self.fit(loss, goals, penalty, best)
                found = loss.total(valid_goals, model(valid))
                if found >= least:
                    break
                best, chosen, least = model, penalty, found
            if chosen != USUAL_PENALTY:
                break
        return best, chosen

    def _solve(
        self, curvatures: np.ndarray, penalties: np.ndarray, diagonal: np.ndarray, wanted: np.ndarray
    ) -> np.ndarray:
        """Roughly the step that the Hessian maps to `wanted`, by conjugate gradients scaled by its `diagonal`."""
        step, residual = np.zeros(len(wanted)), wanted.copy()
        direction = residual / diagonal
        size = first_size = residual @ direction
        for _ in range(_CONJUGATE_STEPS):
            if size <= 0.01 * first_size:
                break
            image = _times(self._matrix.T, curvatures * _times(self._matrix, direction)) + penalties * direction
            length = size / (direction @ image)
            step += length * direction
            residual -= length * image
            scaled, last_size = residual / diagonal, size
            size = residual @ scaled
            direction = scaled + size / last_size * direction
            self._beat()
        return step


def _entries(present: np.ndarray) -> np.ndarray:
    """[rows, length]: what each entry of a column counts for, so that a long list does not swamp the other features."""
    return present / np.sqrt(np.maximum(present.sum(axis=1, keepdims=True), 1), dtype=np.float32)


def _design(columns: Columns, rows: Rows) -> tuple[np.ndarray, scipy.sparse.csr_matrix]:
    """The slots that these rows use, and a matrix with a column for each weight of a `Regression`."""
    count, used = row_count(rows), np.zeros(columns.slot_count, bool)
    for slots, present in columns.slots(rows):
        used[slots[present]] = True
    slots_used = np.flatnonzero(used)
    places = np.zeros(columns.slot_count, np.int32)
    places[slots_used] = np.arange(len(slots_used))
    numbers = np.hstack([columns.numbers(rows), np.ones((count, 1), np.float32)])
    number_places = len(slots_used) + np.arange(numbers.shape[1], dtype=np.int32)
    pieces = [(places[slots], _entries(present)) for slots, present in columns.slots(rows)]
    pieces.append((np.broadcast_to(number_places, numbers.shape), numbers))
    indices, values = (np.hstack(side) for side in zip(*pieces, strict=True))
    starts = np.arange(count + 1) * values.shape[1]
    matrix = scipy.sparse.csr_matrix((values.ravel(), indices.ravel(), starts), (count, number_places[-1] + 1))
    matrix.eliminate_zeros()
    return slots_used, matrix


def _times(matrix: scipy.sparse.spmatrix, vector: np.ndarray) -> np.ndarray:
    """A float64 vector would make SciPy copy the whole matrix."""
    return (matrix @ vector.astype(np.float32)).astype(np.float64)
