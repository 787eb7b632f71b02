"""What every signal offers the blend: candidates of its own, and features of any candidate."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from tiercel.search.exact import Pairs
from tiercel.store.timelines import Timelines


@dataclass(frozen=True)
class Histories:
    """What signals know of some users."""

    timelines: Timelines
    encoded: np.ndarray | None = None  # [users, dim], from the sequence encoder

    def take(self, users: np.ndarray) -> "Histories":
        """A copy of the users at these positions. One at -1 has no events."""
        encoded = None if self.encoded is None else self.encoded[users] * (users >= 0)[:, None]
        return Histories(self.timelines.take(users), encoded)


class Evidence(ABC):
    """One signal's view of some users. What it says of a user does not depend on the others."""

    @abstractmethod
    def candidates(self, count: int, barred: Pairs, allowed: np.ndarray | None) -> np.ndarray:
        """[users, at most count]: each user's best item_nums that are allowed and not barred, with -1 for none."""

    @abstractmethod
    def features(self, item_nums: np.ndarray) -> np.ndarray:
        """[users, candidates, features] for `item_nums` [users, candidates]. Those of a -1 are ignored."""


class Signal(ABC):
    """Scores items for users. It is made from `arrays`, which is also how a bundle stores it."""

    name: ClassVar[str]

    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        self.arrays = dict(arrays)

    @abstractmethod
    def evidence(self, histories: Histories) -> Evidence:
        """What the signal makes of these users."""
