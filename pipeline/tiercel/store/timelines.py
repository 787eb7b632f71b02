"""Users' positive events in order, as the tables of users hold them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

# List columns of a table of users. Times and weights are there if the log has any, and splits in `users.parquet`.
EVENT_ITEMS, EVENT_TIMES, EVENT_WEIGHTS, EVENT_SPLITS = TIMELINE_COLUMNS = (
    "_event_items",
    "_event_times",
    "_event_weights",
    "_event_splits",
)
# Only so many of a user's latest events are used, which bounds the work for a crawler or a shared account.
LONGEST_TIMELINE = 4_096


@dataclass(frozen=True)
class Timelines:
    """User u has the events `bounds[u]` to `bounds[u + 1]`, oldest first. Events at one time keep the log's order."""

    bounds: np.ndarray  # [users + 1]
    item_nums: np.ndarray  # [events]
    times: np.ndarray | None = None  # [events], int64; without them the order means nothing
    weights: np.ndarray | None = None  # [events], with a mean near 1

    @classmethod
    def of(cls, users: pa.Table, splits: int | None = None) -> "Timelines":
        """From rows of a processed table of users. With `splits`, only the events of the first so many."""
        lists = {name: users[name].combine_chunks() for name in TIMELINE_COLUMNS if name in users.column_names}
        values = {name: column.flatten().to_numpy() for name, column in lists.items()}
        bounds = _bounds(lists[EVENT_ITEMS].value_lengths().to_numpy())
        whole = cls(bounds, values[EVENT_ITEMS], values.get(EVENT_TIMES), values.get(EVENT_WEIGHTS))
        return whole if splits is None else whole.where(values[EVENT_SPLITS] < splits)

    @classmethod
    def joined(cls, parts: Sequence["Timelines"]) -> "Timelines":
        """The users of one part after another's."""
        columns = {name: np.concatenate([part.columns[name] for part in parts]) for name in parts[0].columns}
        return cls(_bounds(np.concatenate([part.lengths for part in parts])), **columns)

    @classmethod
    def of_events(cls, users: int, rows: np.ndarray, **columns: np.ndarray) -> "Timelines":
        """From events in any order, each with its user's position in `rows`. Their order within a user stays."""
        order = rows.argsort(kind="stable")
        return cls(_bounds(np.bincount(rows, minlength=users)), **{name: own[order] for name, own in columns.items()})

    @property
    def columns(self) -> dict[str, np.ndarray]:
        """Those of `item_nums`, `times` and `weights` that there are."""
        columns = {"item_nums": self.item_nums, "times": self.times, "weights": self.weights}
        return {name: values for name, values in columns.items() if values is not None}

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
        return Timelines(_bounds(lengths), **{name: values[kept] for name, values in self.columns.items()})

    def last(self, limit: int) -> "Timelines":
        """Each user's latest events."""
        return self if self.lengths.max(initial=0) <= limit else self.where(self.ages < limit)

    def take(self, users: np.ndarray) -> "Timelines":
        """The users at these positions. One at -1 has no events."""
        starts = self.bounds[users]
        lengths = (self.bounds[users + 1] - starts) * (users >= 0)
        bounds = _bounds(lengths)
        events = (starts - bounds[:-1]).repeat(lengths) + np.arange(bounds[-1])
        return Timelines(bounds, **{name: values[events] for name, values in self.columns.items()})

    def continued(self, rows: np.ndarray, item_nums: np.ndarray, wait: int) -> "Timelines":
        """With further events of the users at `rows`. They weigh 1, and come `wait` after their user's last."""
        columns = {"item_nums": item_nums.astype(np.int32), "weights": np.ones(len(rows), np.float32)}
        if self.times is not None:
            columns["times"] = (
                np.append(self.times, 0)[np.where(self.lengths > 0, self.bounds[1:] - 1, -1)][rows] + wait
            )
        return self.with_events(rows, columns)

    def with_events(self, rows: np.ndarray, columns: Mapping[str, np.ndarray]) -> "Timelines":
        """With further events of the users at `rows`, after their others."""
        both = {name: np.concatenate([values, columns[name]]) for name, values in self.columns.items()}
        return Timelines.of_events(len(self), np.concatenate([self.rows, rows]), **both)


def _bounds(lengths: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
