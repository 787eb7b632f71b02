"""A bundle's lists, by item_num: looked up where they are stored, and else made by the pipeline."""

from collections.abc import Iterator

import numpy as np

from tiercel.bundle import layout
from tiercel.bundle.contents import Bundle
from tiercel.bundle.writing import add_arrays
from tiercel.progress import step
from tiercel.recommend.pipeline import Encoded, ListMaker, ListOptions, Lists, Queries, Reranker, restrictions
from tiercel.recommend.requested_users import RequestedUsers, encode_users, histories_of, recent_pairs
from tiercel.recommend.scoring import blank, score_names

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
    as_trained = options.include_seen in (None, model.include_seen)
    if model.ready is None or restricted or options.k > layout.READY_K or not as_trained:
        return None
    item_nums, scores = model.ready
    return Lists(item_nums[user_nums, : options.k], scores[user_nums, : options.k], np.ones(len(user_nums), bool))


def recommend(bundle: Bundle, users: RequestedUsers, options: ListOptions) -> Lists:
    """Each user's list. A stored one is used where it applies: made again, its scores could differ in the last bits."""
    features: Encoded = {}
    described = np.zeros(len(users.nums), bool)
    if users.details:
        features, described = encode_users(bundle, users)
    lists = ready_lists(bundle, users.nums, options)
    if lists is None:
        return _made(bundle, users, features, described, options)
    others = described | (users.nums < 0)
    if recent := recent_pairs(bundle, users):
        others[recent[0]] = True  # An item that cannot enter the history is still a seen one.
    if others.any():
        features = {name: values[others] for name, values in features.items()}
        found = _made(bundle, users.filter(others), features, described[others], options)
        lists.item_nums[others], lists.scores[others] = found.item_nums, found.scores
        lists.personal[others] = found.personal
    return lists


def similar(bundle: Bundle, item_nums: np.ndarray, options: ListOptions) -> tuple[np.ndarray, np.ndarray]:
    """Each item's nearest others, by the cosine of their learnt embeddings."""
    model = bundle.retrieval
    themselves = np.arange(len(item_nums)), item_nums
    barred, allowed = restrictions(options, [themselves], len(item_nums), len(model.items))
    queries = model.item_vectors[item_nums, : model.embedding_dim]
    return bundle.similarity.search(queries, min(options.k, len(model.items)), barred, allowed)


def store_ready_lists(bundle: Bundle) -> None:
    """Add each known user's usual list to a bundle that has just been written."""
    model = bundle.retrieval
    if model.index_record:  # An index's shorter list need not begin as its longer one does.
        return
    users = len(model.users)
    if users * model.item_vectors.size > MAX_MULTIPLICATIONS * model.personal.relative_speed:  # type: ignore[union-attr]
        return
    if (model.rerank_weight or model.blend) and users > MAX_RESCORED_USERS:
        return
    shape = users, min(layout.READY_K, len(model.items))
    item_nums, scores = np.empty(shape, np.int32), np.empty(shape, np.float32)
    with step("Listing each user's top items", users, "users") as advance:
        for start, lists in recommend_in_parts(bundle, RequestedUsers(np.arange(users)), ListOptions(layout.READY_K)):
            rows = slice(start, start + len(lists.personal))
            item_nums[rows], scores[rows] = lists.item_nums, lists.scores
            advance(len(lists.personal))
    add_arrays(bundle.files.folder, {layout.READY_ITEMS: item_nums, layout.READY_SCORES: scores})


def _made(
    bundle: Bundle, users: RequestedUsers, features: Encoded, described: np.ndarray, options: ListOptions
) -> Lists:
    """`features` may be empty where the caller said nothing of the users."""
    model = bundle.retrieval
    vectors, recent = model.user_vectors[users.nums], recent_pairs(bundle, users)
    histories = histories_of(bundle, users.nums, recent)
    if histories:  # The signals may know an item that the towers do not.
        described = described | ((users.nums < 0) & (histories.timelines.lengths > 0))
    if described.any():
        vectors[described] = bundle.query_tower({name: own[described] for name, own in features.items()})["vector"]
    include_seen = model.include_seen if options.include_seen is None else options.include_seen
    seen = [] if include_seen else [model.users.seen(users.nums), recent]
    personal = described | (users.nums >= 0)
    reranker = None
    if model.rerank_weight and personal.any():
        reranker = _reranker(bundle)
        features = features or encode_users(bundle, users)[0]
    maker = ListMaker(len(model.items), model.personal, model.popular, reranker, model.blend)
    return maker.lists(Queries(vectors, personal, seen, features, histories), options, [model.rerank_weight])[0]


def _reranker(bundle: Bundle) -> Reranker:
    label = next(label for label in bundle.job.events.label if label.output in score_names(bundle))
    context = blank(bundle, bundle.features_in("events"), 1)
    return Reranker(
        lambda rows: bundle.ranker(rows)[label.output], label.kind, bundle.retrieval.items.features, context
    )
