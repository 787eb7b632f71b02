"""A block of whole users, with their events in order."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tiercel.encoding.hashing import mix
from tiercel.prepare.events.event_index import Events
from tiercel.store.event_log import EventLog

_LOG_COLUMNS = {"time": "times", "weight": "weights", "target": "targets"}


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
    """The events of the users `first_user` to `first_user + users`, by user and time. `user` counts from 0."""

    def __init__(self, events: Events, number: int, first_user: int, users: int, seed: int) -> None:
        self.events, self.number, self.first_user, self.users = events, number, first_user, users
        self.user = events["users"] - np.int32(first_user)
        self.item = events["items"] if "items" in events else np.zeros(len(events), np.int32)
        self.split = events["split"]
        self.positive = events.positive()
        self.timed = "time" in events
        self._seed = seed

    @cached_property
    def bounds(self) -> np.ndarray:
        """User u has the events `bounds[u]` to `bounds[u + 1]`."""
        return self.bounds_of(self.user)

    def bounds_of(self, user: np.ndarray) -> np.ndarray:
        """As `bounds`, for some of the events, given by their users."""
        return np.concatenate([[0], np.cumsum(np.bincount(user, minlength=self.users))])

    def draws(self) -> np.ndarray:
        """A seeded number in [0, 1) for each user."""
        return (mix(self.first_user + np.arange(self.users), self._seed) >> np.uint64(44)) / 2**20

    @cached_property
    def log(self) -> EventLog:
        """The events as derived features read them, with their splits."""
        events, columns = self.events, {"item_nums": self.item, "splits": self.split}
        columns |= {own: events[name] for name, own in _LOG_COLUMNS.items() if name in events}
        if "weight" in events or "label 0" in events:
            columns["liked"] = self.positive
        if "label 0" in events:
            columns["labels"] = np.where(events["label 0"], np.int8(1), np.int8(-1)) * events["known 0"]
        if "session" in events:
            columns["sessions"] = events["session"].astype(np.uint32)
        return EventLog(self.bounds, **columns)

    @property
    def tie_start(self) -> np.ndarray:
        """For each event, the first one of the same user at the same time: all before that are strictly earlier."""
        return self.log.tie_starts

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
        new = changes(keys[order])
        of_event = np.empty(len(order), np.int32)
        of_event[order] = np.cumsum(new, dtype=np.int32) - 1
        return Pairs(order, np.flatnonzero(new), of_event, self.user[order[new]], self.item[order[new]])


def changes(values: np.ndarray) -> np.ndarray:
    """True for the first value, and for each that differs from the one before."""
    changed = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=changed[1:])
    return changed
