"""Each event's history, kept as a window into its user's items and gathered only when the row is written.

A row sees its own split and earlier ones. With a time it sees strictly earlier positive events; without one,
the user's other positive items.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tiercel.encoding.list_columns import ranges
from tiercel.prepare.events.event_index import TEST, TRAIN, VALID, Columns, EventIndex, Events, type_of
from tiercel.prepare.events.user_block import UserBlock
from tiercel.prepare.executors.task_files import map_array, write_array

_WINDOW = ("history_start", "history_count", "history_offset", "history_length")


@dataclass(frozen=True)
class ItemLists:
    """User u of a block has `items[bounds[u] : bounds[u + 1]]`."""

    items: np.ndarray
    bounds: np.ndarray

    def last(self, users: np.ndarray, limit: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The items, end to end, and how many each of `users` has."""
        ends = self.bounds[users + 1]
        lengths = np.minimum(ends - self.bounds[users], len(self.items) if limit is None else limit)
        return self.items[ranges(ends - lengths, lengths)], lengths


def liked(block: UserBlock, split: int) -> ItemLists:
    """Positive items up to `split`: oldest first, or without a time, distinct and in a seeded order."""
    visible = block.positive & (block.split <= split)
    if block.timed:
        return ItemLists(block.item[visible], block.bounds_of(block.user[visible]))
    return distinct_items(block, visible)


def distinct_items(block: UserBlock, events: np.ndarray) -> ItemLists:
    """The items of the events that the mask `events` picks, each once for a user."""
    chosen = block.pairs.reduce(np.logical_or, events)
    return ItemLists(block.pairs.item[chosen], block.bounds_of(block.pairs.user[chosen]))


def seen(block: UserBlock, split: int) -> ItemLists:
    """Distinct items up to `split`, in the order of their last event."""
    positions = np.arange(len(block.events), dtype=np.int32)
    last = block.pairs.reduce(np.maximum, np.where(block.split <= split, positions, -1))
    is_last = last[block.pairs.of_event] == positions
    return ItemLists(block.item[is_last], block.bounds_of(block.user[is_last]))


def pair_weights(block: UserBlock, weights: np.ndarray) -> np.ndarray:
    """For each event, the largest of the `weights` of its user on its item in its split."""
    found = np.zeros_like(weights)
    for split in (TRAIN, VALID, TEST):
        own = block.split == split
        found[own] = block.pairs.reduce(np.maximum, weights * own)[block.pairs.of_event[own]]
    return found


def repeats(block: UserBlock, among: np.ndarray | bool = True) -> np.ndarray:
    """Which events can see a strictly earlier one on the same item, of those that the mask `among` picks."""
    positions = np.arange(len(block.events), dtype=np.int32)
    found = np.zeros(len(positions), bool)
    for split in (TRAIN, VALID, TEST):
        first = block.pairs.reduce(np.minimum, np.where(among & (block.split <= split), positions, len(positions)))
        found |= (block.split == split) & (first[block.pairs.of_event] < block.tie_start)
    return found


def record_histories(index: EventIndex, block: UserBlock, limit: int, ordered: bool = True) -> tuple[Columns, int]:
    """Store the block's items. Returns each event's window, and how many were cut short.

    Unless `ordered`, times are passed over.
    """
    columns = {name: np.zeros(len(block.events), type_of(name)) for name in _WINDOW}
    items, truncated = [block.item[:0]], 0
    for split in (TRAIN, VALID, TEST):
        events = np.flatnonzero(block.split == split)
        if len(events) == 0:
            continue
        window = _earlier_events if block.timed and ordered else _other_items
        lists, count, offset, available = window(block, split, events, limit)
        start = sum(map(len, items)) + lists.bounds[block.user[events]]
        for name, values in zip(_WINDOW, (start, count, offset, np.minimum(available, limit)), strict=True):
            columns[name][events] = values
        items.append(lists.items)
        truncated += int((available > limit).sum())
    write_array(_items_file(index, block.number), np.concatenate(items))
    return {**columns, "history_block": np.full(len(block.events), block.number, np.int32)}, truncated


def join_histories(index: EventIndex, blocks: int) -> None:
    """Put all blocks' items end to end, for `read_histories`."""
    files, kind = [_items_file(index, block) for block in range(blocks)], type_of("history_items")
    index.write_whole("history_items", (map_array(file, kind) for file in files))
    index.write_whole("history_blocks", [np.cumsum([0, *(file.stat().st_size // kind.itemsize for file in files)])])


def _items_file(index: EventIndex, block: int) -> Path:
    return index.folder / f"history_items-{block}"


def _earlier_events(
    block: UserBlock, split: int, events: np.ndarray, limit: int
) -> tuple[ItemLists, np.ndarray, np.ndarray, np.ndarray]:
    lists = liked(block, split)
    visible = block.positive & (block.split <= split)
    before = np.cumsum(visible, dtype=np.int32) - visible
    count = before[block.tie_start[events]] - lists.bounds[block.user[events]]
    return lists, count, np.maximum(count - limit, 0), count


def _other_items(
    block: UserBlock, split: int, events: np.ndarray, limit: int
) -> tuple[ItemLists, np.ndarray, np.ndarray, np.ndarray]:
    """The window starts after the row's own item and wraps round."""
    up_to = max(split - 1, TRAIN)
    visible = block.positive & (block.split <= up_to)
    lists, listed = distinct_items(block, visible), block.pairs.reduce(np.logical_or, visible)
    pair, user = block.pairs.of_event[events], block.user[events]
    count = np.diff(lists.bounds)[user]
    # A negative training row loses an item too, or the length of its history would give its label away.
    available = np.maximum(count - (listed[pair] | (split == TRAIN)), 0)
    after_own_item = np.cumsum(listed)[pair] - lists.bounds[user]
    return lists, count, after_own_item % np.maximum(count, 1), available


def read_histories(index: EventIndex, events: Events) -> tuple[np.ndarray, np.ndarray]:
    """The item_nums of these events' histories, end to end, and their lengths."""
    start, count, offset, length = (events[name].astype(np.int64) for name in _WINDOW)
    start += index.whole("history_blocks")[events["history_block"]]
    before_wrap = np.minimum(length, count - offset)
    starts = np.column_stack([start + offset, start])
    lengths = np.column_stack([before_wrap, length - before_wrap])
    return index.whole("history_items")[ranges(starts.ravel(), lengths.ravel())], length
