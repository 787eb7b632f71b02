"""`<item>_history`: the items of a user's latest positive events. Without times, their distinct items."""

from collections.abc import Iterator, Sequence

import numpy as np

from tiercel.features.interface import DerivedFeature, ItemWindows, Values
from tiercel.features.seen import are_last_on_their_item
from tiercel.job.features import Feature
from tiercel.job.schema import History as HistorySection
from tiercel.job.schema import Job, MultiHot
from tiercel.store.event_log import EventLog


class History(DerivedFeature):
    """It shares the item id's vocabulary, and so its embeddings."""

    role = "history"

    @classmethod
    def declare(cls, job: Job, others: Sequence[Feature]) -> Feature | None:
        """Without a time, retrieval still gets the user's other items, unless the job brings such a list itself."""
        item_id = next((other.name for other in others if other.role == "id" and other.table == "items"), None)
        if job.users is None or item_id is None:
            return None
        has_own_list = any(other.table == "users" and other.vocabulary == item_id for other in others)
        by_default = job.events.time or (job.retrieval and not has_own_list)
        section = job.users.history or (HistorySection() if by_default else None)
        if section is None or not section.last:
            return None
        name, options = f"{item_id}_history", MultiHot(vocabulary=item_id, max_length=section.last, keep="last")
        return Feature(name, name, "users", "multi_hot", options, cls.role)

    def before(self, log: EventLog, users: np.ndarray, positions: np.ndarray) -> ItemWindows:
        counted = log.positive if log.times is not None else are_last_on_their_item(log, log.positive)
        totals = np.append(0, counted.cumsum())
        start = totals[log.bounds[users]]
        count = totals[positions] - start
        return self._windows(log.item_nums[counted], start, count, np.maximum(count - self.most_items, 0), count)

    def backfill(self, log: EventLog, shuffle: np.ndarray | None = None) -> Iterator[tuple[np.ndarray, Values]]:
        """Where nothing is earlier or later, a row sees its user's other items."""
        if shuffle is None:
            yield from super().backfill(log)
            return
        log = log.in_order(shuffle)
        assert log.splits is not None
        for split in np.flatnonzero(np.bincount(log.splits)).tolist():
            events = np.flatnonzero(log.splits == split)
            visible = log.positive & (log.splits < max(split, 1))
            yield shuffle[events], self._others(log, visible, events, is_training=split == 0)

    def _others(self, log: EventLog, visible: np.ndarray, events: np.ndarray, is_training: bool) -> ItemWindows:
        """The window starts after the row's own item and wraps round."""
        opens_pair = np.diff(log.pairs, prepend=-1) != 0
        firsts, pair = np.flatnonzero(opens_pair), (opens_pair.cumsum() - 1)[events]
        listed = np.logical_or.reduceat(visible, firsts)
        bounds = np.append(0, np.bincount(log.rows[firsts[listed]], minlength=len(log)).cumsum())
        start, count = bounds[log.rows[events]], np.diff(bounds)[log.rows[events]]
        # A negative training row loses an item too, or the length of its history would give its label away.
        available = np.maximum(count - (listed[pair] | is_training), 0)
        offset = (listed.cumsum()[pair] - start) % np.maximum(count, 1)
        return self._windows(log.item_nums[firsts[listed]], start, count, offset, available)

    def _windows(
        self, item_nums: np.ndarray, start: np.ndarray, count: np.ndarray, offset: np.ndarray, available: np.ndarray
    ) -> ItemWindows:
        length = np.minimum(available, self.most_items)
        return ItemWindows(item_nums, start, count, offset, length, np.count_nonzero(available > length))
