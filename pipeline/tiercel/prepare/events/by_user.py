"""The kept events sorted by user and time, out of core, and handed out in blocks of whole users."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tiercel import progress
from tiercel.encoding.hashing import mix
from tiercel.prepare.events.event_index import EventIndex
from tiercel.prepare.executors.scheduling import Threads

BLOCK_EVENTS = 1 << 21


@dataclass(frozen=True)
class Pairs:
    """A block's distinct (user, item) pairs: by user, and within a user in a seeded order of its own."""

    order: np.ndarray  # the events, pair by pair
    starts: np.ndarray  # where each pair starts in `order`
    of_event: np.ndarray
    user: np.ndarray
    item: np.ndarray

    def reduce(self, ufunc: Any, values: np.ndarray) -> np.ndarray:
        """One value for each pair, from one for each event."""
        return ufunc.reduceat(values[self.order], self.starts)


class UserBlock:
    """The events of the users `first_user` to `first_user + users`. `user` counts from the block's first."""

    def __init__(self, index: EventIndex, rows: np.ndarray, first_user: int, users: int, seed: int) -> None:
        self.rows, self.first_user, self.users = rows, first_user, users
        self.user = index["users"][rows] - np.int32(first_user)
        self.item = index["items"][rows] if "items" in index else np.zeros(len(rows), np.int32)
        self.split = index["split"][rows]
        self.positive = index.positive(rows)
        self.timed = "time" in index
        self._index, self._seed = index, seed

    @cached_property
    def bounds(self) -> np.ndarray:
        """User u has the events `bounds[u]` to `bounds[u + 1]`."""
        return self.bounds_of(self.user)

    def bounds_of(self, user: np.ndarray) -> np.ndarray:
        """As `bounds`, for some of the events, given by their users."""
        return np.concatenate([[0], np.cumsum(np.bincount(user, minlength=self.users))])

    @cached_property
    def label(self) -> np.ndarray:
        """Each event's first binary label."""
        return self._index["label 0"][self.rows]

    def draws(self) -> np.ndarray:
        """A seeded number in [0, 1) for each user."""
        return (mix(self.first_user + np.arange(self.users), self._seed) >> np.uint64(44)) / 2**20

    @cached_property
    def tie_start(self) -> np.ndarray:
        """For each event, the first one of the same user at the same time: all before that are strictly earlier."""
        positions = np.arange(len(self.rows), dtype=np.int32)
        if not self.timed:
            return positions
        opens_tie = _changes(self.user) | _changes(self._index["time"][self.rows])
        return np.maximum.accumulate(positions * opens_tie)

    @cached_property
    def pairs(self) -> Pairs:
        """The block's distinct pairs of user and item."""
        salts = mix(np.arange(self.first_user, self.first_user + self.users), self._seed).astype(np.uint32)
        scrambled = self.item.astype(np.uint32) ^ salts[self.user]
        for _ in range(2):  # each step is one to one, so two items never meet
            scrambled *= np.uint32(0x9E3779B1)
            scrambled ^= scrambled >> np.uint32(16)
        keys = self.user.astype(np.int64) << 32 | scrambled
        order = np.argsort(keys, kind="stable").astype(np.int32)
        new = _changes(keys[order])
        of_event = np.empty(len(order), np.int32)
        of_event[order] = np.cumsum(new, dtype=np.int32) - 1
        return Pairs(order, np.flatnonzero(new), of_event, self.user[order[new]], self.item[order[new]])


class ByUser:
    """Rows are dealt into blocks of users in one pass, and each block is then sorted alone."""

    def __init__(self, index: EventIndex, users: int, seed: int) -> None:
        self._index, self._seed = index, seed
        counts = index.count_by("users", users)
        before = np.concatenate([[0], np.cumsum(counts)])
        # A user weighs one more than their events, which bounds a block of users who have none.
        opens_block = _changes((before[:-1] + np.arange(users)) // BLOCK_EVENTS)
        self._users = np.append(np.flatnonzero(opens_block), users)
        self._events = before[self._users]
        self._deal(np.cumsum(opens_block, dtype=np.int32) - 1)
        Threads().map("Sorting by user", self._sort, range(len(self._users) - 1), np.diff(self._events).tolist())

    def blocks(self, title: str) -> Iterator[UserBlock]:
        """Every block in turn, with progress shown under `title`."""
        with progress.step(title, int(self._events[-1])) as advance:
            for number, users in enumerate(np.diff(self._users).tolist()):
                rows = self._rows(number).copy()
                yield UserBlock(self._index, rows, int(self._users[number]), users, self._seed)
                advance(len(rows))

    def _rows(self, block: int) -> np.ndarray:
        return self._index["order"][self._events[block] : self._events[block + 1]]

    def _deal(self, block_of_user: np.ndarray) -> None:
        self._index.create("order", int(self._events[-1]))
        free = self._events[:-1].copy()
        for rows in self._index.kept():
            blocks = block_of_user[self._index["users"][rows]].astype(np.min_scalar_type(len(free)))
            sizes = np.bincount(blocks, minlength=len(free))
            places = np.repeat(free - (np.cumsum(sizes) - sizes), sizes) + np.arange(len(rows))
            self._index["order"][places] = rows[np.argsort(blocks, kind="stable")]
            free += sizes

    def _sort(self, block: int) -> None:
        rows = self._rows(block)
        keys = [self._index[name][rows] for name in ("time", "users") if name in self._index]
        rows[:] = rows[np.lexsort(keys)]


def _changes(values: np.ndarray) -> np.ndarray:
    """True for the first value, and for each that differs from the one before."""
    changed = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=changed[1:])
    return changed
