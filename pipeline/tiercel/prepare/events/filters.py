"""Row filters that need more than the row itself: the other times, or all of a user's or an item's events."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np

from tiercel.errors import InputError
from tiercel.formats.tables.fingerprint import paths_of
from tiercel.formats.tables.outlier_rows import outlier_note
from tiercel.job.periods import moment_text, start_of
from tiercel.job.schema import Job
from tiercel.prepare.events.by_user import ByUser
from tiercel.prepare.events.event_index import DROPPED, TRAIN, Chunk, Columns, EventIndex
from tiercel.prepare.events.user_block import UserBlock
from tiercel.values import time_outliers

_EARLIEST = np.iinfo(np.int64).min


def drop_time_outliers(job: Job, index: EventIndex, dropped: Counter[str]) -> list[str]:
    """Returns a warning that names their rows, if there are any. Each filter adds its rows to `dropped`."""

    def count(chunk: Chunk) -> Counter[int]:
        return time_outliers.events_by_hour(chunk.kept()["time"])

    by_hour = index.fold("Looking at the times", count, partial(sum, start=Counter()))
    usual = time_outliers.usual_range(by_hour)
    if not usual.lacks(np.array(list(by_hour)) * time_outliers.HOUR).any():
        return []
    with _counting(index, dropped, time_outliers.REASON):
        _drop(index, lambda chunk: usual.lacks(chunk["time"]))
    return [outlier_note(job, paths_of(job.events), usual, dropped[time_outliers.REASON])]


def drop_older(window: str, index: EventIndex, dropped: Counter[str]) -> None:
    """The window ends with the newest event and not with the clock, so the same files always give the same rows."""
    newest = int(index.fold("Finding the newest event", lambda chunk: chunk.kept()["time"].max(initial=_EARLIEST), max))
    start = start_of(window, newest + 1)
    if start > newest:
        raise InputError(
            f"`events.window` starts on {window}, but the newest event is of {moment_text(newest)}. "
            "Give an earlier date, or a duration such as 90d."
        )
    index.update("Filtering", lambda chunk: {"too_old": (chunk["time"] < start) & (chunk["split"] != DROPPED)})
    with _counting(index, dropped, "older than the window"):
        _drop(index, lambda chunk: chunk["time"] < start)


def drop_repeats(by_user: ByUser, index: EventIndex, dropped: Counter[str]) -> None:
    """Keep each user's first event on each item."""

    def keep_firsts(block: UserBlock) -> tuple[Columns, None]:
        firsts = block.pairs.order[block.pairs.starts]
        splits = np.full_like(block.split, DROPPED)
        splits[firsts] = block.split[firsts]
        return {"split": splits}, None

    with _counting(index, dropped, "repeat of an earlier event"):
        by_user.update("Dropping repeats", keep_firsts)


def drop_rare(job: Job, index: EventIndex, sizes: dict[str, int], dropped: Counter[str]) -> None:
    """Apply `min_events` to the training events. `sizes` has the number of `users` and of `items`.

    Held-out events are neither counted nor dropped: either would choose users and items by what they do later.
    """
    minimums = {name: least for name in sizes if (least := getattr(job, name).min_events) > 1}
    before = None
    while index.kept_rows != before:  # Dropping an item's events can take a user under the minimum, and so on.
        before = index.kept_rows
        for name, least in minimums.items():
            counts = index.count_by(name, sizes[name], [TRAIN])
            with _counting(index, dropped, f"{name.removesuffix('s')} with fewer than {least} training events"):
                _drop_from_training(index, name, (counts > 0) & (counts < least))


def _drop_from_training(index: EventIndex, name: str, is_rare: np.ndarray) -> None:
    if is_rare.any():  # A row that was dropped before it got a number has a negative one.
        _drop(index, lambda chunk: is_rare.take(chunk[name], mode="clip") & (chunk["split"] == TRAIN))


def _drop(index: EventIndex, which: Callable[[Chunk], np.ndarray]) -> None:
    index.update("Filtering", lambda chunk: {"split": np.where(which(chunk), DROPPED, chunk["split"])})


@contextmanager
def _counting(index: EventIndex, dropped: Counter[str], reason: str) -> Iterator[None]:
    before = index.kept_rows
    yield
    if index.kept_rows < before:
        dropped[reason] += before - index.kept_rows
