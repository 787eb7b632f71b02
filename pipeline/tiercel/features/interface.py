"""A derived feature of a user: a model input that is a function of their earlier events."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from tiercel.encoding.list_columns import pad_rows, ranges
from tiercel.job.features import Feature
from tiercel.job.schema import Job
from tiercel.store.event_log import EventLog


@dataclass(frozen=True)
class ItemWindows:
    """A list of items for each row, without a copy for each.

    Row r has `length[r]` of the `count[r]` items from `start[r]` on. It begins `offset[r]` into them, and wraps round.
    """

    item_nums: np.ndarray
    start: np.ndarray
    count: np.ndarray
    offset: np.ndarray
    length: np.ndarray
    cut_short: int = 0  # how many rows had more items than fit

    def gathered(self) -> np.ndarray:
        """The rows' item_nums, end to end."""
        before_wrap = np.minimum(self.length, self.count - self.offset)
        starts = np.column_stack([self.start + self.offset, self.start])
        lengths = np.column_stack([before_wrap, self.length - before_wrap])
        return self.item_nums[ranges(starts.ravel(), lengths.ravel())]


Values = np.ndarray | ItemWindows  # float32 [rows, width] for a `vector` feature, and windows for a `multi_hot` one


class DerivedFeature(ABC):
    """A subclass gives `declare` and `before`, and is listed in `registry.py`. The rest follows from `before`."""

    role: ClassVar[str]

    def __init__(self, feature: Feature) -> None:
        self.feature = feature

    @classmethod
    @abstractmethod
    def declare(cls, job: Job, others: Sequence[Feature]) -> Feature | None:
        """The model input, if this job is to have it beside the `others`."""

    @abstractmethod
    def before(self, log: EventLog, users: np.ndarray, positions: np.ndarray) -> Values:
        """For each of `users`, the value from their events that come before the matching one of `positions`."""

    def backfill(self, log: EventLog, shuffle: np.ndarray | None = None) -> Iterator[tuple[np.ndarray, Values]]:
        """The training values, split by split, each with the positions of its events.

        A row sees strictly earlier events, of its own split and earlier ones. Where the order of events means nothing,
        `shuffle` is a seeded order of them in which those on one item lie together.
        """
        assert log.splits is not None
        for split in np.flatnonzero(np.bincount(log.splits)).tolist():
            visible, is_asked = log.before_split(split + 1), log.splits[log.splits <= split] == split
            values = self.before(visible, visible.rows[is_asked], visible.tie_starts[is_asked])
            yield np.flatnonzero(log.splits == split), values

    def look_up(self, log: EventLog, item_codes: np.ndarray) -> np.ndarray:
        """[users, width]: the encoded value after all of each user's events. `item_codes` has each item's code."""
        values = self.before(log, np.arange(len(log)), log.bounds[1:])
        if isinstance(values, ItemWindows):
            return pad_rows(item_codes[values.gathered()], values.length, self.most_items)
        return values

    @property
    def most_items(self) -> int:
        """The length of a `multi_hot` feature."""
        return getattr(self.feature.options, "max_length", 0)
