"""From what is known of users to their lists: rules, candidates, blend, reranking, top k.

Validation, the test metrics, data frames, files and HTTP all get their lists here.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from tiercel.bundle.candidate_ranking import SIGNAL_SCORES, CandidateRanking
from tiercel.errors import InputError
from tiercel.recommend.caps import Cap, Ranked, within_caps
from tiercel.search.exact import Pairs, pairs_among
from tiercel.search.popular import PopularSearch
from tiercel.signals.blend import Blend
from tiercel.signals.interface import Histories
from tiercel.store.timelines import Timelines

Encoded = dict[str, np.ndarray]

CANDIDATES = 50  # that the ranker reorders
RERANKED_USERS_AT_ONCE = 256
# Up to here, barring items user by user is cheaper than copying the rest of the catalogue.
FEW_EXCLUDED = 256
_BASKET_VECTOR_LENGTH = 5.0  # about that of a user's


@dataclass(frozen=True)
class ListOptions:
    """What the lists may hold. `exclude` and `allow` are item_nums, for all users alike."""

    k: int
    include_seen: bool | None = None
    exclude: np.ndarray | None = None
    allow: np.ndarray | None = None
    caps: Sequence[Cap] = ()
    context: Encoded | None = None  # one row of the features of an event
    explain: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.k, bool) or not isinstance(self.k, int | np.integer) or self.k < 1:
            raise InputError(f"k must be a whole number of at least 1, got {self.k!r}.")


@dataclass(frozen=True)
class Queries:
    """Some users, as the search and the ranker take them."""

    vectors: np.ndarray  # [users, dim]
    personal: np.ndarray  # [users]; nothing is known of the others, who get popular items
    barred: Sequence[Pairs | None] = ()  # such as each user's seen items
    features: Encoded = field(default_factory=dict)  # for the ranker
    histories: Histories | None = None  # for the blend

    @classmethod
    def of_baskets(cls, baskets: Timelines, item_vectors: np.ndarray) -> "Queries":
        """A basket's vector points to the middle of its items' embeddings. Its own items are barred."""
        sums = np.zeros((len(baskets), item_vectors.shape[1]), np.float32)
        np.add.at(sums, baskets.rows, item_vectors[baskets.item_nums])
        sums *= _BASKET_VECTOR_LENGTH / np.maximum(np.linalg.norm(sums[:, :-1], axis=1, keepdims=True), 1e-6)
        sums[:, -1] = 1
        return cls(sums, baskets.lengths > 0, [(baskets.rows, baskets.item_nums)], histories=Histories(baskets))

    def take(self, rows: np.ndarray) -> "Queries":
        """The users at these rising positions."""
        chosen = np.bincount(rows, minlength=len(self.personal)) > 0
        barred = [pairs_among(pairs, chosen) for pairs in self.barred if pairs]
        features = {name: values[rows] for name, values in self.features.items()}
        histories = self.histories and self.histories.take(rows)
        return Queries(self.vectors[rows], self.personal[rows], barred, features, histories)


@dataclass(frozen=True)
class Lists:
    """Users' lists, best first."""

    item_nums: np.ndarray  # [users, k], ending in -1 where a list is shorter
    scores: np.ndarray  # [users, k]
    personal: np.ndarray  # [users]; the others got popular items


@dataclass(frozen=True)
class Reranker:
    """A ranker, with what it needs to score any item for a user before any event has happened."""

    predict: Callable[[Encoded], np.ndarray]  # the first label's probability or value, [rows]
    label_kind: str
    items: Mapping[str, np.ndarray]  # every item's features
    context: Encoded  # one row of the features of an event, for users who bring none
    of_candidates: CandidateRanking | None = None  # for a ranker without a label, which reads the blend's parts

    def bonuses(self, users: Encoded, item_nums: np.ndarray, parts: np.ndarray | None = None) -> np.ndarray:
        """[users, candidates]: what is added to the retrieval scores, before its weight.

        The retrieval score is a log-probability of meeting the item, so adding the log-probability of liking it gives
        that of both. A regression label is added as it is.
        """
        predicted = np.zeros(item_nums.shape, np.float32)
        for start in range(0, len(item_nums), RERANKED_USERS_AT_ONCE):
            rows, places = (item_nums[start : start + RERANKED_USERS_AT_ONCE] >= 0).nonzero()
            rows += start
            features = {name: values.repeat(len(rows), axis=0) for name, values in self.context.items()}
            features |= {name: values[rows] for name, values in users.items()}
            features |= {name: values[item_nums[rows, places]] for name, values in self.items.items()}
            if self.of_candidates and parts is not None:
                features[SIGNAL_SCORES] = self.of_candidates.signal_scores(parts[rows, places])
            predicted[rows, places] = self.predict(features)
        return np.log(np.maximum(predicted, 1e-7)) if self.label_kind == "binary" else predicted


