"""Approximate search through FAISS, for large catalogues.

Items are clustered, and a query scans the best clusters in 8-bit form. That only shortlists: the scores are exact.
"""

import math
from types import ModuleType
from typing import Any

import numpy as np

from tiercel.errors import InputError
from tiercel.evaluate.top_k import ExactSearch, Pairs, pairs_among

TARGET_RECALL = 0.975
MEASURED_K = 10
MEASURED_USERS = 500
MAX_SHORTLIST = 2_048
_POINTS_PER_CLUSTER = 48
_MARGIN = 16


def import_faiss() -> ModuleType:
    try:
        import faiss
    except ImportError:
        remedy = 'Run `pip install ".[faiss]"` in the checkout, or `make setup-all`.'
        raise InputError(f"`retrieval.index: faiss` needs FAISS. {remedy}") from None
    return faiss


def build_index(items: np.ndarray, users: np.ndarray, seed: int) -> tuple[bytes, dict[str, Any]]:
    """The index, and its record. One sample of users sets how much is scanned; another measures the recall."""
    faiss = import_faiss()
    items = np.ascontiguousarray(items, dtype=np.float32)
    clusters = max(1, min(int(4 * math.sqrt(len(items))), len(items) // _POINTS_PER_CLUSTER))
    # Clusters are formed by distance, which keeps them tight and even, and then chosen by dot product.
    centres = faiss.IndexFlatL2(items.shape[1])
    index = faiss.IndexIVFScalarQuantizer(
        centres, items.shape[1], clusters, faiss.ScalarQuantizer.QT_8bit, faiss.METRIC_INNER_PRODUCT
    )
    index.cp.spherical, index.cp.seed = False, seed
    index.cp.min_points_per_centroid, index.cp.max_points_per_centroid = 1, _POINTS_PER_CLUSTER
    index.train(items)
    index.add(items)
    centres.metric_type = faiss.METRIC_INNER_PRODUCT

    chosen = np.random.default_rng(seed).choice(len(users), min(len(users), 2 * MEASURED_USERS), replace=False)
    tuning, measured = users[chosen[: math.ceil(len(chosen) / 2)]], users[chosen[len(chosen) // 2 :]]
    exact = ExactSearch(items)
    approximate = IndexSearch(index, exact)

    def recall(queries: np.ndarray, truth: np.ndarray) -> float:
        # By score, so that an item that ties with the true one counts.
        return float((approximate.search(queries, MEASURED_K)[1] >= truth[:, -1:]).mean())

    truth = exact.search(tuning, MEASURED_K)[1]
    while index.nprobe < clusters and recall(tuning, truth) < TARGET_RECALL:
        index.nprobe = min(clusters, math.ceil(index.nprobe * 1.3))
    record = {
        f"recall@{MEASURED_K}": recall(measured, exact.search(measured, MEASURED_K)[1]),
        "users_measured": len(measured),
        "clusters": clusters,
        "clusters_scanned": index.nprobe,
    }
    return faiss.serialize_index(index).tobytes(), record


class IndexSearch:
    """As `ExactSearch`, which it falls back on for an allow-list and wherever the index finds too few items."""

    def __init__(self, index: Any, exact: ExactSearch) -> None:
        self._index, self._exact = index, exact

    @classmethod
    def load(cls, content: Any, exact: ExactSearch) -> "IndexSearch":
        return cls(import_faiss().deserialize_index(np.frombuffer(content, np.uint8)), exact)

    def search(
        self, queries: np.ndarray, k: int, exclude: Pairs | None = None, allowed: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        if allowed is not None:
            return self._exact.search(queries, k, exclude, allowed)
        queries = np.ascontiguousarray(queries, dtype=np.float32)
        exclude = exclude or (np.empty(0, np.int64), np.empty(0, np.int64))
        nums, scores = np.full((len(queries), k), -1, np.int32), np.empty((len(queries), k), np.float32)
        # A query's shortlist depends on that query alone, so that one user and many agree.
        sizes = 2 ** np.ceil(np.log2(k + _MARGIN + np.bincount(exclude[0], minlength=len(queries)))).astype(int)
        for size in np.unique(sizes[sizes <= MAX_SHORTLIST]):
            part = sizes == size
            found = self._index.search(queries[part], int(size))[1]
            rows, barred = pairs_among(exclude, part)
            rows, barred = rows[barred >= 0].astype(np.int64), barred[barred >= 0]
            found[np.isin((np.arange(len(found))[:, None] << 32) + found, (rows << 32) + barred)] = -1
            nums[part], scores[part] = self._exact.best_of(queries[part], found, k)
        if (short := nums[:, -1] < 0).any():
            nums[short], scores[short] = self._exact.search(queries[short], k, pairs_among(exclude, short))
        return nums, scores
