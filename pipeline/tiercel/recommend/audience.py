"""The users most likely to want an item: how active each is, times the share of their choices that it gets."""

from collections.abc import Callable

import numpy as np
import scipy.special

from tiercel.bundle.contents import Bundle
from tiercel.recommend.caps import Ranked
from tiercel.recommend.from_bundle import among_available
from tiercel.recommend.pipeline import ListOptions
from tiercel.recommend.requested_users import RequestedUsers, describe, queries_of
from tiercel.search.limits import best_of
from tiercel.store.timelines import Timelines

_RIVALS = 100  # A user's best items, among which their choices are shared out.
# The blend is fitted to order the head of a list, and is far too sure that an item in the tail will not be chosen.
_TEMPERING = 0.25
_SCORES_AT_ONCE = 1 << 19
# In shares of all events, as in `features/popularity.py`.
_HALF_LIVES, _JUDGED_SHARE = (np.inf, 0.5, 0.25, 0.12, 0.06, 0.03, 0.015), 0.1


def audiences(bundle: Bundle, item_nums: np.ndarray, options: ListOptions, advance: Callable[[int], None]) -> Ranked:
    """user_nums and scores, [items, k] each, ending in -1 where there are fewer users.

    A score is the log of that product, and of one more than the times that the user has chosen the item.
    """
    model, items = bundle.retrieval, len(item_nums)
    shares, k = activity_shares(model.users.log.timelines()), min(options.k, len(model.users))
    novelty, options = options.novelty(model.include_seen), among_available(bundle, options)
    blend, step = model.blend.for_list(novelty), max(min(_SCORES_AT_ONCE // items, 4_096), 1)
    best = np.full((items, k), -1, np.int32), np.full((items, k), -np.inf, np.float32)
    for start in range(0, len(model.users), step):
        nums = np.arange(start, min(start + step, len(model.users)))
        users = describe(bundle, RequestedUsers(nums))
        queries, asked = queries_of(bundle, users, novelty), np.arange(len(nums))[:, None] << 32 | item_nums
        chosen = np.sort(users.log.timelines().pairs)
        rivals = blend.search(queries.users, min(_RIVALS, blend.items), queries.limits(options, blend.items))[1]
        scores = blend.parts(queries.users, np.tile(item_nums, (len(nums), 1))).sum(axis=2)
        total = np.maximum(scipy.special.logsumexp(np.maximum(rivals, -1e9), axis=1, keepdims=True), scores)
        repeats = chosen.searchsorted(asked, "right") - chosen.searchsorted(asked)
        scores = _TEMPERING * (scores - total) + np.log(shares[nums, None]) + np.log1p(repeats)
        rows, barred = queries.barred
        are_barred = np.isin(asked, rows.astype(np.int64) << 32 | barred)
        found = np.where(are_barred, -1, nums[:, None]).T, np.where(are_barred, -np.inf, scores).T
        who, values = (np.hstack([old, new.astype(old.dtype)]) for old, new in zip(best, found, strict=True))
        best = best_of(who, values, k)
        advance(len(nums))
    return best


def activity_shares(events: Timelines) -> np.ndarray:
    """[users]: each one's expected share of the next events. Old ones fade as best foretells the latest tenth."""
    ages: np.ndarray = np.zeros(len(events.item_nums))
    if events.times is not None:
        ages = 1 - np.sort(events.times).searchsorted(events.times, "right") / max(len(ages), 1)

    def shares(half_life: float, since: float) -> np.ndarray:
        weights = np.where(ages >= since, 0.5 ** (np.maximum(ages - since, 0) / half_life), 0)
        counts = np.bincount(events.rows, weights, len(events))
        counts = counts + max(counts.mean(), 1e-9) / 4  # Anybody may come back.
        return counts / counts.sum()

    latest = np.bincount(events.rows, ages < _JUDGED_SHARE, len(events))
    latest *= np.bincount(events.rows, ages >= _JUDGED_SHARE, len(events)) > 0
    return shares(max(_HALF_LIVES, key=lambda own: latest @ np.log(shares(own, _JUDGED_SHARE))), 0)
