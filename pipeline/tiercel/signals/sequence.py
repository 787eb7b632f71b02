"""A causal transformer over a user's latest events, after SASRec (Kang and McAuley, 2018)."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from tiercel.search.exact import Pairs, pairs_among, products_of
from tiercel.signals.interface import Arrays, Evidence, NetworkSignal, Options, Search, Shape, Source, Users
from tiercel.store.timelines import Timelines

# A transformer learns nothing from fewer events that the linear signals do not.
LEAST_EVENTS = 20_000
EVENTS_AT_ONCE = 4_096
MARKS = 5


class Transformer(NetworkSignal):
    """Its one feature is the item's logit.

    Training gives it `length`, how many of a user's latest events it reads, and `gap`, the usual time between two.
    """

    name = "sequence"
    user_network, item_network = "sequence", "sequence_item"

    @classmethod
    def applies(cls, shape: Shape) -> bool:
        is_asked_for = bool(shape.section.sequence.model_dump(exclude_none=True))
        return shape.has_times and not shape.of_baskets and (is_asked_for or shape.events >= LEAST_EVENTS)

    @classmethod
    def fit(cls, source: Source, options: Options) -> "Transformer":
        networks = source.networks[cls.name]
        return cls({**networks.arrays, "item_vectors": networks.items()}, networks)

    def advance(self, source: Source) -> "Transformer":
        networks = source.networks[self.name]
        return Transformer(self.arrays | {"item_vectors": networks.items()}, networks)

    def encode(self, users: Users) -> np.ndarray:
        length, gap = int(self.arrays["length"][0]), float(self.arrays["gap"][0])
        return encode_timelines(self.networks.users, users.timelines, self.item_vectors, length, gap)

    def evidence(self, users: Users) -> Evidence:
        return _SequenceEvidence(self, users.vectors[self.name])

    @cached_property
    def search(self) -> Search | None:
        """Without one, it only scores others' candidates."""
        return self.networks.search(self.item_vectors)


class _SequenceEvidence(Evidence):
    def __init__(self, signal: Transformer, vectors: np.ndarray) -> None:
        self._signal, self._vectors = signal, vectors

    def candidates(self, count: int, barred: Pairs, allowed: np.ndarray | None) -> np.ndarray:
        if self._signal.search is None:
            return np.empty((len(self._vectors), 0), np.int32)
        # For a user without events every item ties, and a search would have to sort them all.
        found, active = np.full((len(self._vectors), count), -1, np.int32), self._vectors.any(axis=1)
        if active.any():
            own = pairs_among(barred, active)
            found[active] = self._signal.search.search(self._vectors[active], count, own, allowed)[0]
        return found

    def features(self, item_nums: np.ndarray) -> np.ndarray:
        return products_of(self._vectors, self._signal.item_vectors, item_nums)[:, :, None]


def event_marks(timelines: Timelines, usual_gap: float) -> np.ndarray:
    """[events, MARKS]: what the transformer reads of an event besides its item. All are 0 for a usual one.

    They say whether it shares its time with the one before, how long the gap is on two scales, and how far its weight,
    which stands for its type, lies above or below the mean.
    """
    gaps, marks = timelines.gaps, np.zeros((len(timelines.item_nums), MARKS), np.float32)
    longer = np.log(np.where(gaps > 0, gaps / usual_gap, 1))
    marks[:, 0], marks[:, 1], marks[:, 2] = gaps == 0, np.tanh(longer / 2), np.tanh(longer / 6)
    if timelines.weights is not None:
        heavier = np.log(timelines.weights.clip(0.01, 100))
        marks[:, 3], marks[:, 4] = heavier.clip(min=0), (-heavier).clip(min=0)
    return marks


def encode_timelines(
    network: Callable[[Arrays], np.ndarray], timelines: Timelines, item_vectors: np.ndarray, length: int, gap: float
) -> np.ndarray:
    """[users, dim], from each user's latest `length` events, and zeros without any.

    Users with about as many events are run together.
    """
    vectors = np.zeros((len(timelines), item_vectors.shape[1]), np.float32)
    timelines = timelines.last(length + 1)  # The one more gives the first its gap.
    active, marks = np.flatnonzero(timelines.lengths), event_marks(timelines, gap)
    widths = np.minimum(2 ** np.ceil(np.log2(timelines.lengths[active])).astype(np.int64), length)
    for width in np.unique(widths).tolist():
        alike, rows = active[widths == width], max(EVENTS_AT_ONCE // width, 1)
        for start in range(0, len(alike), rows):
            users = alike[start : start + rows]
            events = timelines.bounds[users + 1, None] - width + np.arange(width)
            firsts = timelines.bounds[users, None]
            present, events = (events >= firsts).astype(np.int32), np.maximum(events, firsts)
            items = np.asarray(item_vectors[timelines.item_nums[events]], np.float32)
            vectors[users] = network({"items": items, "marks": marks[events], "present": present})
    return vectors
