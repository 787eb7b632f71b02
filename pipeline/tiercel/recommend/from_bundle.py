"""A bundle's lists, by item_num: looked up where they are stored, and else made by the pipeline."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from tiercel.bundle import layout
from tiercel.bundle.contents import Bundle
from tiercel.bundle.writing import add_arrays
from tiercel.encoding.list_columns import as_lists
from tiercel.progress import step
from tiercel.ranking.reranker import Goal, Reranker
from tiercel.recommend.caps import Ranked, within_caps
from tiercel.recommend.pipeline import ListMaker, ListOptions, Lists, Queries, restrictions
from tiercel.recommend.requested_users import RECENT_ITEMS, DescribedUsers, RequestedUsers, describe, queries_of
from tiercel.recommend.scoring import predict
from tiercel.store.timelines import Timelines

USERS_AT_ONCE = 8_192
RESULTS_AT_ONCE = 1 << 20
# Past these, listing every user's top items would add minutes to an export; every request is then scanned.
MAX_MULTIPLICATIONS = 2 * 10**12
MAX_RESCORED_USERS = 200_000  # by a blend or a ranker


def recommend_in_parts(bundle: Bundle, users: RequestedUsers, options: ListOptions) -> Iterator[tuple[int, Lists]]:
    """The lists in bounded parts, each with the position of its first user."""
    size = max(1, min(USERS_AT_ONCE, RESULTS_AT_ONCE // min(options.k, len(bundle.retrieval.items))))
    for start in range(0, len(users.nums), size):
        yield start, recommend(bundle, users.slice(start, size), options)


def ready_lists(bundle: Bundle, user_nums: np.ndarray, options: ListOptions) -> Lists | None:
    """The stored lists of known users, if they are what `options` asks for."""
    model = bundle.retrieval
    restricted = options.allow is not None or (options.exclude is not None and len(options.exclude) > 0)
    restricted = restricted or bool(options.caps) or options.context is not None
    as_trained = options.novelty(model.include_seen) == ListOptions(1).novelty(model.include_seen)
    if model.ready is None or restricted or options.k > layout.READY_K or not as_trained:
        return None
    item_nums, scores = model.ready
    return Lists(item_nums[user_nums, : options.k], scores[user_nums, : options.k], np.ones(len(user_nums), bool))


def recommend(bundle: Bundle, users: RequestedUsers, options: ListOptions) -> Lists:
    """Each user's list. A stored one is used where it applies: made again, its scores could differ in the last bits."""
    lists = ready_lists(bundle, users.nums, options)
    if lists is not None and users.details is None and (users.nums >= 0).all():
        return lists
    described = describe(bundle, users, with_features=bool(rerank_weight(bundle, options.context is not None)))
    if lists is None:
        return _made(bundle, described, options)
    if (others := described.are_changed | (users.nums < 0)).any():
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


def store_ready_lists(bundle: Bundle) -> None:
    """Add each known user's usual list to a bundle that has just been written."""
    model = bundle.retrieval
    if model.has_index:  # An index's shorter list need not begin as its longer one does.
        return
    if model.ordering.rerank_weight and any(join.valid_from for join in bundle.job.events.joins.values()):
        return  # Its lists change whenever a joined row begins or ends.
    if bundle.job.sessions_are_users:  # Nobody asks for the list of a session that is over.
        return
    users, towers = len(model.users), model.blend.towers
    if users * towers.item_vectors.size > MAX_MULTIPLICATIONS * towers.search.relative_speed:  # type: ignore[union-attr]
        return
    if is_rescored(bundle) and users > MAX_RESCORED_USERS:
        return
    shape = users, min(layout.READY_K, len(model.items))
    item_nums, scores = np.empty(shape, np.int32), np.empty(shape, np.float32)
    with step("Listing each user's top items", users, "users") as advance:
        for start, lists in recommend_in_parts(bundle, RequestedUsers(np.arange(users)), ListOptions(layout.READY_K)):
            rows = slice(start, start + len(lists.personal))
            item_nums[rows], scores[rows] = lists.item_nums, lists.scores
            advance(len(lists.personal))
    add_arrays(bundle.files.folder, {layout.READY_ITEMS: item_nums, layout.READY_SCORES: scores})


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


def _made(bundle: Bundle, users: DescribedUsers, options: ListOptions) -> Lists:
    maker, weight = list_maker(bundle, options)
    queries = queries_of(bundle, users, options.novelty(bundle.retrieval.include_seen))
    return maker.top(queries, among_available(bundle, options), weight)
