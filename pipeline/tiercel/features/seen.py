"""The items that a user has met, and those that their lists may not hold."""

import numpy as np

from tiercel.job.schema import Job
from tiercel.search.exact import Pairs
from tiercel.store.event_log import EventLog
from tiercel.store.timelines import Timelines

NO_PAIRS: Pairs = np.empty(0, np.int32), np.empty(0, np.int32)
# A list holds only items that are new to its user, or only those that they have met, or with None both.
NEW, REPEATS = "new", "repeats"


def are_last_on_their_item(log: Timelines, among: np.ndarray | None = None) -> np.ndarray:
    """[events]: whether each is its user's last on its item, of those that the mask `among` picks."""
    newest_first = (np.arange(len(log.item_nums)) if among is None else np.flatnonzero(among))[::-1]
    are_last = np.zeros(len(log.item_nums), bool)
    are_last[newest_first[np.unique(log.pairs[newest_first], return_index=True)[1]]] = True
    return are_last


def seen_items(log: Timelines) -> Timelines:
    """Each user's distinct items, in the order of their last event."""
    return Timelines(log.bounds, log.item_nums).where(are_last_on_their_item(log))


def first_met(log: Timelines) -> Timelines:
    """The same, in the order of their first event."""
    are_first = np.zeros(len(log.item_nums), bool)
    are_first[np.unique(log.pairs, return_index=True)[1]] = True
    return Timelines(log.bounds, log.item_nums).where(are_first)


def has_dislikes(job: Job) -> bool:
    """Whether an event that is not positive speaks against its item, as a weight of 0 or a low rating does.

    A mere absence, such as an impression without a click, does not.
    """
    return job.events.is_weighted or (job.positive_label is not None and job.positive_label.at_least is not None)


def disliked_items(log: EventLog) -> Pairs:
    """Those whose last event is not positive. Of events at one time, such a one counts as the last.

    An event whose label is null says nothing either way.
    """
    if log.liked is None or log.liked.all():
        return NO_PAIRS
    if log.labels is not None and (are_unlabelled := (log.labels == 0) & ~log.liked).any():
        return disliked_items(log.where(~are_unlabelled))
    if log.times is not None:
        log = log.in_order(np.lexsort([~log.liked, log.times, log.rows]))
    are_disliked = are_last_on_their_item(log) & ~log.positive
    return log.rows[are_disliked], log.item_nums[are_disliked]


def barred_items(job: Job, log: EventLog, novelty: str | None) -> Pairs:
    """What each user's list may not hold. An item may be named several times."""
    if novelty == NEW:
        return log.rows, log.item_nums
    return disliked_items(log) if has_dislikes(job) else NO_PAIRS
