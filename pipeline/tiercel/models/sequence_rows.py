"""Timelines as the rows that the sequence encoder trains on: of one length, with several short users in each."""

from bisect import bisect_right
from dataclasses import dataclass

import numpy as np

from tiercel.signals.sequence import MARKS, event_marks
from tiercel.store.timelines import Timelines

ROW_COLUMNS = "items", "events", "segments", "first_target", "target_count"
ITEMS, EVENTS, SEGMENTS, FIRST_TARGET, TARGET_COUNT = ROW_COLUMNS


@dataclass(frozen=True)
class SequenceRows:
    """Each of `columns` is int32 [rows, length], and all are 0 in the padding at a row's end.

    `items` are item_nums, and `events` are rows of `marks`. `segments` numbers the pieces of timelines in a row from 1.
    What may follow a position is the `target_count` entries of `targets` from `first_target` on.
    """

    columns: dict[str, np.ndarray]
    marks: np.ndarray  # [at least 1, MARKS]
    targets: np.ndarray  # [at least 1], item_nums
    target_weights: np.ndarray  # for each of those, with a mean of 1

    def __len__(self) -> int:
        return len(self.columns[ITEMS])

    @property
    def events(self) -> int:
        """How many positions have a target."""
        return int(np.count_nonzero(self.columns[TARGET_COUNT]))


def sequence_rows(
    timelines: Timelines, length: int, horizon: int, include_seen: bool, row_multiple: int, seed: int, gap: float = 1
) -> SequenceRows:
    """A position's targets are the rest of its basket and the next one, and at least the next `horizon` events.

    A basket is a user's events at one time. It is shuffled, since the log's order within it is often the catalogue's.
    Empty rows bring the count to a multiple of `row_multiple`. `gap` is the usual time between two events.
    """
    rng, users = np.random.default_rng(seed), timelines.rows
    baskets = _basket_numbers(timelines)
    timelines = timelines.in_order(np.lexsort((rng.random(len(baskets)), baskets)))
    items = timelines.item_nums.astype(np.int32)
    is_target = np.ones(len(items), bool) if include_seen else _is_first_of_its_item(users, items)
    columns = _columns(timelines, *_targets(timelines, baskets, is_target, horizon), length, row_multiple, rng)
    if not len(items):
        return SequenceRows(columns, np.zeros((1, MARKS), np.float32), np.zeros(1, np.int32), np.ones(1, np.float32))
    weights = np.ones(is_target.sum()) if timelines.weights is None else np.sqrt(timelines.weights[is_target])
    weights = (weights / weights.mean()).astype(np.float32)
    return SequenceRows(columns, event_marks(timelines, gap), items[is_target], weights)


def _targets(
    timelines: Timelines, baskets: np.ndarray, is_target: np.ndarray, horizon: int
) -> tuple[np.ndarray, np.ndarray]:
    """[events] each: the place of an event's first target among all the targets, and how many it has."""
    targets_before = np.concatenate([[0], np.cumsum(is_target)]).astype(np.int32)
    first = targets_before[1:]
    after_next_basket = targets_before[np.searchsorted(baskets, baskets + 2)]
    after_user = targets_before[timelines.bounds[1:][timelines.rows]]
    return first, np.minimum(np.maximum(after_next_basket, first + horizon), after_user) - first


def _columns(
    timelines: Timelines, first: np.ndarray, counts: np.ndarray, length: int, multiple: int, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    # Nothing follows the events without a target, so no position needs them.
    useful = counts > 0
    places, segments, rows = _places(timelines.where(useful), length, rng)
    rows = max(-(-rows // multiple), 1) * multiple
    columns = {name: np.zeros((rows, length), np.int32) for name in ROW_COLUMNS}
    values = timelines.item_nums[useful], np.flatnonzero(useful), segments, first[useful], counts[useful]
    for column, own in zip(columns.values(), values, strict=True):
        column.reshape(-1)[places] = own
    return columns


def _basket_numbers(timelines: Timelines) -> np.ndarray:
    """[events], rising by one with each basket. Without times, a user has one basket."""
    begins = np.diff(timelines.rows, prepend=-1) != 0
    if timelines.times is not None:
        begins[1:] |= np.diff(timelines.times) != 0
    return np.cumsum(begins)


def _is_first_of_its_item(users: np.ndarray, items: np.ndarray) -> np.ndarray:
    is_first = np.zeros(len(items), bool)
    is_first[np.unique(users.astype(np.int64) << 32 | items, return_index=True)[1]] = True
    return is_first


def _places(timelines: Timelines, length: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, int]:
    """Each event's place in the rows laid end to end, its segment, and the number of rows.

    A long timeline is cut from its end, so that its latest events have the most behind them.
    """
    begins = (np.diff(timelines.rows, prepend=-1) != 0) | (timelines.ages % length == length - 1)
    first_events = np.flatnonzero(begins)
    sizes = np.diff(first_events, append=len(begins))
    starts, segments, rows = _packed(sizes, length, rng)
    return (starts - first_events).repeat(sizes) + np.arange(len(begins)), segments.repeat(sizes), rows


def _packed(sizes: np.ndarray, length: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, int]:
    """Each piece's start and segment, and the number of rows. A row takes the longest piece that fits, until full."""
    waiting: dict[int, list[int]] = {}
    order = rng.permutation(len(sizes))
    for piece, size in zip(order.tolist(), sizes[order].tolist(), strict=True):
        waiting.setdefault(size, []).append(piece)
    available, rows = sorted(waiting), 0
    starts, segments = np.zeros_like(sizes), np.zeros_like(sizes)
    while available:
        used, segment = 0, 1
        while fitting := bisect_right(available, length - used):
            size = available[fitting - 1]
            piece = waiting[size].pop()
            if not waiting[size]:
                available.remove(size)
            starts[piece], segments[piece] = rows * length + used, segment
            used, segment = used + size, segment + 1
        rows += 1
    return starts, segments, rows
