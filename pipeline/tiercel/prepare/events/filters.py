"""Row filters that need more than the row itself: the newest time, or all of a user's or an item's events."""

from collections import Counter

import numpy as np

from tiercel.errors import InputError
from tiercel.job.periods import moment_text, start_of
from tiercel.job.schema import Job
from tiercel.prepare.events.by_user import ByUser
from tiercel.prepare.events.event_index import DROPPED, EventIndex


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
            dropped[reason] += _drop_rare(index, name, index.count_by(name, sizes[name]) < least)
        if dropped.total() == before:
            return +dropped


def _drop_older(index: EventIndex, window: str) -> int:
    """The window ends with the newest event and not with the clock, so the same files always give the same rows."""
    newest = max(int(index["time"][rows].max()) for rows in index.kept() if len(rows))
    start = start_of(window, newest + 1)
    if start > newest:
        raise InputError(
            f"`events.window` starts on {window}, but the newest event is of {moment_text(newest)}. "
            "Give an earlier date, or a duration such as 90d."
        )
    dropped = 0
    for rows in index.kept():
        older = rows[index["time"][rows] < start]
        index["split"][older] = DROPPED
        dropped += len(older)
    return dropped


def _drop_repeats(index: EventIndex, by_user: ByUser) -> int:
    dropped = 0
    for block in by_user.blocks("Dropping repeats"):
        repeated = np.delete(block.rows, block.pairs.order[block.pairs.starts])
        index["split"][repeated] = DROPPED
        dropped += len(repeated)
    return dropped


def _drop_rare(index: EventIndex, name: str, is_rare: np.ndarray) -> int:
    dropped = 0
    for rows in index.kept():
        rare = rows[is_rare[index[name][rows]]]
        index["split"][rare] = DROPPED
        dropped += len(rare)
    return dropped