@dataclass(frozen=True)
class ListMaker:
    """Makes one model's lists."""

    blend: Blend
    popular: PopularSearch
    reranker: Reranker | None = None

    @property
    def items(self) -> int:
        """The size of the catalogue."""
        return len(self.blend.item_vectors)

    def top(self, queries: Queries, options: ListOptions, rerank_weight: float = 0.0) -> Lists:
        """The lists under all of the options' rules."""
        if not options.caps:
            return self.lists(queries, options, [rerank_weight])[0]

        def ranked(rows: np.ndarray, depth: int) -> Ranked:
            (lists,) = self.lists(queries.take(rows), replace(options, k=depth), [rerank_weight])
            return lists.item_nums, lists.scores

        found = within_caps(ranked, len(queries.personal), min(options.k, self.items), options.caps, options.allow)
        return Lists(*found, queries.personal)

    def lists(self, queries: Queries, options: ListOptions, rerank_weights: Sequence[float] = (0.0,)) -> list[Lists]:
        """The lists, before any caps, with each weight for the ranker. The search and the ranker run only once."""
        k, personal = min(options.k, self.items), queries.personal
        reranker = self.reranker if any(rerank_weights) else None
        nums, scores = self._candidates(queries, options, max(k, CANDIDATES) if reranker else k)
        plain = Lists(nums[:, :k], scores[:, :k], personal)
        if reranker is None:
            return [plain] * len(rerank_weights)
        rows = np.flatnonzero(personal & (nums[:, 0] >= 0))
        own, heads = queries.take(rows), nums[rows, :CANDIDATES]
        parts = self.blend.parts(own.vectors, own.histories, heads) if reranker.of_candidates else None
        bonuses = reranker.bonuses(own.features, heads, parts)

        def reranked(weight: float) -> Lists:
            new_nums, new_scores = nums.copy(), scores.copy()
            new_nums[rows], new_scores[rows] = _reordered(nums[rows], scores[rows], weight * bonuses)
            return Lists(new_nums[:, :k], new_scores[:, :k], personal)

        return [reranked(weight) if weight else plain for weight in rerank_weights]

    def _candidates(self, queries: Queries, options: ListOptions, depth: int) -> tuple[np.ndarray, np.ndarray]:
        personal, users = queries.personal, len(queries.personal)
        barred, allowed = restrictions(options, queries.barred, users, self.items)
        if personal.all():
            return self.blend.search(queries.vectors, queries.histories, depth, barred, allowed)
        nums, scores, others = np.empty((users, depth), np.int32), np.empty((users, depth), np.float32), ~personal
        histories = queries.histories.take(np.flatnonzero(personal)) if queries.histories else None
        own = self.blend.search(queries.vectors[personal], histories, depth, pairs_among(barred, personal), allowed)
        nums[personal], scores[personal] = own
        nums[others], scores[others] = self.popular.search(others.sum(), depth, pairs_among(barred, others), allowed)
        return nums, scores


def restrictions(
    options: ListOptions, own: Sequence[Pairs | None], rows: int, items: int
) -> tuple[Pairs, np.ndarray | None]:
    """What is barred to each row, with `own` among it, and what is allowed to all."""
    barred = [pairs for pairs in own if pairs is not None]
    allowed = None if options.allow is None else options.allow[options.allow >= 0]
    if options.exclude is not None:
        if allowed is None and len(options.exclude) <= FEW_EXCLUDED:
            barred.append((np.arange(rows).repeat(len(options.exclude)), np.tile(options.exclude, rows)))
        else:
            allowed = np.setdiff1d(np.arange(items) if allowed is None else allowed, options.exclude)
    if len(barred) == 1:
        return barred[0], allowed
    all_rows = np.concatenate([np.empty(0, int), *(rows for rows, _ in barred)])
    all_nums = np.concatenate([np.empty(0, int), *(nums for _, nums in barred)])
    order = all_rows.argsort(kind="stable")
    return (all_rows[order], all_nums[order]), allowed


def _reordered(nums: np.ndarray, scores: np.ndarray, bonuses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Only the first candidates move, so a longer list begins as a shorter one does. Absent ones (-1) stay last."""
    head = nums[:, :CANDIDATES]
    combined = np.where(head >= 0, scores[:, :CANDIDATES] + bonuses, -np.inf).astype(np.float32)
    order = np.argsort(-combined, axis=1, kind="stable")
    head, combined = np.take_along_axis(head, order, axis=1), np.take_along_axis(combined, order, axis=1)
    # The rest keep their order and their gaps, below the last reranked score.
    tail, tail_scores = nums[:, CANDIDATES:], scores[:, CANDIDATES:].copy()
    longer = (tail >= 0).any(axis=1)
    tail_scores[longer] = combined[longer, -1:] + (tail_scores[longer] - scores[longer, CANDIDATES - 1, None])
    return np.hstack([head, tail]), np.hstack([combined, tail_scores])
