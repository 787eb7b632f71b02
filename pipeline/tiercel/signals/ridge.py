"""Ridge regression from items to items, in bounded time and memory.

The closed form needs the cube of the number of items. So a large catalogue is solved in groups of related items, each
from the inputs that it meets most, and only each input's largest weights are kept.
"""

from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np
import scipy.linalg
import scipy.sparse

Matrix: TypeAlias = scipy.sparse.csr_matrix

MOST_EXACT_ITEMS = 4_000
MOST_OUTPUT_ITEMS = 200_000
# How many weights are kept: so many for each output, within these bounds on all.
_WEIGHTS_PER_OUTPUT, _FEWEST_WEIGHTS, _MOST_WEIGHTS = 150, 3_000_000, 12_000_000
# All groups together cost about outputs x (a group's inputs)^2, which is held to this.
_WORK = 2e11
_MOST_GROUP_INPUTS = 2_400
_INPUTS_PER_OUTPUT = 3


def fit_ridge(inputs: Matrix, outputs: Matrix | None, penalty: float, on_progress: Callable[[int], None]) -> Matrix:
    """[items, items]: the weights that predict the rows of `outputs` from those of `inputs`, both [examples, items].

    Without `outputs`, each item is predicted from the others in its row.
    """
    items, from_others = inputs.shape[1], outputs is None
    by_input = inputs.T.tocsr()
    by_output = by_input if outputs is None else outputs.T.tocsr()
    wanted = min(np.count_nonzero(by_output.getnnz(axis=1)), MOST_OUTPUT_ITEMS)
    kept = np.clip(_WEIGHTS_PER_OUTPUT * wanted, _FEWEST_WEIGHTS, _MOST_WEIGHTS) // max(wanted, 1)
    pieces = [(np.empty(0, np.float32), np.empty(0, np.int32), np.empty(0, np.int32))]
    for sources, targets in _groups(by_input, by_output):
        known = by_input[sources]
        gram = _product(known, known)
        gram[np.diag_indices_from(gram)] += penalty
        factor = scipy.linalg.cholesky(gram.T, overwrite_a=True, check_finite=False)
        if from_others:
            weights = _from_others(factor, len(targets))
        else:
            weights = scipy.linalg.cho_solve((factor, False), _product(by_output[targets], known).T, True, False)
        rows, columns = _largest(weights, kept)
        pieces.append((weights[rows, columns], sources[rows].astype(np.int32), targets[columns].astype(np.int32)))
        on_progress(len(targets))
    values, rows, columns = map(np.concatenate, zip(*pieces, strict=True))
    return Matrix((values, (rows, columns)), (items, items))


def _groups(by_input: Matrix, by_output: Matrix) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The item_nums of each group's inputs and outputs. The inputs end with the outputs."""
    counts = by_output.getnnz(axis=1)
    pending = _best(counts, MOST_OUTPUT_ITEMS)
    input_sizes = np.sqrt(np.asarray(by_input.sum(axis=1)).ravel())
    width = MOST_EXACT_ITEMS
    size = len(pending)
    if size > MOST_EXACT_ITEMS:
        width = min(int(np.sqrt(_WORK / size)), _MOST_GROUP_INPUTS)
        size = width // _INPUTS_PER_OUTPUT
    example_sizes = np.maximum(by_input.getnnz(axis=0), 1)

    def affinity(to: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """How strongly each item, as an input, goes with these outputs."""
        return by_input @ (by_output[to].T @ weights / example_sizes) / np.maximum(input_sizes, 1)

    while len(pending):
        near = affinity(pending[:1], np.ones(1))
        near = affinity(seeds := _best(near, size), near[seeds]) / np.maximum(input_sizes, 1)
        chosen = np.argsort(-near[pending], kind="stable")[:size]
        targets, pending = pending[chosen], np.delete(pending, chosen)
        strengths = affinity(targets, 1 / np.sqrt(counts[targets]))
        strengths[targets] = 0
        yield np.concatenate([_best(strengths, width - len(targets)), targets]), targets


def _best(values: np.ndarray, count: int) -> np.ndarray:
    """The positions of up to so many of the positive values, largest first."""
    positive = np.flatnonzero(values > 0)
    return positive[np.argsort(-values[positive], kind="stable")[:count]]


def _product(left: Matrix, right: Matrix) -> np.ndarray:
    """Dense `left @ right.T`, in pieces, since the sparse result would take thrice the memory."""
    product, transposed = np.empty((left.shape[0], right.shape[0]), np.float32), right.T.tocsr()
    for start in range(0, len(product), 1_000):
        product[start : start + 1_000] = (left[start : start + 1_000] @ transposed).toarray()
    return product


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
    sample = sizes.ravel("K")[:: max(1, sizes.size // 100_000) | 1]
    return (sizes > np.quantile(sample, 1 - share) * (share < 1)).nonzero()
