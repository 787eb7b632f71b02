"""Signals that add up, over a user's items, a weight for each other item."""

from abc import abstractmethod
from collections.abc import Callable, Mapping

import numpy as np
import scipy.sparse

from tiercel.search.exact import Pairs
from tiercel.signals.interface import Evidence, Histories, Signal
from tiercel.signals.ridge import Matrix, fit_ridge
from tiercel.signals.sparse import SparseScores, events_matrix
from tiercel.store.timelines import Timelines

ITEM_TO_ITEM_PENALTIES = (200.0, 700.0, 60.0)  # the default first
NEXT_ITEM_PENALTY = 150.0
MOST_ITEMS_OF_A_USER = 1_000
# A decay is cut off after this many of its spans.
_SPANS = 3
_MOST_WINDOW_ENTRIES = 20_000_000
_LEADERS = 10
_MOST_PARTNERS, _ITEMS_AT_ONCE = 6_000_000, 500


class LinearSignal(Signal):
    """Its arrays are the sparse weights [items, items], from a user's item to a recommended one."""

    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        super().__init__(arrays)
        self.items = len(arrays["bounds"]) - 1
        self._weights = Matrix((arrays["weights"], arrays["item_nums"], arrays["bounds"]), (self.items, self.items))

    @abstractmethod
    def inputs(self, timelines: Timelines) -> Matrix:
        """[users, items]: how much each of a user's items counts."""

    def scores(self, timelines: Timelines) -> SparseScores:
        """Each user's scores for the items that their own are linked to."""
        product = self.inputs(timelines) @ self._weights
        return SparseScores(product.indptr, product.indices, product.data, self.items)

    def strongest_links(self, timeline: Timelines, item_nums: np.ndarray) -> np.ndarray:
        """For each of `item_nums`, the item of one user that adds most to its score."""
        own = self.inputs(timeline)
        return own.indices[(self._weights[own.indices][:, item_nums].toarray() * own.data[:, None]).argmax(axis=0)]

    def evidence(self, histories: Histories) -> Evidence:
        return _LinearEvidence(self.scores(histories.timelines), histories.timelines)


class ItemToItem(LinearSignal):
    """EASE (Steck, 2019): each item is regressed on the user's others, in any order."""

    name = "item_to_item"

    @classmethod
    def fit(cls, timelines: Timelines, items: int, penalty: float, on_progress: Callable[[int], None]) -> "ItemToItem":
        """A user's weight falls with the root of their items, or the heaviest users would decide every link."""
        met = _items_met(timelines, items)
        sizes = met.getnnz(axis=1)
        weights = np.maximum(sizes, 1) ** -0.5
        weights /= max(weights @ sizes, 1) / max(sizes.sum(), 1)
        met.data *= np.sqrt(weights).repeat(sizes)
        return cls(_arrays_of(fit_ridge(met, None, penalty, on_progress)))

    def inputs(self, timelines: Timelines) -> Matrix:
        return _items_met(timelines, self.items)


