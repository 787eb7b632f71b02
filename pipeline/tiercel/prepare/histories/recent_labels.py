"""The feature `<label>_streak`: averages of each user's last few labels, taken as +1 and -1.

People like and dislike in runs, which a list of liked items does not show.
A row sees what its history may see: strictly earlier events, of its own split and earlier ones.
"""

import numpy as np

from tiercel.job.features import STREAK_SPANS
from tiercel.prepare.events.by_user import UserBlock
from tiercel.prepare.events.event_index import TEST, TRAIN, VALID, EventIndex

_COLUMNS = tuple(f"recent_labels {span}" for span in STREAK_SPANS)


def start_recent_labels(index: EventIndex) -> None:
    """Create the columns that `record_recent_labels` fills."""
    for name in _COLUMNS:
        index.create(name)


def record_recent_labels(index: EventIndex, block: UserBlock) -> None:
    """Store the averages as they stood before each of the block's events."""
    for split in (TRAIN, VALID, TEST):
        events = np.flatnonzero(block.split == split)
        averages = _before(block, split, block.user[events], block.tie_start[events])
        for name, values in zip(_COLUMNS, averages.T, strict=True):
            index[name][block.rows[events]] = values


def read_recent_labels(index: EventIndex, rows: np.ndarray, recorded: bool) -> np.ndarray:
    """float32 [rows, spans]; zeros unless they have been `recorded`."""
    if not recorded:
        return np.zeros((len(rows), len(_COLUMNS)), np.float32)
    return np.column_stack([index[name][rows] for name in _COLUMNS])


def latest(block: UserBlock, split: int) -> np.ndarray:
    """Each user's averages after all their events up to `split`."""
    return _before(block, split, np.arange(block.users), block.bounds[1:])


def _before(block: UserBlock, split: int, users: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """[positions, spans]. Dividing by one more than the count keeps a short record near zero."""
    visible = block.split <= split
    counted = np.r_[0, np.cumsum(visible)]
    totals = np.r_[0, np.cumsum(np.where(block.label[visible], 1, -1))]
    ends = counted[positions][:, None]
    starts = np.maximum(ends - np.array(STREAK_SPANS), counted[block.bounds[users]][:, None])
    return ((totals[ends] - totals[starts]) / (ends - starts + 1)).astype(np.float32)
