"""Users' events in order, as flat arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import TypeVar

import numpy as np

T = TypeVar("T", bound="Timelines")


@dataclass(frozen=True)
class Timelines:
    """User u has the events `bounds[u]` to `bounds[u + 1]`, oldest first. Events at one time keep the log's order."""

    bounds: np.ndarray  # [users + 1]
    item_nums: np.ndarray  # [events]
    times: np.ndarray | None = None  # [events], int64
    weights: np.ndarray | None = None  # [events], with a mean near 1

    @classmethod
    def of_lengths(cls: type[T], lengths: np.ndarray, **columns: np.ndarray) -> T:
        """From one user's events after another's, and how many each has."""
        return cls(np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)]), **columns)

    @classmethod
    def of_events(cls: type[T], users: int, rows: np.ndarray, **columns: np.ndarray) -> T:
        """From events in any order, each with its user's position in `rows`. Their order within a user stays."""
        order = rows.argsort(kind="stable")
        return cls.of_lengths(np.bincount(rows, minlength=users), **{name: own[order] for name, own in columns.items()})

    @classmethod
    def joined(cls: type[T], parts: Sequence[T]) -> T:
        """The users of one part after another's."""
        columns = {name: np.concatenate([part.columns[name] for part in parts]) for name in parts[0].columns}
        return cls.of_lengths(np.concatenate([part.lengths for part in parts]), **columns)

    def __len__(self) -> int:
        return len(self.bounds) - 1

    @cached_property
    def columns(self) -> dict[str, np.ndarray]:
        """The arrays [events] that there are, by name."""
        columns = {field.name: getattr(self, field.name) for field in fields(self)[1:]}
        return {name: values for name, values in columns.items() if values is not None}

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

    @property
    def pairs(self) -> np.ndarray:
        """[events]: one int64 for each pair of a user and an item."""
        return self.rows.astype(np.int64) << 32 | self.item_nums

    @cached_property
    def tie_starts(self) -> np.ndarray:
        """[events]: the user's first event at the same time. All of theirs before that one are strictly earlier."""
        positions = np.arange(len(self.item_nums))
        if self.times is None:
            return positions
        positions[1:] *= (self.rows[1:] != self.rows[:-1]) | (self.times[1:] != self.times[:-1])
        return np.maximum.accumulate(positions)

    @cached_property
    def gaps(self) -> np.ndarray:
        """[events]: the time since the user's previous event. It is NaN for their first, and without times."""
        gaps = np.full(len(self.item_nums), np.nan)
        if self.times is not None:
            gaps[1:] = np.where(self.rows[1:] == self.rows[:-1], np.diff(self.times), np.nan)
        return gaps

    @property
    def usual_gap(self) -> float:
        """The median of the gaps that are not 0, which is the log's own unit of time."""
        gaps = self.gaps[self.gaps > 0]
        return float(np.median(gaps)) if len(gaps) else 1.0

    def where(self: T, kept: np.ndarray) -> T:
        """The same users, with the events that a mask [events] keeps."""
        if kept.all():
            return self
        lengths = np.bincount(self.rows[kept], minlength=len(self))
        return self.of_lengths(lengths, **{name: values[kept] for name, values in self.columns.items()})

    def in_order(self: T, order: np.ndarray) -> T:
        """The same events in an order [events] that keeps each with its user."""
        return type(self)(self.bounds, **{name: values[order] for name, values in self.columns.items()})

    def last(self: T, limit: int) -> T:
        """Each user's latest events."""
        return self if self.lengths.max(initial=0) <= limit else self.where(self.ages < limit)

    def take(self: T, users: np.ndarray) -> T:
        """The users at these positions. One at -1 has no events."""
        starts = self.bounds[users]
        lengths = (self.bounds[users + 1] - starts) * (users >= 0)
        ends = lengths.cumsum()
        events = (starts + lengths - ends).repeat(lengths) + np.arange(lengths.sum())
        return type(self)(np.append(0, ends), **{name: values[events] for name, values in self.columns.items()})

    def with_events(self: T, rows: np.ndarray, columns: Mapping[str, np.ndarray]) -> T:
        """With further events of the users at `rows`, after their others."""
        both = {name: np.append(own, columns[name].astype(own.dtype)) for name, own in self.columns.items()}
        return self.of_events(len(self), np.append(self.rows, rows), **both)
