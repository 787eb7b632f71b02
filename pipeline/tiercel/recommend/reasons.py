"""`explain`: what raised each item's score most.

An item of the history is credited with what the final score loses when the user is scored again without it. The
ranker is credited with how much more it gives the item than the user's other candidates.
"""

from dataclasses import replace

import numpy as np

from tiercel.bundle.contents import Bundle
from tiercel.encoding.list_columns import pad_rows
from tiercel.ranking.blend import Blend
from tiercel.ranking.reranker import CANDIDATES
from tiercel.recommend.from_bundle import among_available, list_maker
from tiercel.recommend.pipeline import ListOptions, Lists
from tiercel.recommend.requested_users import RequestedUsers, describe, item_lists, queries_of
from tiercel.signals.interface import Users
from tiercel.signals.registry import SIGNALS
from tiercel.signals.repeats import Repeats
from tiercel.store.timelines import Timelines

POPULAR, PROFILE, PREDICTED = "popular", "profile", "predicted "  # the last goes before a label's name
# A longer history has only its likeliest causes tried, and its latest items.
WHOLE_HISTORY, LATEST = 12, 2
_PLACES_AT_ONCE = 640


def is_word(reason: str) -> bool:
    """Whether a reason is one of Tiercel's own, and not an item's id."""
    return reason.startswith(PREDICTED) or reason in (POPULAR, PROFILE, *(each.reason for each in SIGNALS.values()))


def reasons(bundle: Bundle, users: RequestedUsers, lists: Lists, options: ListOptions) -> np.ndarray:
    """[users, k] of text: the id of an item of the user's history, or a word."""
    because = np.full(lists.item_nums.shape, POPULAR, object)
    step = max(_PLACES_AT_ONCE // because.shape[1], 1)
    for start in range(0, len(because), step):
        wanted = (lists.personal & (lists.item_nums[:, 0] >= 0))[start : start + step]
        if wanted.any():
            rows = start + np.flatnonzero(wanted)
            because[rows] = _reasons(bundle, options, users.slice(start, step).filter(wanted), lists.item_nums[rows])
    return because


def _reasons(bundle: Bundle, options: ListOptions, requested: RequestedUsers, listed: np.ndarray) -> np.ndarray:
    model, described = bundle.retrieval, describe(bundle, requested, with_features=True)
    queries, timelines = queries_of(bundle, described, options.novelty(model.include_seen)), described.log.timelines()
    blend, (maker, weight) = model.blend.for_list(queries.novelty), list_maker(bundle, options)
    users, is_reranked = Users(timelines, described.features, queries.users.vectors), np.zeros(listed.shape, bool)
    if weight:
        (head,) = maker.lists(queries, replace(among_available(bundle, options), k=CANDIDATES))
        is_reranked = (listed[:, :, None] == head.item_nums[:, None]).any(axis=2)
    is_blended = ~(is_reranked & bool(bundle.job.objectives))

    def scores(some: Users, rows: np.ndarray) -> np.ndarray:
        bonuses = weight * maker.bonuses(some, listed[rows]) * is_reranked[rows] if weight else 0
        return blend.parts(some, listed[rows]).sum(axis=2) * is_blended[rows] + bonuses

    parts = blend.parts(users, listed)
    because = np.where(timelines.lengths > 0, POPULAR, PROFILE).astype(object)[:, None].repeat(listed.shape[1], 1)
    most = np.full(listed.shape, 1e-4)  # Less is rounding.

    def credit(row: int | slice, cause: np.ndarray | str, amounts: np.ndarray) -> None:
        because[row] = np.where(amounts > most[row], cause, because[row])
        most[row] = np.maximum(most[row], amounts)

    by_word: dict[str, np.ndarray] = {}
    for signal, part in zip(blend.signals, np.moveaxis(parts, 2, 0), strict=True):
        for word, amounts in signal.reasons(part, blend.weights[signal.name], listed).items():
            by_word[word] = by_word.get(word, 0) + amounts
    for word, amounts in by_word.items():
        credit(slice(None), word, amounts * is_blended)
    if weight:
        among, candidates = maker.terms(users, head.item_nums), (head.item_nums >= 0).sum(axis=1, keepdims=True)
        most[~is_blended] = -np.inf  # Objectives alone have put these here, even those that are below the average.
        for label, own in maker.terms(users, listed).items():
            ahead = weight * (own - among[label].sum(axis=1, keepdims=True) / np.maximum(candidates, 1))
            credit(slice(None), PREDICTED + label.removeprefix("_"), np.where(is_reranked, ahead, 0))
        np.maximum(most, 1e-4, out=most)
    suspects = [_suspects(blend, timelines.take(np.array([row])), own[own >= 0]) for row, own in enumerate(listed)]
    rows, left_out = np.arange(len(listed)).repeat([len(own) for own in suspects]), np.concatenate(suspects)
    if len(rows):
        without = blend.encoded(_without(bundle, users.take(rows), left_out))
        losses = scores(users, np.arange(len(listed)))[rows] - scores(without, rows)
        for row, num, amounts in zip(rows.tolist(), left_out.tolist(), losses, strict=True):
            credit(row, np.where(listed[row] == num, Repeats.reason, model.items.ids[num].as_py()), amounts)
    return because


def _suspects(blend: Blend, timeline: Timelines, listed: np.ndarray) -> np.ndarray:
    own = np.unique(timeline.item_nums)
    if len(own) <= WHOLE_HISTORY:
        return own
    found = np.concatenate([signal.causes(timeline, listed) for signal in blend.signals])
    if not len(found):
        latest, embeddings = timeline.item_nums[-50:], blend.towers.embeddings
        found = latest[(embeddings[latest] @ embeddings[listed].T).argmax(axis=0)]
    return np.unique(np.concatenate([timeline.item_nums[-LATEST:], np.intersect1d(own, listed), found]))


def _without(bundle: Bundle, users: Users, left_out: np.ndarray) -> Users:
    """Each user as if they had never chosen their item in `left_out`. No older item takes its place in a history."""
    features, codes = dict(users.features), bundle.item_codes[left_out]
    for feature in item_lists(bundle):
        history = features[feature.name]
        is_known = codes >= bundle.encoder.vocabulary(feature.name).first_code
        kept = (history != 0) & ~((history == codes[:, None]) & is_known[:, None])
        features[feature.name] = pad_rows(history[kept], kept.sum(axis=1), history.shape[1])
    return Users(users.timelines.where(users.timelines.item_nums != left_out[users.timelines.rows]), features)
