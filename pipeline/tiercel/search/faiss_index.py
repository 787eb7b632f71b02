"""Approximate search through FAISS, for large catalogues.

Items are clustered, and a query scans the best clusters in a 4-bit code. That only shortlists: the scores are exact.
"""

import math
from types import ModuleType
from typing import Any

import numpy as np

from tiercel.errors import InputError
from tiercel.search.exact import ExactSearch, Pairs, pairs_among

TARGET_RECALL = 0.975
MEASURED_K = 10
MEASURED_USERS = 500
MAX_SHORTLIST = 8_192
_POINTS_PER_CLUSTER = 48
_MIN_TRAINING_POINTS = 1_024
_SHORTLISTED_AT_ONCE = 1 << 19
_WORTHWHILE_GAIN = 0.002


def import_faiss() -> ModuleType:
    """FAISS, or an InputError that says how to install it."""
    try:
        import faiss
    except ImportError:
        remedy = 'Run `pip install ".[faiss]"` in the checkout, or `make setup-all`.'
        raise InputError(f"`retrieval.index: faiss` needs FAISS. {remedy}") from None
    return faiss


def build_index(items: np.ndarray, users: np.ndarray, seed: int) -> tuple[bytes, dict[str, Any]]:
    """The index, and its record. One sample of users sets how much is scanned; another measures the recall."""
    rng = np.random.default_rng(seed)
    index, exact = _clustered(_padded(items), rng), ExactSearch(items)
    chosen = rng.choice(len(users), min(len(users), 2 * MEASURED_USERS), replace=False)
    tuning, measured = users[chosen[: math.ceil(len(chosen) / 2)]], users[chosen[len(chosen) // 2 :]]
    breadth = 16

    def recall(queries: np.ndarray, truth: np.ndarray) -> float:
        # By score, so that an item that ties with the true one counts.
        return float((IndexSearch(index, breadth, exact).search(queries, MEASURED_K)[1] >= truth[:, -1:]).mean())

    truth, before = exact.search(tuning, MEASURED_K)[1], -1.0
    while (reached := recall(tuning, truth)) < TARGET_RECALL:
        stuck = index.nprobe == index.nlist or 0 <= reached - before < _WORTHWHILE_GAIN
        if stuck and breadth * MEASURED_K <= MAX_SHORTLIST:
            breadth, before = breadth * 2, -1.0
        elif index.nprobe < index.nlist:
            index.nprobe, before = min(index.nlist, math.ceil(index.nprobe * 1.3)), reached
        else:
            break
    record = {
        f"recall@{MEASURED_K}": recall(measured, exact.search(measured, MEASURED_K)[1]),
        "users_measured": len(measured),
        "clusters": index.nlist,
        "clusters_scanned": index.nprobe,
        "breadth": breadth,
    }
    return import_faiss().serialize_index(index).tobytes(), record


def _clustered(items: np.ndarray, rng: np.random.Generator) -> Any:
    faiss, (count, dim) = import_faiss(), items.shape
    clusters = max(1, min(int(2 * math.sqrt(count)), count // _POINTS_PER_CLUSTER))
    # Clusters are formed by distance, which keeps them tight and even, and later chosen by dot product.
    centres = faiss.IndexFlatL2(dim)
    index = faiss.IndexIVFPQFastScan(centres, dim, clusters, dim // 2, 4, faiss.METRIC_INNER_PRODUCT)
    index.by_residual, index.cp.spherical = True, False
    points = max(clusters * _POINTS_PER_CLUSTER, _MIN_TRAINING_POINTS)
    index.train(items[rng.choice(count, points, replace=points > count)])
    index.add(items)
    centres.metric_type = faiss.METRIC_INNER_PRODUCT
    index.nprobe = min(clusters, 8)
    return index


def _padded(vectors: np.ndarray) -> np.ndarray:
    """The code takes columns in pairs, and those pairs two at a time."""
    padded = np.zeros((len(vectors), vectors.shape[1] + -vectors.shape[1] % 4), np.float32)
    padded[:, : vectors.shape[1]] = vectors
    return padded


class IndexSearch:
    """As `ExactSearch`, which it falls back on for an allow-list and wherever the index finds too few items.

    `breadth` items are shortlisted for each one that is wanted.
    """

    def __init__(self, index: Any, breadth: int, exact: ExactSearch) -> None:
        self._index, self._breadth, self._exact = index, breadth, exact

    @classmethod
    def load(cls, content: Any, record: dict[str, Any], exact: ExactSearch) -> "IndexSearch":
        """From the bytes and the record that `build_index` returned."""
        return cls(import_faiss().deserialize_index(np.frombuffer(content, np.uint8)), record["breadth"], exact)

    def search(
        self, queries: np.ndarray, k: int, exclude: Pairs | None = None, allowed: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """item_nums and scores, [n, k] each, for `queries` [n, d]."""
        if allowed is not None:
            return self._exact.search(queries, k, exclude, allowed)
        queries = np.ascontiguousarray(queries, dtype=np.float32)
        exclude = exclude or (np.empty(0, np.int64), np.empty(0, np.int64))
        nums, scores = np.full((len(queries), k), -1, np.int32), np.empty((len(queries), k), np.float32)
        # A query's shortlist depends on that query alone, so that one user and many agree.
        wanted = max(k, MEASURED_K) * self._breadth + np.bincount(exclude[0], minlength=len(queries))
        sizes = 2 ** np.ceil(np.log2(wanted)).astype(int)
        for size in np.unique(sizes[sizes <= MAX_SHORTLIST]).tolist():
            turns = np.where(sizes == size, (sizes == size).cumsum() // (_SHORTLISTED_AT_ONCE // size), -1)
            for turn in np.unique(turns[turns >= 0]):
                part = turns == turn
                found = self._shortlist(queries[part], size, pairs_among(exclude, part))
                nums[part], scores[part] = self._exact.best_of(queries[part], found, k)
        if (short := nums[:, -1] < 0).any():
            nums[short], scores[short] = self._exact.search(queries[short], k, pairs_among(exclude, short))
        return nums, scores

    def _shortlist(self, queries: np.ndarray, size: int, exclude: Pairs) -> np.ndarray:
        found = self._index.search(_padded(queries), size)[1]
        if len(exclude[0]):
            barred = np.sort((exclude[0].astype(np.int64) << 32) + exclude[1])
            pairs = (np.arange(len(found))[:, None] << 32) + found
            found[barred.take(barred.searchsorted(pairs), mode="clip") == pairs] = -1
        return found
