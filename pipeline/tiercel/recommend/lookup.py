"""Top-k lists by item_num. Data frames, files and HTTP all get theirs here."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tiercel.bundle.contents import Bundle
from tiercel.bundle.layout import READY_K
from tiercel.errors import InputError
from tiercel.recommend.requested_users import Audience, encode_users, is_as_stored, recent_pairs
from tiercel.recommend.reranking import CANDIDATES, rerank
from tiercel.recommend.scoring import Encoded, blank, score_names, stored
from tiercel.search.exact import Pairs, pairs_among

USERS_AT_ONCE = 8_192
RESULTS_AT_ONCE = 1 << 20
RERANKED_USERS_AT_ONCE = 256
# Up to here, barring items user by user is cheaper than copying the rest of the catalogue.
FEW_EXCLUDED = 256


@dataclass(frozen=True)
class Choice:
    """What the lists may hold. `exclude` and `allow` are item_nums, for all users alike."""

    k: int
    include_seen: bool | None = None
    exclude: np.ndarray | None = None
    allow: np.ndarray | None = None

    def __post_init__(self) -> None:
        if isinstance(self.k, bool) or not isinstance(self.k, int | np.integer) or self.k < 1:
            raise InputError(f"k must be a whole number of at least 1, got {self.k!r}.")


@dataclass(frozen=True)
class Lists:
    item_nums: np.ndarray  # [users, k], ending in -1 where a list is shorter
    scores: np.ndarray  # [users, k]
    personal: np.ndarray  # [users]; the others got popular items


def recommend_in_parts(bundle: Bundle, audience: Audience, choice: Choice) -> Iterator[tuple[int, Lists]]:
    """The lists in bounded parts, each with the position of its first user."""
    step = max(1, min(USERS_AT_ONCE, RESULTS_AT_ONCE // min(choice.k, len(bundle.retrieval.items))))
    for start in range(0, len(audience.nums), step):
        yield start, recommend(bundle, audience.slice(start, step), choice)


def ready_lists(bundle: Bundle, user_nums: np.ndarray, choice: Choice) -> Lists | None:
    """The stored lists of known users, if they are what `choice` asks for."""
    model = bundle.retrieval
    restricted = choice.allow is not None or (choice.exclude is not None and len(choice.exclude) > 0)
    if model.ready is None or restricted or choice.k > READY_K or choice.include_seen not in (None, model.include_seen):
        return None
    item_nums, scores = model.ready
    return Lists(item_nums[user_nums, : choice.k], scores[user_nums, : choice.k], np.ones(len(user_nums), bool))


def recommend(bundle: Bundle, audience: Audience, choice: Choice) -> Lists:
    """A stored list is never made again, since a ranker's last bits depend on the kernels that a process picks."""
    if (lists := ready_lists(bundle, audience.nums, choice)) is None:
        return _searched(bundle, audience, choice)
    if (others := ~is_as_stored(bundle, audience)).any():
        found = _searched(bundle, audience.filter(others), choice)
        lists.item_nums[others], lists.scores[others] = found.item_nums, found.scores
        lists.personal[others] = found.personal
    return lists


def similar(bundle: Bundle, item_nums: np.ndarray, choice: Choice) -> tuple[np.ndarray, np.ndarray]:
    """Each item's nearest others, by the cosine of their learnt embeddings."""
    model = bundle.retrieval
    themselves = np.arange(len(item_nums)), item_nums
    barred, allowed = _restrictions(choice, [themselves], len(item_nums), len(model.items))
    queries = model.item_vectors[item_nums, : model.embedding_dim]
    return bundle.similarity.search(queries, min(choice.k, len(model.items)), barred, allowed)


def _searched(bundle: Bundle, audience: Audience, choice: Choice) -> Lists:
    model = bundle.retrieval
    k = min(choice.k, len(model.items))
    vectors, personal = model.user_vectors[audience.nums], audience.nums >= 0
    users: Encoded = {}
    if audience.details is not None or model.rerank_weight > 0:
        users, described = encode_users(bundle, audience)
        if described.any():
            vectors[described] = bundle.query_tower({name: users[name][described] for name in users})["vector"]
            personal |= described
    include_seen = model.include_seen if choice.include_seen is None else choice.include_seen
    seen = [] if include_seen else [model.users.seen(audience.nums), recent_pairs(bundle, audience)]
    barred, allowed = _restrictions(choice, seen, len(vectors), len(model.items))

    depth = max(k, CANDIDATES) if model.rerank_weight > 0 else k
    if personal.all():
        nums, scores = model.personal.search(vectors, depth, barred, allowed)
    else:
        nums, scores = np.empty((len(vectors), depth), np.int32), np.empty((len(vectors), depth), np.float32)
        ones = np.ones((len(vectors), 1), np.float32)
        for search, queries, part in ((model.personal, vectors, personal), (model.popular, ones, ~personal)):
            nums[part], scores[part] = search.search(queries[part], depth, pairs_among(barred, part), allowed)
    if model.rerank_weight > 0:
        rows = np.flatnonzero(personal & (nums[:, 0] >= 0))
        for start in range(0, len(rows), RERANKED_USERS_AT_ONCE):
            some = rows[start : start + RERANKED_USERS_AT_ONCE]
            nums[some], scores[some] = _reranked(bundle, {n: users[n][some] for n in users}, nums[some], scores[some])
    return Lists(nums[:, :k], scores[:, :k], personal)


def _restrictions(choice: Choice, own: list[Pairs | None], rows: int, items: int) -> tuple[Pairs, np.ndarray | None]:
    """What is barred to each row, and what is allowed to all."""
    barred = [pairs for pairs in own if pairs is not None]
    allowed = None if choice.allow is None else choice.allow[choice.allow >= 0]
    if choice.exclude is not None:
        if allowed is None and len(choice.exclude) <= FEW_EXCLUDED:
            barred.append((np.arange(rows).repeat(len(choice.exclude)), np.tile(choice.exclude, rows)))
        else:
            allowed = np.setdiff1d(np.arange(items) if allowed is None else allowed, choice.exclude)
    if len(barred) == 1:
        return barred[0], allowed
    all_rows, all_nums = (np.concatenate([np.empty(0, int), *(pairs[side] for pairs in barred)]) for side in (0, 1))
    order = all_rows.argsort(kind="stable")
    return (all_rows[order], all_nums[order]), allowed


def _reranked(bundle: Bundle, users: Encoded, nums: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Only the first candidates are reordered, as in validation, so a longer list begins as a shorter one does."""
    head = nums[:, :CANDIDATES]
    rows = (head >= 0).nonzero()[0]
    features = {name: values[rows] for name, values in users.items()}
    features |= stored(bundle, "items", head[head >= 0]) | blank(bundle, bundle.features_in("events"), len(rows))
    label = next(label for label in bundle.job.events.label if label.output in score_names(bundle))
    predicted = np.zeros(head.shape, np.float32)
    predicted[head >= 0] = bundle.ranker(features)[label.output]
    weight = bundle.retrieval.rerank_weight
    new_nums, new_scores = rerank(head, scores[:, :CANDIDATES], predicted, weight, label.kind)
    tail_nums, tail_scores = nums[:, CANDIDATES:], scores[:, CANDIDATES:].copy()
    # The rest keep their order and their gaps, below the last reranked score.
    longer = (tail_nums >= 0).any(axis=1)
    tail_scores[longer] = new_scores[longer, -1:] + (tail_scores[longer] - scores[longer, CANDIDATES - 1, None])
    return np.hstack([new_nums, tail_nums]), np.hstack([new_scores, tail_scores])
