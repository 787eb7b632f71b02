"""Row filters that need more than the row itself: the newest time, or all of a user's or an item's events."""

from collections import Counter
from collections.abc import Callable

import numpy as np

from tiercel.errors import InputError
from tiercel.job.periods import moment_text, start_of
from tiercel.job.schema import Job
from tiercel.prepare.events.by_user import ByUser
from tiercel.prepare.events.event_index import DROPPED, Chunk, Columns, EventIndex
from tiercel.prepare.events.user_block import UserBlock

_EARLIEST = np.iinfo(np.int64).min


def apply_filters(job: Job, index: EventIndex, sizes: dict[str, int]) -> Counter[str]:
    """Returns the rows dropped, by reason. `sizes` has the number of `users` and of `items`."""
    dropped: Counter[str] = Counter()
    if job.events.window:
        dropped["older than the window"] = _drop_older(index, job.events.window)
    if job.events.drop_repeats:
        dropped["repeat of an earlier event"] = _drop_repeats(index, ByUser(index, sizes["users"], job.seed))
    minimums = {name: getattr(job, name).min_events for name in sizes}
    minimums = {name: least for name, least in minimums.items() if least > 1}
    # Dropping an item's events can take a user under the minimum, and the other way round.
    while True:
        before = dropped.total()
        for name, least in minimums.items():
            reason = f"{name.removesuffix('s')} with fewer than {least} events"
            dropped[reason] += _drop_rare(index, name, index.count_by(name, sizes[name]), least)
        if dropped.total() == before:
            return +dropped


def _drop_older(index: EventIndex, window: str) -> int:
    """The window ends with the newest event and not with the clock, so the same files always give the same rows."""
    newest = int(index.fold("Finding the newest event", lambda chunk: chunk.kept()["time"].max(initial=_EARLIEST), max))
    start = start_of(window, newest + 1)
    if start > newest:
        raise InputError(
            f"`events.window` starts on {window}, but the newest event is of {moment_text(newest)}. "
            "Give an earlier date, or a duration such as 90d."
        )
    return _drop(index, lambda chunk: chunk["time"] < start)


def _drop_repeats(index: EventIndex, by_user: ByUser) -> int:
    def keep_firsts(block: UserBlock) -> tuple[Columns, None]:
        firsts = block.pairs.order[block.pairs.starts]
        splits = np.full_like(block.split, DROPPED)
        splits[firsts] = block.split[firsts]
        return {"split": splits}, None

    before = index.kept_rows
    by_user.update("Dropping repeats", keep_firsts)
    return before - index.kept_rows


def _drop_rare(index: EventIndex, name: str, counts: np.ndarray, least: int) -> int:
    is_rare = (counts > 0) & (counts < least)
    # A row that was dropped before it got a number has a negative one.
    return _drop(index, lambda chunk: is_rare.take(chunk[name], mode="clip")) if is_rare.any() else 0


def _drop(index: EventIndex, which: Callable[[Chunk], np.ndarray]) -> int:
    before = index.kept_rows
    index.update("Filtering", lambda chunk: {"split": np.where(which(chunk), DROPPED, chunk["split"])})
    return before - index.kept_rows
