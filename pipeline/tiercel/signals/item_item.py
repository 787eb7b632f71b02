"""A linear item-to-item model (EASE: Steck, 2019), cut to a low rank so that it fits in the towers' dot product.

Without times there is no order for the towers to exploit, and this closed form finds close pairs of items that
gradient descent is slow to learn.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import scipy.linalg
import scipy.sparse

MOST_INPUT_ITEMS = 8_000
RANK = 384
PENALTY = 150.0
_TYPICAL_BEST_SCORE = 4.0


@dataclass(frozen=True)
class ItemItem:
    """An item's score for a user is the dot product of the user's vector and its row of `outputs`."""

    inputs: np.ndarray  # [items, rank]; a user's vector is the sum over their items, scaled to unit length
    outputs: np.ndarray  # [items, rank]

    def user_vectors(self, item_nums: pa.ListArray) -> np.ndarray:
        """[users, rank], from each user's items."""
        lengths, nums = item_nums.value_lengths().to_numpy(), item_nums.flatten().to_numpy()
        shape = len(lengths), len(self.inputs)
        chosen = scipy.sparse.csr_matrix((np.ones(len(nums), np.float32), nums, np.r_[0, np.cumsum(lengths)]), shape)
        return _unit(chosen @ self.inputs)


def fit_item_item(user_nums: np.ndarray, item_nums: np.ndarray, items: int, seed: int) -> ItemItem:
    """The commonest items are the inputs, which bounds time and memory; every item is an output."""
    users = np.unique(user_nums, return_inverse=True)[1]
    met = scipy.sparse.csr_matrix(
        (np.ones(len(users), np.float32), (users, item_nums)), (users.max() + 1, items)
    ).sign()
    counts = met.getnnz(axis=0)
    head = np.argsort(-counts, kind="stable")[: np.clip((counts > 1).sum(), 1, MOST_INPUT_ITEMS)]
    known = met[:, head]
    weights = _ease_weights(known)

    # The best low-rank copy of the predictions `known @ weights` keeps their leading directions.
    rank = min(RANK, *known.shape)
    basis = np.random.default_rng(seed).standard_normal((len(head), rank), np.float32)
    for _ in range(3):
        basis = scipy.linalg.qr(weights.T @ (known.T @ (known @ (weights @ basis))), mode="economic")[0]
    inputs = np.zeros((items, rank), np.float32)
    inputs[head] = weights @ basis
    factors = met @ inputs
    gram = (factors.T @ factors).astype(np.float64)
    ridge = (1e-3 * np.trace(gram) / rank + 1e-6) * np.eye(rank)
    outputs = np.linalg.solve(gram + ridge, (met.T @ factors).T).T.astype(np.float32)
    outputs[head] = basis
    best_scores = (_unit(factors[:: max(1, len(factors) // 256)]) @ outputs.T).max(axis=1)
    return ItemItem(inputs, outputs * np.float32(_TYPICAL_BEST_SCORE / max(best_scores.mean(), 1e-6)))


def _ease_weights(met: scipy.sparse.csr_matrix) -> np.ndarray:
    gram = np.empty((met.shape[1], met.shape[1]), np.float32)
    by_item = met.T.tocsr()
    for start in range(0, len(gram), 1_000):
        gram[start : start + 1_000] = (by_item[start : start + 1_000] @ met).toarray()
    gram[np.diag_indices_from(gram)] += PENALTY
    factor = scipy.linalg.cholesky(gram.T, overwrite_a=True, check_finite=False)
    inverse = scipy.linalg.lapack.spotri(factor, overwrite_c=True)[0]
    inverse += np.triu(inverse, 1).T
    inverse /= -inverse.diagonal()
    np.fill_diagonal(inverse, 0)
    return inverse


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), np.float32(1e-6))