class CoOccurrence(LinearSignal):
    """How many baskets have both items. In a large catalogue, only each item's commonest partners are kept."""

    name = "co_occurrence"

    @classmethod
    def fit(cls, timelines: Timelines, items: int) -> "CoOccurrence":
        """Each timeline is a basket."""
        met = events_matrix(timelines.last(MOST_ITEMS_OF_A_USER), items)
        by_item, parts = met.T.tocsr(), []
        kept = max(_MOST_PARTNERS // max(np.count_nonzero(by_item.getnnz(axis=1)), 1), 10)
        for start in range(0, items, _ITEMS_AT_ONCE):
            counts = by_item[start : start + _ITEMS_AT_ONCE] @ met
            rows = np.arange(counts.shape[0]).repeat(counts.getnnz(axis=1))
            counts.data[counts.indices == rows + start] = 0
            order = np.lexsort([-counts.data, rows])
            counts.data[order[np.arange(len(rows)) - counts.indptr[rows] >= kept]] = 0
            counts.eliminate_zeros()
            parts.append(counts)
        return cls(_arrays_of(scipy.sparse.vstack(parts, "csr")))

    def inputs(self, timelines: Timelines) -> Matrix:
        return events_matrix(timelines.last(MOST_ITEMS_OF_A_USER), self.items)


class NextItem(LinearSignal):
    """A regression from the items before a cut in a timeline to those after it. Each counts less the further it is."""

    name = "next_item"

    @classmethod
    def fit(cls, timelines: Timelines, items: int, on_progress: Callable[[int], None]) -> "NextItem":
        """Where users have few events, the last one decides. Where they have many, one says little."""
        lengths = timelines.lengths[timelines.lengths > 1]
        typical = np.median(lengths) if len(lengths) else 0
        back, ahead = float(np.clip(typical / 3, 2, 15)), float(np.clip(typical / 5, 1, 10))
        # Cuts that lie close give nearly the same example.
        stride = max(1, int(ahead // 2), int(len(timelines.item_nums) * _SPANS * back // _MOST_WINDOW_ENTRIES))
        has_earlier = timelines.ages < timelines.lengths[timelines.rows] - 1
        cuts = np.flatnonzero(has_earlier & (timelines.ages % stride == 0))
        before, after = _window(timelines, cuts - 1, -back, items), _window(timelines, cuts, ahead, items)
        penalty = NEXT_ITEM_PENALTY * back / 2 / stride  # as the squares of an event's weights add up
        return cls({**_arrays_of(fit_ridge(before, after, penalty, on_progress)), "span": np.array([back])})

    def inputs(self, timelines: Timelines) -> Matrix:
        span = float(self.arrays["span"][0])
        latest = timelines.last(int(np.ceil(_SPANS * span)))
        return events_matrix(latest, self.items, np.exp(-latest.ages / span) * _strengths(latest))


class _LinearEvidence(Evidence):
    """Scores are measured against the user's leading ones, since their scale goes with the length of the history."""

    def __init__(self, scores: SparseScores, timelines: Timelines) -> None:
        self._scores = scores
        leaders = scores.scores_of(scores.best(_LEADERS, (timelines.rows, timelines.item_nums)))
        self._scales = np.maximum(leaders.mean(axis=1, keepdims=True), np.float32(1e-6))

    def candidates(self, count: int, barred: Pairs, allowed: np.ndarray | None) -> np.ndarray:
        return self._scores.best(count, barred, allowed)

    def features(self, item_nums: np.ndarray) -> np.ndarray:
        scores = self._scores.scores_of(item_nums)
        relative = scores / self._scales
        return np.arcsinh(np.stack([relative, 8 * relative, 100 * scores], axis=2))


def _strengths(timelines: Timelines) -> np.ndarray | float:
    """[events]. A regression squares its inputs, so an event enters as the root of its weight."""
    return 1.0 if timelines.weights is None else np.sqrt(timelines.weights)


def _items_met(timelines: Timelines, items: int) -> Matrix:
    """[users, items]: 1, or with weights the root of their sum."""
    latest = timelines.last(MOST_ITEMS_OF_A_USER)
    return events_matrix(latest, items, latest.weights).sqrt()


def _window(timelines: Timelines, firsts: np.ndarray, span: float, items: int) -> Matrix:
    """[examples, items]: the events from each of `firsts` on, or back if `span` is negative, with falling weights."""
    steps = np.arange(np.ceil(_SPANS * abs(span)), dtype=np.int32)
    events, users = firsts.astype(np.int32)[:, None] + steps * int(np.sign(span)), timelines.rows[firsts]
    inside = (events >= timelines.bounds[users, None]) & (events < timelines.bounds[users + 1, None])
    weights = np.broadcast_to(np.exp(-steps / abs(span)).astype(np.float32), events.shape)[inside]
    if timelines.weights is not None:
        weights = weights * np.sqrt(timelines.weights[events[inside]])
    bounds = np.concatenate([[0], inside.sum(axis=1).cumsum()])
    return events_matrix(Timelines(bounds, timelines.item_nums[events[inside]]), items, weights)


def _arrays_of(weights: scipy.sparse.csr_matrix) -> dict[str, np.ndarray]:
    return {"weights": weights.data, "item_nums": weights.indices, "bounds": weights.indptr}
