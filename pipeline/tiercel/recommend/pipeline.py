"""From what is known of users to their lists: rules, candidates, blend, reranking, top k.

Validation, the test metrics, data frames, files and HTTP all get their lists here.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tiercel.errors import InputError
from tiercel.features.seen import NEW, REPEATS, barred_items, seen_items
from tiercel.job.schema import Job
from tiercel.ranking.blend import Blend
from tiercel.ranking.candidates import Candidates
from tiercel.ranking.reranker import CANDIDATES, Encoded, Reranker, reranked
from tiercel.recommend.caps import Cap, Ranked, within_caps
from tiercel.search.exact import Pairs, pairs_among
from tiercel.search.limits import Limits, best_of
from tiercel.search.popular import PopularSearch
from tiercel.signals.interface import Users
from tiercel.signals.towers import Towers
from tiercel.store.event_log import EventLog
from tiercel.store.timelines import Timelines

# Up to here, barring items user by user is cheaper than copying the rest of the catalogue.
FEW_EXCLUDED = 256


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
    only_seen: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.k, bool) or not isinstance(self.k, int | np.integer) or self.k < 1:
            raise InputError(f"k must be a whole number of at least 1, got {self.k!r}.")
        if self.only_seen and self.include_seen is False:
            raise InputError("A list cannot both hold only seen items and leave them out. Ask for one of the two.")

    def novelty(self, includes_seen: bool) -> str | None:
        """The kind of list that they ask for, from a model whose usual list `includes_seen` items or not."""
        if self.only_seen:
            return REPEATS
        return None if (includes_seen if self.include_seen is None else self.include_seen) else NEW


@dataclass(frozen=True)
class Queries:
    """Some users, as the signals and the ranker take them."""

    users: Users
    personal: np.ndarray  # [users]; nothing is known of the others, who get popular items
    barred: Pairs
    novelty: str | None = None
    only: Timelines | None = None  # the items that a list of repeats is chosen from
    candidates: Candidates | None = None  # where the blend has found them already, under the same limits

    @classmethod
    def of(cls, job: Job, log: EventLog, users: Users, personal: np.ndarray, novelty: str | None) -> "Queries":
        """For users with the events `log`."""
        only = seen_items(log) if novelty == REPEATS else None
        return cls(users, personal, barred_items(job, log, novelty), novelty, only)

    def limits(self, options: ListOptions, items: int) -> Limits:
        """Their own, with the options' rules."""
        return Limits(*restrictions(options, self.barred, len(self.personal), items), self.only)

    @classmethod
    def of_baskets(cls, baskets: Timelines, towers: Towers) -> "Queries":
        """A basket's own items are barred."""
        return cls(towers.as_users(baskets), baskets.lengths > 0, (baskets.rows, baskets.item_nums))

    def take(self, rows: np.ndarray) -> "Queries":
        """The users at these rising positions."""
        chosen = np.bincount(rows, minlength=len(self.personal)) > 0
        only = None if self.only is None else self.only.take(rows)
        found, barred = self.candidates and self.candidates.take(rows), pairs_among(self.barred, chosen)
        return Queries(self.users.take(rows), self.personal[rows], barred, self.novelty, only, found)


@dataclass(frozen=True)
class Lists:
    """Users' lists, best first."""

    item_nums: np.ndarray  # [users, k], ending in -1 where a list is shorter
    scores: np.ndarray  # [users, k]
    personal: np.ndarray  # [users]; the others got popular items


@dataclass(frozen=True)
class ListMaker:
    """Makes one model's lists."""

    blend: Blend
    popular: PopularSearch
    reranker: Reranker | None = None

    @property
    def items(self) -> int:
        """The size of the catalogue."""
        return self.blend.items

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
        bonuses, alone = self.bonuses(queries.users.take(rows), nums[rows, :CANDIDATES]), bool(reranker.goal.objectives)

        def with_weight(weight: float) -> Lists:
            new_nums, new_scores = nums.copy(), scores.copy()
            new_nums[rows], new_scores[rows] = reranked(nums[rows], scores[rows], weight * bonuses, alone)
            return Lists(new_nums[:, :k], new_scores[:, :k], personal)

        return [with_weight(weight) if weight else plain for weight in rerank_weights]

    def bonuses(self, users: Users, item_nums: np.ndarray) -> np.ndarray:
        """[users, candidates]: what the ranker adds to the scores of `item_nums`, before its weight."""
        return np.sum(list(self.terms(users, item_nums).values()), axis=0)

    def terms(self, users: Users, item_nums: np.ndarray) -> Encoded:
        """The same, by label."""
        assert self.reranker is not None
        parts = self.blend.parts(users, item_nums) if self.reranker.of_candidates else None
        return self.reranker.terms(users.features, item_nums, parts)

    def _candidates(self, queries: Queries, options: ListOptions, depth: int) -> tuple[np.ndarray, np.ndarray]:
        personal, count = queries.personal, len(queries.personal)
        if personal.all():
            return self._personal(queries, options, depth)
        nums, scores = np.full((count, depth), -1, np.int32), np.full((count, depth), -np.inf, np.float32)
        if personal.any():
            nums[personal], scores[personal] = self._personal(queries.take(np.flatnonzero(personal)), options, depth)
        if queries.only is None:  # Of whom nothing is known, nothing is seen.
            limits = queries.limits(options, self.items)
            others, barred = ~personal, pairs_among(limits.barred, ~personal)
            nums[others], scores[others] = self.popular.search(others.sum(), depth, barred, limits.allowed)
        return nums, scores

    def _personal(self, queries: Queries, options: ListOptions, depth: int) -> Ranked:
        blend = self.blend.for_list(queries.novelty)
        if found := queries.candidates:
            return best_of(found.item_nums, found.scores(blend.weights), depth)
        return blend.search(queries.users, depth, queries.limits(options, self.items))


def restrictions(options: ListOptions, own: Pairs, rows: int, items: int) -> tuple[Pairs, np.ndarray | None]:
    """What is barred to each row, with `own` among it, and what is allowed to all."""
    allowed = None if options.allow is None else options.allow[options.allow >= 0]
    if options.exclude is None:
        return own, allowed
    if allowed is not None or len(options.exclude) > FEW_EXCLUDED:
        return own, np.setdiff1d(np.arange(items) if allowed is None else allowed, options.exclude)
    all_rows = np.append(own[0], np.arange(rows).repeat(len(options.exclude)))
    order = all_rows.argsort(kind="stable")
    return (all_rows[order], np.append(own[1], np.tile(options.exclude, rows))[order]), None
