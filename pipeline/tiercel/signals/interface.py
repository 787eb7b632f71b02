"""What a signal is. It says when it applies, and fits, advances, saves and scores itself."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from tiercel import progress
from tiercel.features.popularity import Counts
from tiercel.hardware import usable_cores
from tiercel.job.schema import Retrieval
from tiercel.search.exact import ExactSearch, Pairs
from tiercel.search.faiss_index import IndexSearch
from tiercel.store.timelines import Timelines
from tiercel.threads import MOST_THREADS, in_threads

Arrays = Mapping[str, np.ndarray]
Options = Mapping[str, float]
Search = ExactSearch | IndexSearch
USERS_AT_ONCE = 512
# From a title, a function and its pieces of work to their results. Every worker makes the call, and gets them all.
Divide = Callable[[str, Callable[[Any], Any], Sequence[Any]], list[Any]]


def users_for_all_cores() -> int:
    """How many to list in one call: enough for every core, and few enough to show progress over a large catalogue."""
    return USERS_AT_ONCE * min(2 * usable_cores(), MOST_THREADS)


def on_this_machine(title: str, work: Callable[[Any], Any], pieces: Sequence[Any]) -> list[Any]:
    """A `Divide` among threads, which shows its progress."""
    return list(progress.one_by_one(title, in_threads(work, pieces), len(pieces)))


@dataclass(frozen=True)
class Shape:
    """What decides whether a signal applies."""

    section: Retrieval
    has_times: bool  # the job names a time
    has_periods: bool  # and its events have more than one
    events: int  # positive ones, to train on
    of_baskets: bool = False  # the lists complete baskets, and each timeline is one


@dataclass(frozen=True)
class Networks:
    """A signal's two networks, which a framework or a bundle runs."""

    users: Callable[[Arrays], np.ndarray]  # from a batch of its inputs to vectors
    items: Callable[[], np.ndarray]  # every item's vector
    search: Callable[[np.ndarray], Search | None]  # builds a search over item vectors, if the signal is to have one
    arrays: Arrays = field(default_factory=dict)  # what the signal has to keep from their training


@dataclass(frozen=True)
class Source:
    """All that a signal can learn from, as it stands at one moment."""

    counts: Counts
    timelines: Callable[[], Timelines]  # every user's or, in a large log, a sample
    networks: Mapping[str, Networks] = field(default_factory=dict)  # by signal
    divide: Divide = on_this_machine

    @property
    def items(self) -> int:
        """The size of the catalogue."""
        return len(self.counts.events)


@dataclass(frozen=True)
class Users:
    """What signals know of some users."""

    timelines: Timelines
    features: Arrays = field(default_factory=dict)  # encoded; only a network needs them
    vectors: Arrays = field(default_factory=dict)  # [users, dim] by signal, from `NetworkSignal.encode`

    def __len__(self) -> int:
        return len(self.timelines)

    def take(self, rows: np.ndarray) -> "Users":
        """A copy of the users at these positions."""
        features, vectors = ({name: own[rows] for name, own in each.items()} for each in (self.features, self.vectors))
        return Users(self.timelines.take(rows), features, vectors)

    def in_parts(self, barred: Pairs) -> Iterator[tuple[slice, "Users", Pairs]]:
        """A bounded number at a time, with their positions and what is barred to them."""
        if 0 < len(self) <= USERS_AT_ONCE:
            yield slice(0, len(self)), self, barred
            return
        for start in range(0, len(self), USERS_AT_ONCE):
            stop = min(start + USERS_AT_ONCE, len(self))
            own = slice(*barred[0].searchsorted([start, stop]))
            yield slice(start, stop), self.take(np.arange(start, stop)), (barred[0][own] - start, barred[1][own])


class Evidence(ABC):
    """One signal's view of some users. What it says of a user does not depend on the others."""

    @abstractmethod
    def candidates(self, count: int, barred: Pairs, allowed: np.ndarray | None) -> np.ndarray:
        """[users, at most count]: each user's best item_nums that are allowed and not barred, with -1 for none."""

    @abstractmethod
    def features(self, item_nums: np.ndarray) -> np.ndarray:
        """[users, candidates, features] for `item_nums` [users, candidates]. Those of a -1 are ignored."""


class Signal(ABC):
    """Its whole state is `arrays`, which is how a bundle stores it. A subclass is listed in `registry.py`."""

    name: ClassVar[str]
    most_candidates: ClassVar[int] = 50
    # For its features, where validation says too little. Without any, the signal is then not used.
    default_weights: ClassVar[tuple[float, ...]] = ()
    # Whether it is kept without proof from validation, which a small one cannot give. For a cheap and sound signal.
    always_stays: ClassVar[bool] = False
    reason: ClassVar[str | None] = None  # what `explain` calls its part of a score, if that is not an item's doing

    def __init__(self, arrays: Arrays, networks: Networks | None = None) -> None:
        self.arrays, self._networks = dict(arrays), networks

    @classmethod
    @abstractmethod
    def applies(cls, shape: Shape) -> bool:
        """Whether it is worth trying on such data."""

    @classmethod
    def options(cls, shape: Shape, counts: Counts) -> Sequence[Options]:
        """The settings for validation to choose among, the default first."""
        return [{}]

    @classmethod
    @abstractmethod
    def fit(cls, source: Source, options: Options) -> "Signal":
        """Learn from the events. Every worker does, so give what takes long to `source.divide`."""

    @abstractmethod
    def advance(self, source: Source) -> "Signal":
        """The signal after further events and items, which `source` now includes. This has to be quick."""

    @abstractmethod
    def evidence(self, users: Users) -> Evidence:
        """What the signal makes of these users."""

    def reasons(self, part: np.ndarray, weights: Sequence[float], item_nums: np.ndarray) -> dict[str, np.ndarray]:
        """How much of its `part` of the scores of `item_nums` [users, k] each of `explain`'s words stands for."""
        return {self.reason: part} if self.reason else {}

    def causes(self, timeline: Timelines, item_nums: np.ndarray) -> np.ndarray:
        """The items of one user that are likeliest to have raised the scores of `item_nums`, if the signal can tell."""
        return np.empty(0, np.int32)


class NetworkSignal(Signal):
    """Scores an item by the product of its vector, in the array `item_vectors`, with the user's.

    The networks are trained in `train/tasks/`, and a bundle has them in these folders of `models/`.
    """

    user_network: ClassVar[str]
    item_network: ClassVar[str]

    @property
    def networks(self) -> Networks:
        """Those that it was fitted or opened with."""
        assert self._networks is not None
        return self._networks

    @property
    def item_vectors(self) -> np.ndarray:
        """[items, dim]"""
        return self.arrays["item_vectors"]

    @property
    def embeddings(self) -> np.ndarray:
        """The part of `item_vectors` that the item network gives."""
        return self.item_vectors

    @abstractmethod
    def encode(self, users: Users) -> np.ndarray:
        """[users, dim]. A bundle stores these, so that a known user needs no network."""
