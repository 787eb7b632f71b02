"""Every event of some users, in a few numbers each. All that Tiercel derives from events is a function of this."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from tiercel.store.timelines import Timelines

COLUMN_PREFIX = "_event_"  # of a log's list columns in a table of users
# Signals read only so many of a user's latest events, which bounds the work for a crawler or a shared account.
LONGEST_TIMELINE = 4_096
# What stands for an event of which only the item is known.
_PLAIN_EVENT = {"weights": 1, "liked": True, "labels": 0, "targets": True, "sessions": 0, "inexact": False}


@dataclass(frozen=True)
class Pace:
    """When a request's recent items, which come without times, are taken to have happened."""

    wait: int = 1  # from the user's last positive event to the first of them
    step: int = 0  # from each to the next

    @classmethod
    def of(cls, timelines: Timelines) -> "Pace":
        """They are one basket if most events share their time with another, and else come one after another."""
        gap = max(round(timelines.usual_gap), 1)
        return cls(gap, gap if (timelines.gaps > 0).sum() > (timelines.gaps == 0).sum() else 0)


@dataclass(frozen=True)
class EventLog(Timelines):
    """A column is None where the job has no such thing."""

    liked: np.ndarray | None = None  # whether the event is positive; without this column, all are
    labels: np.ndarray | None = None  # the first binary label as +1 or -1, and 0 where it is not known
    targets: np.ndarray | None = None  # whether lists are judged by the event; by default, the positive ones
    sessions: np.ndarray | None = None  # uint32, from a hash of its session's id
    splits: np.ndarray | None = None  # only in processed data
    inexact: np.ndarray | None = None  # whether it was rebuilt by a migration, from less than the above

    @classmethod
    def empty(cls, users: int) -> "EventLog":
        """So many users without events."""
        return cls(np.zeros(users + 1, np.int64), np.empty(0, np.int32))

    @classmethod
    def of(cls, users: pa.Table) -> "EventLog":
        """From the rows of a table of users."""
        names = [name for name in users.column_names if name.startswith(COLUMN_PREFIX)]
        if not names:
            return cls.empty(len(users))
        lists = {name.removeprefix(COLUMN_PREFIX): users[name].combine_chunks() for name in names}
        columns = {name: own.flatten().to_numpy(zero_copy_only=False) for name, own in lists.items()}
        return cls.of_lengths(lists["item_nums"].value_lengths().to_numpy(), **columns)

    def as_columns(self) -> dict[str, pa.Array]:
        """For a table of users, which `of` reads."""
        offsets = pa.array(self.bounds, pa.int32())
        return {COLUMN_PREFIX + name: pa.ListArray.from_arrays(offsets, own) for name, own in self.columns.items()}

    @property
    def positive(self) -> np.ndarray:
        """[events]: whether each shows a liking."""
        return np.ones(len(self.item_nums), bool) if self.liked is None else self.liked

    def timelines(self) -> Timelines:
        """The positive events, as signals read them."""
        events = Timelines(self.bounds, self.item_nums, self.times, self.weights)
        return (events if self.liked is None else events.where(self.liked)).last(LONGEST_TIMELINE)

    def before_split(self, split: int) -> "EventLog":
        """The events of the earlier splits."""
        assert self.splits is not None
        return replace(self, splits=None).where(self.splits < split)

    def merged(self, users: int, rows: np.ndarray, columns: Mapping[str, np.ndarray]) -> "EventLog":
        """For so many users, with further events of those at `rows`. Each takes its place by its time."""
        everyone = replace(self, bounds=np.pad(self.bounds, (0, users - len(self)), "edge"))
        both = everyone.with_events(rows, _with_plain_values(columns, len(rows)))
        return both if both.times is None else both.in_order(np.lexsort([both.times, both.rows]))

    def continued(self, rows: np.ndarray, item_nums: np.ndarray, pace: Pace) -> "EventLog":
        """With further items of the users at the rising `rows`."""
        columns, earlier = {"item_nums": item_nums}, self.timelines()
        if earlier.times is not None:
            lasts = np.where(earlier.lengths > 0, earlier.bounds[1:] - 1, -1)
            places = np.arange(len(rows)) - rows.searchsorted(rows)
            columns["times"] = np.append(earlier.times, 0)[lasts[rows]] + pace.wait + places * pace.step
        return self.with_events(rows, _with_plain_values(columns, len(rows)))


def _with_plain_values(columns: Mapping[str, np.ndarray], events: int) -> dict[str, np.ndarray]:
    return {name: np.full(events, value) for name, value in _PLAIN_EVENT.items()} | dict(columns)
