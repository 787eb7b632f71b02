"""A bundle's lists, by item_num: looked up where they are stored, and else made by the pipeline."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from tiercel.bundle import layout
from tiercel.bundle.contents import Bundle
from tiercel.encoding.list_columns import as_lists
from tiercel.ranking.reranker import Goal, Reranker
from tiercel.recommend.caps import Ranked, within_caps
from tiercel.recommend.pipeline import ListMaker, ListOptions, Lists, Queries, restrictions
from tiercel.recommend.requested_users import RECENT_ITEMS, DescribedUsers, RequestedUsers, describe, queries_of
from tiercel.recommend.scoring import predict
from tiercel.store.timelines import Timelines

USERS_AT_ONCE = 8_192
RESULTS_AT_ONCE = 1 << 20


def recommend_in_parts(
    bundle: Bundle, users: RequestedUsers, options: ListOptions, most_users: int | None = None
) -> Iterator[tuple[int, Lists]]:
    """The lists in bounded parts, each with the position of its first user."""
    size = max(1, min(most_users or USERS_AT_ONCE, RESULTS_AT_ONCE // min(options.k, len(bundle.retrieval.items))))
    for start in range(0, len(users.nums), size):
        yield start, recommend(bundle, users.slice(start, size), options)


def ready_lists(bundle: Bundle, user_nums: np.ndarray, options: ListOptions) -> Lists | None:
    """The stored lists of these users, if all have one and it is what `options` asks for."""
    rows = _ready_rows(bundle, user_nums, options)
    return None if rows is None or (rows < 0).any() else _stored(bundle, rows, options.k)


def recommend(bundle: Bundle, users: RequestedUsers, options: ListOptions) -> Lists:
    """Each user's list. A stored one is used where it applies: made again, its scores could differ in the last bits."""
    if users.details is None and (lists := ready_lists(bundle, users.nums, options)):
        return lists
    described = describe(bundle, users, with_features=bool(rerank_weight(bundle, options.context is not None)))
    if (rows := _ready_rows(bundle, users.nums, options)) is None:
        return _made(bundle, described, options)
    lists = _stored(bundle, rows, options.k)
    if (others := described.are_changed | (rows < 0)).any():
        found = _made(bundle, described.filter(others), options)
        lists.item_nums[others], lists.scores[others] = found.item_nums, found.scores
        lists.personal[others] = found.personal
    return lists


def similar(bundle: Bundle, item_nums: np.ndarray, options: ListOptions) -> tuple[np.ndarray, np.ndarray]:
    """Each item's nearest others, by the cosine of their learnt embeddings."""
    model, options = bundle.retrieval, among_available(bundle, options)

    def ranked(rows: np.ndarray, depth: int) -> Ranked:
        themselves = np.arange(len(rows)), item_nums[rows]
        barred, allowed = restrictions(options, themselves, len(rows), len(model.items))
        queries = model.item_embeddings[item_nums[rows]]
        return bundle.similarity.search(queries, depth, barred, allowed)

    k = min(options.k, len(model.items))
    if options.caps:
        return within_caps(ranked, len(item_nums), k, options.caps, options.allow)
    return ranked(np.arange(len(item_nums)), k)


def together(bundle: Bundle, item_nums: np.ndarray, options: ListOptions) -> Lists:
    """What completes one basket. Without sessions in the job, that is the list of a new user who chose its items."""
    model = bundle.retrieval
    if model.basket_blend is None:
        details = pa.table({RECENT_ITEMS: as_lists(model.items.ids.take(item_nums), np.array([len(item_nums)]))})
        return recommend(bundle, RequestedUsers(np.full(1, -1), details), replace(options, include_seen=False))
    queries = Queries.of_baskets(Timelines(np.array([0, len(item_nums)]), item_nums), model.blend.towers)
    return ListMaker(model.basket_blend, model.popular).top(queries, among_available(bundle, options))


def among_available(bundle: Bundle, options: ListOptions) -> ListOptions:
    """No list holds an item that fails `items.available`, whatever else a call allows."""
    available = bundle.retrieval.attributes.available
    if available is None:
        return options
    allowed = np.flatnonzero(available) if options.allow is None else options.allow[available[options.allow]]
    return replace(options, allow=allowed)


def rerank_weight(bundle: Bundle, has_context: bool) -> float:
    """A ranker without a label may have won on validation with a context, and not without one."""
    ordering = bundle.retrieval.ordering
    return ordering.context_weight if has_context else ordering.rerank_weight


def is_rescored(bundle: Bundle) -> bool:
    """Whether a plain list takes more than one search."""
    return bool(bundle.retrieval.ordering.rerank_weight) or len(bundle.retrieval.signals) > 1


def list_maker(bundle: Bundle, options: ListOptions) -> tuple[ListMaker, float]:
    """What makes lists under these options, and the weight of its ranker."""
    model, weight = bundle.retrieval, rerank_weight(bundle, options.context is not None)
    if not weight:
        return ListMaker(model.blend, model.popular), weight
    goal, items = Goal.of(bundle.job), model.items.features | bundle.entity_keys["items"]
    # An objective is a figure that `score` gives too, so it is worth the full average over contexts.
    scores = partial(predict, bundle, quick=not goal.objectives)
    reranker = Reranker(scores, goal, items, options.context or {}, model.candidate_ranking)
    return ListMaker(model.blend, model.popular, reranker), weight


def _ready_rows(bundle: Bundle, user_nums: np.ndarray, options: ListOptions) -> np.ndarray | None:
    """Each user's row of the stored lists, or -1. None if those are not what `options` asks for."""
    model = bundle.retrieval
    restricted = options.allow is not None or (options.exclude is not None and len(options.exclude) > 0)
    restricted = restricted or bool(options.caps) or options.context is not None
    as_trained = options.novelty(model.include_seen) == ListOptions(1).novelty(model.include_seen)
    if model.ready is None or restricted or options.k > layout.READY_K or not as_trained:
        return None
    return model.ready.rows_of(user_nums)


def _stored(bundle: Bundle, rows: np.ndarray, k: int) -> Lists:
    ready = bundle.retrieval.ready
    assert ready is not None
    return Lists(ready.item_nums[rows, :k], ready.scores[rows, :k], np.ones(len(rows), bool))


def _made(bundle: Bundle, users: DescribedUsers, options: ListOptions) -> Lists:
    maker, weight = list_maker(bundle, options)
    queries = queries_of(bundle, users, options.novelty(bundle.retrieval.include_seen))
    return maker.top(queries, among_available(bundle, options), weight)
