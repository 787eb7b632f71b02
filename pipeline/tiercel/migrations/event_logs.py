"""Rebuilding an event log from what older formats kept: each user's distinct items, and some positive events."""

from collections.abc import Mapping

import numpy as np

from tiercel.encoding.keys import combine
from tiercel.evaluate.event_digests import PAIRS, Sample, Samples
from tiercel.features.seen import are_last_on_their_item
from tiercel.job.schema import Job
from tiercel.store.event_log import LONGEST_TIMELINE, EventLog
from tiercel.store.timelines import Timelines

_SPLIT_OF_UNKNOWN_EVENTS = 2


def log_from_timelines(job: Job, seen: Timelines, positives: EventLog) -> EventLog:
    """`seen` is in the order of each item's last event. An item out of step with `positives` ended in another event.

    That one is put just before the next positive event, whose time is the latest that it can have had.
    """
    lasts = np.flatnonzero(are_last_on_their_item(positives))
    lasts = np.append(lasts[positives.pairs[lasts].argsort()], -1)
    last = lasts[positives.pairs[lasts[:-1]].searchsorted(seen.pairs)]
    last = np.where(np.append(positives.pairs, -1)[last] == seen.pairs, last, -1)
    follows = np.maximum(np.maximum.accumulate(last), positives.bounds[seen.rows] - 1)
    is_added = (last < 0) | (last < follows)
    # A full timeline may have lost its oldest events, so an item that it lacks is no dislike.
    is_old = ((last < 0) & (positives.lengths == LONGEST_TIMELINE)[seen.rows])[is_added]
    rows, nexts = seen.rows[is_added], follows[is_added] + 1
    nexts = np.where(is_old, positives.bounds[rows], nexts)
    added = {"item_nums": seen.item_nums[is_added], "liked": is_old, "weights": is_old}
    has_next = nexts < positives.bounds[rows + 1]
    if positives.times is not None:
        added["times"] = np.where(has_next, np.append(positives.times, 0)[nexts], positives.times.max(initial=0))
    if positives.splits is not None:
        added["splits"] = np.where(has_next, np.append(positives.splits, 0)[nexts], _SPLIT_OF_UNKNOWN_EVENTS)
    columns = positives.columns | {"liked": np.ones(len(positives.item_nums), bool)}
    columns = {name: np.insert(own, nexts, added[name]) for name, own in columns.items()}
    return _inexact_log(job, positives.lengths + np.bincount(rows, minlength=len(seen)), columns)


def log_from_histories(job: Job, seen: Timelines, histories: np.ndarray | None, item_codes: np.ndarray) -> EventLog:
    """From the encoded history [users, length] alone. Its items come last, and times only keep that order."""
    histories = np.zeros((len(seen), 0), np.int32) if histories is None else histories
    rows, codes = histories.nonzero()[0], histories[histories != 0]
    # An unknown code stands for one of the user's items that have it.
    keys, wanted = seen.rows.astype(np.int64) << 32 | item_codes[seen.item_nums], rows << 32 | codes
    order = keys.argsort(kind="stable")
    recent = seen.item_nums[order[keys[order].searchsorted(wanted).clip(max=len(keys) - 1)]]
    others = seen.where(~np.isin(seen.pairs, rows << 32 | recent))
    # Only where the history had room is an item that it lacks known not to have been liked.
    may_be_liked = histories.all(axis=1)[others.rows]
    log = EventLog(others.bounds, others.item_nums, liked=may_be_liked)
    log = log.with_events(rows, {"item_nums": recent, "liked": np.ones(len(rows), bool)})
    times = {"times": np.zeros(len(log.item_nums), np.int64)} if job.events.time else {}
    return _inexact_log(job, log.lengths, log.columns | times)


def with_history_last(log: EventLog, histories: np.ndarray, item_codes: np.ndarray) -> EventLog:
    """Without times, a history was a sample of its user's items. Today it is the last of them."""
    rows, places = histories.nonzero()
    keys = log.rows.astype(np.int64) << 32 | item_codes[log.item_nums]
    # The regressions read a user's last thousand events, which have to stay the same ones.
    is_moved = np.isin(keys, rows << 32 | histories[rows, places]) & (log.lengths <= 1_000)[log.rows]
    return log.in_order(np.lexsort([is_moved, log.rows]))


def matches_inexact_event(log: EventLog, pairs: np.ndarray, columns: Mapping[str, np.ndarray]) -> np.ndarray:
    """[events]: which of these new ones a rebuilt event may stand for.

    The positive ones have their times. Of any other it is only known that its item had been seen by the end.
    """
    old = log.where(log.inexact) if log.inexact is not None else EventLog.empty(0)
    if not len(old.item_nums):
        return np.zeros(len(pairs), bool)
    if old.times is None:
        return np.isin(pairs, old.pairs)
    matches = np.isin(combine([pairs, columns["times"]]), combine([old.pairs, old.times])[old.positive])
    return np.where(columns["liked"], matches, np.isin(pairs, old.pairs) & (columns["times"] <= old.times.max()))


def samples_of_pairs(log: Timelines, user_hashes: np.ndarray, item_hashes: np.ndarray, splits: np.ndarray) -> Samples:
    """In place of digests that were not kept. With more `splits` than events, so many of those count twice."""
    digests = np.resize(combine([user_hashes[log.rows], item_hashes[log.item_nums]]), len(splits))
    return {PAIRS: Sample.of(digests, splits, len(splits))}


def _inexact_log(job: Job, lengths: np.ndarray, columns: dict[str, np.ndarray]) -> EventLog:
    liked = columns["liked"]
    if job.positive_label:
        columns["labels"] = np.where(liked, job.liking_label is not None, -1).astype(np.int8)
    if job.events.is_weighted:
        columns["targets"] = liked
    if job.events.session:
        columns["sessions"] = np.zeros(len(liked), np.uint32)
    return EventLog.of_lengths(lengths, **columns, inexact=np.ones(len(liked), bool))
