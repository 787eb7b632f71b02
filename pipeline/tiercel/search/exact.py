"""Exact top-k by dot product, in bounded memory.

A matrix product only shortlists. Its rounding depends on the shape of the batch, so the shortlist is scored again
row by row: one user and many users then get the same items with the same scores, to the last bit.
"""

import math
from functools import cached_property

import numpy as np
import pyarrow as pa

from tiercel.threads import in_threads

BLOCK_ITEMS = 32_768
BLOCK_SCORES = 1 << 22
RESCORED_AT_ONCE = 2_048
SMALL_CATALOGUE = 1 << 24  # numbers

_NOTHING = np.uint64(2**64 - 1)
_LOWEST = np.finfo(np.float32).min
_EPSILON = np.finfo(np.float32).eps

Pairs = tuple[np.ndarray, np.ndarray]
"""Query rows in rising order, and an item_num for each."""


def top_k(
    queries: np.ndarray,
    items: np.ndarray,
    k: int,
    exclude: pa.ListArray | None = None,
    allowed: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """The best `k` of `items` [m, d] for each of `queries` [n, d], as item_nums [n, k] and scores [n, k].

    `exclude` lists item_nums for each query. `allowed` is a mask [m] or item_nums, for all queries.
    Ties go to the lower item_num. A list that is too short ends in -1, with a score of minus infinity.
    """
    return ExactSearch(items).search(queries, k, None if exclude is None else pairs_of(exclude), allowed)


def pairs_of(lists: pa.ListArray | pa.ChunkedArray) -> Pairs:
    """A list of item_nums for each row, as pairs."""
    if isinstance(lists, pa.ChunkedArray):
        lists = lists.combine_chunks()
    lengths = lists.value_lengths().fill_null(0).to_numpy()
    return np.repeat(np.arange(len(lists), dtype=np.int32), lengths), lists.flatten().fill_null(-1).to_numpy()


def pairs_among(pairs: Pairs, chosen: np.ndarray) -> Pairs:
    """The pairs of the rows that a mask chooses, with those rows numbered from 0."""
    kept = chosen[pairs[0]]
    return (chosen.cumsum() - 1)[pairs[0][kept]], pairs[1][kept]


def products_of(queries: np.ndarray, items: np.ndarray, item_nums: np.ndarray) -> np.ndarray:
    """Each query's scores for its own `item_nums` [n, c], as a search gives them. That of a -1 means nothing."""
    rows = np.arange(len(queries)).repeat(item_nums.shape[1])
    return _rescore(np.asarray(queries, np.float32), items, (rows, item_nums.ravel())).reshape(item_nums.shape)


class ExactSearch:
    """`top_k` for many calls on one catalogue. `for_requests` spends a second copy of it on faster single queries."""

    relative_speed = 1  # for deciding how much search an export can afford

    def __init__(self, items: np.ndarray, for_requests: bool = False) -> None:
        self._items = np.ascontiguousarray(items, dtype=np.float32)
        self._for_requests = for_requests and self._items.size <= SMALL_CATALOGUE
        # Times a query's norm, this is twice the most by which two ways of summing one dot product can differ.
        self._slack = float(2 * self._items.shape[1] * _EPSILON * _norms(self._items).max(initial=0))

    def search(
        self, queries: np.ndarray, k: int, exclude: Pairs | None = None, allowed: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """As `top_k`, with `exclude` as pairs."""
        queries = np.ascontiguousarray(queries, dtype=np.float32)
        rows, nums = exclude or (np.empty(0, np.int32), np.empty(0, np.int32))
        if len(queries) == 1 and 0 < k < len(self._items) and self._for_requests:
            return self._search_one(queries, k, nums, allowed)
        if allowed is not None:
            return self._search_among(queries, k, rows, nums, allowed)
        keys = np.full((len(queries), k), _NOTHING)
        step = BLOCK_SCORES // max(min(len(self._items), BLOCK_ITEMS), 4_096)
        starts = range(0, len(queries) if k else 0, step)

        def fill(start: int) -> None:
            first, last = rows.searchsorted(np.array([start, start + step], rows.dtype))
            part = slice(start, start + step)
            self._fill(keys[part], queries[part], rows[first:last] - start, nums[first:last])

        list(in_threads(fill, starts))
        return _unpack(keys)

    def slack_of(self, queries: np.ndarray) -> np.ndarray:
        """For each query, twice the most by which rounding can move one of its scores."""
        return _norms(queries) * self._slack

    def best_of(self, queries: np.ndarray, shortlists: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """The top k of each query's own distinct item_nums [n, c], where -1 is no item."""
        keys = np.full((len(queries), k), _NOTHING)
        rows, nums = (shortlists >= 0).nonzero()[0], shortlists[shortlists >= 0]
        _merge(keys, rows, _pack(_rescore(queries, self._items, (rows, nums)), nums))
        return _unpack(keys)

    @cached_property
    def _columns(self) -> np.ndarray:
        """BLAS multiplies one vector by this layout in half the time."""
        return self._items.T.copy()

    def _search_one(
        self, query: np.ndarray, k: int, barred: np.ndarray, allowed: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """`_fill` for a single request, where each call into NumPy counts."""
        scores = query[0] @ self._columns
        if allowed is not None:
            everyones, scores = scores, np.full_like(scores, -np.inf)
            scores[allowed] = everyones[allowed]
        scores[barred[(barred >= 0) & (barred < len(scores))]] = -np.inf
        groups = math.isqrt(len(scores) * k)
        maxima = scores[: len(scores) // groups * groups].reshape(-1, groups).max(axis=0)
        maxima.partition(groups - k)
        threshold = max(maxima[groups - k] - self.slack_of(query)[0], _LOWEST)
        found = (scores >= threshold).nonzero()[0]
        exact = _rescore(query, self._items, (np.zeros(len(found), int), found))
        order = (-exact).argsort(kind="stable")[:k]
        nums, best = np.full((1, k), -1, np.int32), np.full((1, k), -np.inf, np.float32)
        nums[0, : len(order)], best[0, : len(order)] = found[order], exact[order]
        return nums, best

    def _search_among(
        self, queries: np.ndarray, k: int, rows: np.ndarray, nums: np.ndarray, allowed: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        kept = np.flatnonzero(allowed) if allowed.dtype == bool else np.unique(allowed).astype(np.int64)
        padded = np.append(kept, -1).astype(np.int32)
        places = kept.searchsorted(nums)
        inside = (padded[places] == nums) & (nums >= 0)
        found, scores = self._among(self._items[kept]).search(queries, k, (rows[inside], places[inside]))
        return padded[found], scores

    def _among(self, items: np.ndarray) -> "ExactSearch":
        return ExactSearch(items)

    def _fill(self, best: np.ndarray, queries: np.ndarray, rows: np.ndarray, nums: np.ndarray) -> None:
        k, total = best.shape[1], len(self._items)
        slack = self.slack_of(queries)
        blocks = math.ceil(total / max(BLOCK_ITEMS, BLOCK_SCORES // len(queries)))
        for block in range(blocks):
            start, stop = total * block // blocks, total * (block + 1) // blocks
            items = self._items[start:stop]
            inside = (nums >= start) & (nums < stop)
            floor = _unpack(best[:, -1])[1] if block else None
            found = _shortlist(queries, items, k, (rows[inside], nums[inside] - start), floor, slack)
            _merge(best, found[0], _pack(_rescore(queries, items, found), found[1] + start))


def _norms(vectors: np.ndarray) -> np.ndarray:
    norms = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    if not np.isfinite(norms).all():
        raise ValueError("expected finite vectors, got NaN or infinity")
    return norms


def _shortlist(
    queries: np.ndarray, items: np.ndarray, k: int, exclude: Pairs, floor: np.ndarray | None, slack: np.ndarray
) -> Pairs:
    """Every item that may be in the top k, and few others.

    The items are dealt into groups. At least k scores reach the k-th largest of the groups' maxima, so that is a
    threshold, and only the groups that reach it need to be opened. So is the `floor` that earlier items have set.
    """
    depth = max(1, int(math.sqrt(len(items) / k)))
    groups = math.ceil(len(items) / depth)
    scores = np.empty((len(queries), depth * groups), np.float32)
    np.matmul(queries, items.T, out=scores[:, : len(items)])
    scores[:, len(items) :] = -np.inf
    scores[exclude] = -np.inf
    grouped = scores.reshape(len(queries), depth, groups)
    maxima = grouped.max(axis=1)
    threshold = np.maximum((-np.inf if floor is None else floor) - slack, _LOWEST)[:, None]
    if floor is None or np.count_nonzero(maxima >= threshold) > 2 * k * len(queries):
        kth = np.partition(maxima, max(groups - k, 0), axis=1)[:, max(groups - k, 0)]
        threshold = np.maximum(threshold, (kth - slack)[:, None])
    rows, opened = np.divmod((maxima >= threshold).ravel().nonzero()[0], groups)
    hits, levels = np.divmod((grouped[rows, :, opened] >= threshold[rows]).ravel().nonzero()[0], depth)
    return rows[hits], levels * groups + opened[hits]


def _rescore(queries: np.ndarray, items: np.ndarray, pairs: Pairs) -> np.ndarray:
    rows, nums = pairs
    scores = np.empty(len(rows), np.float32)
    for start in range(0, len(rows), RESCORED_AT_ONCE):
        part = slice(start, start + RESCORED_AT_ONCE)
        np.einsum("ij,ij->i", queries.take(rows[part], axis=0), items.take(nums[part], axis=0), out=scores[part])
    return scores


def _merge(best: np.ndarray, rows: np.ndarray, keys: np.ndarray) -> None:
    k = best.shape[1]
    counts = np.bincount(rows, minlength=len(best))
    table = np.full((len(best), k + counts.max()), _NOTHING)
    table[:, :k] = best
    table[rows, np.arange(k, k + len(rows)) - (counts.cumsum() - counts)[rows]] = keys
    table.sort(axis=1)
    best[:] = table[:, :k]


def _falling(bits: np.ndarray) -> np.ndarray:
    """Maps a float32's bits to a number that falls as the float rises, and back."""
    return bits ^ (~(bits >> 31) & 0x7FFFFFFF)


def _pack(scores: np.ndarray, nums: np.ndarray) -> np.ndarray:
    """One integer whose order is: higher score first, then lower item_num."""
    bits = _falling((scores + np.float32(0)).view(np.int32))  # adding 0 turns -0.0 into 0.0
    return (bits.astype(np.int64) << 32 | nums).view(np.uint64)


def _unpack(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    signed = keys.view(np.int64)
    nums, scores = signed.astype(np.int32), _falling((signed >> 32).astype(np.int32)).view(np.float32)
    scores[nums < 0] = -np.inf
    return nums, scores
