"""Ridge regression from items to items, in bounded time and memory.

The closed form needs the cube of the number of items. So a large catalogue is solved in groups of related items, each
from the inputs that it meets most, and only each input's largest weights are kept.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import scipy.linalg
import scipy.sparse

from tiercel.signals.interface import Divide

Matrix: TypeAlias = scipy.sparse.csr_matrix

MOST_EXACT_ITEMS = 4_000
MOST_OUTPUT_ITEMS = 200_000
# How many weights are kept: so many for each output, within these bounds on all.
_WEIGHTS_PER_OUTPUT, _FEWEST_WEIGHTS, _MOST_WEIGHTS = 150, 3_000_000, 12_000_000
# All groups together cost about outputs x (a group's inputs)^2, which is held to this.
_WORK = 2e11
_MOST_GROUP_INPUTS = 1_500
_INPUTS_PER_OUTPUT = 3
_ROWS_AT_ONCE = 500


def fit_ridge(inputs: Matrix, outputs: Matrix | None, penalty: float, divide: Divide) -> Matrix:
    """[items, items]: the weights that predict the rows of `outputs` from those of `inputs`, both [examples, items].

    Without `outputs`, each item is predicted from the others in its row.
    """
    items, groups = inputs.shape[1], _Groups(inputs, outputs)
    wanted = len(groups.outputs)
    kept = np.clip(_WEIGHTS_PER_OUTPUT * wanted, _FEWEST_WEIGHTS, _MOST_WEIGHTS) // max(wanted, 1)

    def solved(targets: np.ndarray, divide: Divide = _in_turn) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        known = groups.by_input[sources := groups.inputs_for(targets)]
        by_example = known.T.tocsr()
        gram = _product(known, by_example, divide)
        gram[np.diag_indices_from(gram)] += penalty
        factor = scipy.linalg.cholesky(gram.T, overwrite_a=True, check_finite=False)
        if outputs is None:
            weights = _from_others(factor, len(targets))
        else:
            products = _product(groups.by_output[targets], by_example, divide)
            weights = scipy.linalg.cho_solve((factor, False), products.T, True, False)
        rows, columns = _largest(weights, kept)
        return weights[rows, columns], sources[rows].astype(np.int32), targets[columns].astype(np.int32)

    # One worker makes the groups, since another's rounding might make others.
    (all_targets,) = divide("grouping items", _Groups.targets, [groups])
    # The products of a sole group are divided in its place.
    found = [solved(all_targets[0], divide)] if len(all_targets) == 1 else divide("regressing", solved, all_targets)
    nothing = np.empty(0, np.float32), np.empty(0, np.int32), np.empty(0, np.int32)
    values, rows, columns = map(np.concatenate, zip(nothing, *found, strict=True))
    return Matrix((values, (rows, columns)), (items, items))


class _Groups:
    """Deals the outputs into groups of related items, and finds each group's inputs."""

    def __init__(self, inputs: Matrix, outputs: Matrix | None) -> None:
        self.by_input = inputs.T.tocsr()
        self.by_output = self.by_input if outputs is None else outputs.T.tocsr()
        self._inputs, self._counts = inputs, self.by_output.getnnz(axis=1)
        self.outputs = _best(self._counts, MOST_OUTPUT_ITEMS)
        self._width = self._size = MOST_EXACT_ITEMS
        if len(self.outputs) > MOST_EXACT_ITEMS:
            self._width = min(int(np.sqrt(_WORK / len(self.outputs))), _MOST_GROUP_INPUTS)
            self._size = self._width // _INPUTS_PER_OUTPUT
        self._input_sizes = np.sqrt(np.maximum(np.asarray(self.by_input.sum(axis=1)).ravel(), 1))
        self._example_sizes = np.maximum(inputs.getnnz(axis=1), 1).astype(np.float32)

    def targets(self) -> list[np.ndarray]:
        """The item_nums of each group's outputs. A group grows around the commonest item that is left."""
        groups, pending = [], self.outputs
        while len(pending):
            near = self._affinity(pending[:1], np.ones(1))
            near = self._affinity(seeds := _best(near, self._size), near[seeds]) / self._input_sizes
            chosen = _best(near[pending].astype(np.float64) + np.finfo(np.float32).tiny, self._size)
            groups.append(pending[chosen])
            pending = np.delete(pending, chosen)
        return groups

    def inputs_for(self, targets: np.ndarray) -> np.ndarray:
        """Their item_nums, which end with the targets."""
        strengths = self._affinity(targets, 1 / np.sqrt(self._counts[targets]))
        strengths[targets] = 0
        return np.concatenate([_best(strengths, self._width - len(targets)), targets])

    def _affinity(self, to: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """How strongly each item, as an input, goes with these outputs."""
        shares = self.by_output[to].T @ weights.astype(np.float32) / self._example_sizes
        rows = np.flatnonzero(shares > 0)
        # Where few examples have the outputs, it is quicker to copy those than to read all.
        sums = self._inputs[rows].T @ shares[rows] if 4 * len(rows) < len(shares) else self.by_input @ shares
        return sums / self._input_sizes


def _best(values: np.ndarray, count: int) -> np.ndarray:
    """The positions of up to so many of the positive values, largest first, and among equals the earliest."""
    places = np.flatnonzero(values > 0)
    if len(places) > count > 0:
        places = np.flatnonzero(values >= np.partition(values[places], -count)[-count])
    return places[np.argsort(-values[places], kind="stable")[:count]]


def _product(left: Matrix, right: Matrix, divide: Divide) -> np.ndarray:
    """Dense `left @ right`, in pieces, since the sparse result would take thrice the memory."""
    pieces = -(-left.shape[0] // _ROWS_AT_ONCE)
    product = np.empty((left.shape[0], right.shape[1]), np.float32)
    # The commonest items come first, so a piece takes its rows from all over.
    for first, rows in enumerate(
        divide("counting pairs", lambda n: (left[n::pieces] @ right).toarray(), range(pieces))
    ):
        product[first::pieces] = rows
    return product


def _in_turn(title: str, work: Callable[[Any], Any], pieces: Sequence[Any]) -> list[Any]:
    return list(map(work, pieces))


def _from_others(factor: np.ndarray, outputs: int) -> np.ndarray:
    """[inputs, outputs], from the Cholesky factor: a column of the inverse regresses its item on all others."""
    others = len(factor) - outputs
    corner = scipy.linalg.lapack.spotri(factor[others:, others:])[0]  # Only its upper triangle is filled.
    diagonal = corner.diagonal().copy()
    corner = corner + corner.T
    np.fill_diagonal(corner, diagonal)
    weights = corner / -diagonal
    if others:  # Only the outputs' columns of the inverse are needed, and they follow from that corner.
        solved = scipy.linalg.solve_triangular(factor[:others, :others], factor[:others, others:], check_finite=False)
        weights = np.vstack([-solved @ weights, weights])
    np.fill_diagonal(weights[others:], 0)
    return weights


def _largest(weights: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows and columns of the largest weights of either sign, so many for each column on average."""
    sizes = np.abs(weights)
    share = min(count / len(weights), 1)
    sample = sizes.ravel("K")[:: max(1, sizes.size // 30_000) | 1]
    return (sizes > np.quantile(sample, 1 - share) * (share < 1)).nonzero()
