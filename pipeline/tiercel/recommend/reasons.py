"""`explain`: what raised each item's score most.

An item of the history is credited with what the score loses when the user is scored again without it.
"""

from dataclasses import replace

import numpy as np

from tiercel.bundle.contents import Bundle
from tiercel.encoding.list_columns import pad_rows
from tiercel.recommend.from_bundle import queries_of
from tiercel.recommend.pipeline import Lists, Queries
from tiercel.recommend.requested_users import RequestedUsers, encode_users, item_lists
from tiercel.signals.blend import TOWERS
from tiercel.signals.interface import Histories
from tiercel.signals.linear import LinearSignal
from tiercel.store.timelines import Timelines

BOUGHT_BEFORE, TRENDING, POPULAR, PROFILE = WORDS = "bought before", "trending", "popular", "profile"
# A longer history has only its likeliest causes tried, and its latest items.
WHOLE_HISTORY, LATEST = 12, 2
_PLACES_AT_ONCE = 640


def reasons(bundle: Bundle, users: RequestedUsers, lists: Lists) -> np.ndarray:
    """[users, k] of text: the id of an item of the user's history, or one of WORDS."""
    because = np.full(lists.item_nums.shape, POPULAR, object)
    step = max(_PLACES_AT_ONCE // because.shape[1], 1)
    for start in range(0, len(because), step):
        rows = start + np.flatnonzero((lists.personal & (lists.item_nums[:, 0] >= 0))[start : start + step])
        if len(rows):
            some = users.slice(start, step).filter(np.isin(np.arange(start, min(start + step, len(because))), rows))
            because[rows] = _reasons(bundle, some, lists.item_nums[rows])
    return because


def _reasons(bundle: Bundle, users: RequestedUsers, listed: np.ndarray) -> np.ndarray:
    model, queries = bundle.retrieval, queries_of(bundle, users, *encode_users(bundle, users))
    timelines, blend = _timelines(bundle, users, queries), model.blend
    parts = blend.parts(queries.vectors, queries.histories, listed)
    by_signal = dict(zip(blend.weights, np.moveaxis(parts, 2, 0), strict=True))
    because = np.where(timelines.lengths > 0, POPULAR, PROFILE).astype(object)[:, None].repeat(listed.shape[1], 1)
    most = np.full(listed.shape, 1e-4)  # Less is rounding.

    def credit(row: int | slice, cause: np.ndarray | str, amounts: np.ndarray) -> None:
        because[row] = np.where(amounts > most[row], cause, because[row])
        most[row] = np.maximum(most[row], amounts)

    if model.stored:
        trend = by_signal.get("trend", 0) + blend.weights[TOWERS][1] * model.stored.trend[listed]
        credit(slice(None), TRENDING, trend)
    if "repeats" in by_signal:
        credit(slice(None), BOUGHT_BEFORE, by_signal["repeats"])
    suspects = [_suspects(bundle, timelines.take(np.array([row])), own[own >= 0]) for row, own in enumerate(listed)]
    rows, left_out = np.arange(len(listed)).repeat([len(own) for own in suspects]), np.concatenate(suspects)
    if len(rows):
        without = _without(bundle, queries, rows, left_out)
        losses = parts.sum(axis=2)[rows] - blend.parts(without.vectors, without.histories, listed[rows]).sum(axis=2)
        for row, num, amounts in zip(rows.tolist(), left_out.tolist(), losses, strict=True):
            credit(row, np.where(listed[row] == num, BOUGHT_BEFORE, model.items.ids[num].as_py()), amounts)
    return because


def _timelines(bundle: Bundle, users: RequestedUsers, queries: Queries) -> Timelines:
    """Without signals, the seen items stand in. One that is not in the towers' history then makes no difference."""
    if queries.histories:
        return queries.histories.timelines
    rows, nums = map(np.concatenate, zip(*filter(None, queries.barred), strict=True))
    return Timelines.of_events(len(users.nums), rows[nums >= 0], item_nums=nums[nums >= 0])


def _suspects(bundle: Bundle, timeline: Timelines, listed: np.ndarray) -> np.ndarray:
    model, own = bundle.retrieval, np.unique(timeline.item_nums)
    if len(own) <= WHOLE_HISTORY:
        return own
    found = [each.strongest_links(timeline, listed) for each in model.blend.signals if isinstance(each, LinearSignal)]
    if not found:
        latest, embeddings = timeline.item_nums[-50:], model.item_vectors[:, : model.embedding_dim]
        found = [latest[(embeddings[latest] @ embeddings[listed].T).argmax(axis=0)]]
    return np.unique(np.concatenate([timeline.item_nums[-LATEST:], np.intersect1d(own, listed), *found]))


def _without(bundle: Bundle, queries: Queries, rows: np.ndarray, left_out: np.ndarray) -> Queries:
    """The users at `rows`, each as if they had never chosen their item in `left_out`."""
    model, features = bundle.retrieval, {name: values[rows] for name, values in queries.features.items()}
    codes = model.items.features[bundle.ids["items"].name][left_out]
    for feature in item_lists(bundle):
        history = features[feature.name]
        is_known = codes >= bundle.encoder.vocabulary(feature.name).first_code
        kept = (history != 0) & ~((history == codes[:, None]) & is_known[:, None])
        features[feature.name] = pad_rows(history[kept], kept.sum(axis=1), history.shape[1])
    changed = Queries(bundle.query_tower(features)["vector"], queries.personal[rows])
    if not (queries.histories and model.stored):
        return changed
    timelines = queries.histories.timelines.take(rows)
    timelines = timelines.where(timelines.item_nums != left_out[timelines.rows])
    sequence = model.stored.for_users.named("sequence")
    encoded = bundle.sequence_encoder.user_vectors(timelines, sequence.arrays["item_vectors"]) if sequence else None
    return replace(changed, histories=Histories(timelines, encoded))
