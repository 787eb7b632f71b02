"""The feature `<label>_streak`: averages of each user's last few labels, taken as +1 and -1.

People like and dislike in runs, which a list of liked items does not show.
A row sees what its history may see: strictly earlier events, of its own split and earlier ones.
"""

import numpy as np

from tiercel.job.features import STREAK_SPANS
from tiercel.prepare.events.event_index import TEST, TRAIN, VALID, Columns, Events
from tiercel.prepare.events.user_block import UserBlock

_COLUMNS = tuple(f"recent_labels {span}" for span in STREAK_SPANS)


def recent_label_columns(block: UserBlock) -> Columns:
    """For the index: the averages as they stood before each of the block's events."""
    averages = np.zeros((len(block.events), len(_COLUMNS)), np.float32)
    for split in (TRAIN, VALID, TEST):
        events = np.flatnonzero(block.split == split)
        averages[events] = _before(block, split, block.user[events], block.tie_start[events])
    return dict(zip(_COLUMNS, averages.T, strict=True))


def read_recent_labels(events: Events, recorded: bool) -> np.ndarray:
    """float32 [rows, spans]; zeros unless they have been `recorded`."""
    if not recorded:
        return np.zeros((len(events), len(_COLUMNS)), np.float32)
    return np.column_stack([events[name] for name in _COLUMNS])


def latest(block: UserBlock, split: int) -> np.ndarray:
    """Each user's averages after all their events up to `split`."""
    return _before(block, split, np.arange(block.users), block.bounds[1:])


def _before(block: UserBlock, split: int, users: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """[positions, spans]. Dividing by one more than the count keeps a short record near zero."""
    visible = block.split <= split
    counted = np.r_[0, np.cumsum(visible)]
    totals = np.r_[0, np.cumsum(np.where(block.events["label 0"][visible], 1, -1))]
    ends = counted[positions][:, None]
    starts = np.maximum(ends - np.array(STREAK_SPANS), counted[block.bounds[users]][:, None])
    return ((totals[ends] - totals[starts]) / (ends - starts + 1)).astype(np.float32)
