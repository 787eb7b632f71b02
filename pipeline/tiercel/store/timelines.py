"""Users' positive events in order, as the tables of users hold them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

# List columns of a table of users. Only `users.parquet` has the splits, and only a log with times has the times.
EVENT_ITEMS, EVENT_TIMES, EVENT_SPLITS = "_event_items", "_event_times", "_event_splits"
TIMELINE_COLUMNS = (EVENT_ITEMS, EVENT_TIMES, EVENT_SPLITS)
# Only so many of a user's latest events are used, which bounds the work for a crawler or a shared account.
LONGEST_TIMELINE = 4_096


@dataclass(frozen=True)
class Timelines:
    """User u has the events `bounds[u]` to `bounds[u + 1]`, oldest first. Events at one time keep the log's order."""

    bounds: np.ndarray  # [users + 1]
    item_nums: np.ndarray  # [events]
    times: np.ndarray | None = None  # [events], int64; without them the order means nothing

    @classmethod
    def of(cls, users: pa.Table, splits: int | None = None) -> "Timelines":
        """From rows of a processed table of users. With `splits`, only the events of the first so many."""
        lists = {name: users[name].combine_chunks() for name in TIMELINE_COLUMNS if name in users.column_names}
        values = {name: column.flatten().to_numpy() for name, column in lists.items()}
        whole = cls(
            _bounds(lists[EVENT_ITEMS].value_lengths().to_numpy()), values[EVENT_ITEMS], values.get(EVENT_TIMES)
        )
        return whole if splits is None else whole.where(values[EVENT_SPLITS] < splits)

    @classmethod
    def joined(cls, parts: Sequence["Timelines"]) -> "Timelines":
        """The users of one part after another's."""
        times = [part.times for part in parts if part.times is not None]
        return cls(
            _bounds(np.concatenate([part.lengths for part in parts])),
            np.concatenate([part.item_nums for part in parts]),
            np.concatenate(times) if times else None,
        )

    def __len__(self) -> int:
        return len(self.bounds) - 1

    @cached_property
    def lengths(self) -> np.ndarray:
        """[users]"""
        return np.diff(self.bounds)

    @cached_property
    def rows(self) -> np.ndarray:
        """[events]: the position of each event's user."""
        return np.arange(len(self), dtype=np.int32).repeat(self.lengths)

    @cached_property
    def ages(self) -> np.ndarray:
        """[events]: how many of its user's events come after each."""
        return self.bounds[1:][self.rows] - 1 - np.arange(len(self.item_nums))

    def where(self, kept: np.ndarray) -> "Timelines":
        """The same users, with the events that a mask [events] keeps."""
        lengths = np.bincount(self.rows[kept], minlength=len(self))
        return Timelines(_bounds(lengths), self.item_nums[kept], None if self.times is None else self.times[kept])

    def last(self, limit: int) -> "Timelines":
        """Each user's latest events."""
        return self if self.lengths.max(initial=0) <= limit else self.where(self.ages < limit)

    def take(self, users: np.ndarray) -> "Timelines":
        """The users at these positions. One at -1 has no events."""
        starts = self.bounds[users]
        lengths = (self.bounds[users + 1] - starts) * (users >= 0)
        bounds = _bounds(lengths)
        events = (starts - bounds[:-1]).repeat(lengths) + np.arange(bounds[-1])
        return Timelines(bounds, self.item_nums[events], None if self.times is None else self.times[events])

    def continued(self, rows: np.ndarray, item_nums: np.ndarray, wait: int) -> "Timelines":
        """With further events of the users at `rows`, which rise. They all come `wait` after their user's last."""
        times = None
        if self.times is not None:
            times = np.append(self.times, 0)[np.where(self.lengths > 0, self.bounds[1:] - 1, -1)][rows] + wait
        later = Timelines(_bounds(np.bincount(rows, minlength=len(self))), item_nums.astype(np.int32), times)
        order = np.concatenate([self.rows, later.rows]).argsort(kind="stable")
        both = Timelines.joined([self, later])
        times = None if both.times is None else both.times[order]
        return Timelines(self.bounds + later.bounds, both.item_nums[order], times)


def _bounds(lengths: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
