"""Keeping each event's derived features in the index until its row is written. A list stays a window until then."""

from pathlib import Path

import numpy as np

from tiercel.features.interface import DerivedFeature, ItemWindows
from tiercel.prepare.events.event_index import Columns, EventIndex, Events, type_of
from tiercel.prepare.events.user_block import UserBlock
from tiercel.prepare.executors.task_files import map_array, write_array
from tiercel.store.event_log import EventLog

_WINDOW = ("start", "count", "offset", "length")


def record(index: EventIndex, block: UserBlock, feature: DerivedFeature, is_ordered: bool) -> tuple[Columns, int]:
    """The columns for the block's events, and how many lists were cut short. The lists' items are stored."""
    role, events = feature.role, len(block.events)
    splits = feature.backfill(block.log, None if is_ordered else block.pairs.order)
    if feature.feature.kind == "vector":
        vectors = np.zeros((events, _width(feature)), np.float32)
        for positions, values in splits:
            vectors[positions] = values
        return {f"vector {role} {number}": column for number, column in enumerate(vectors.T)}, 0
    columns = {f"window {role} {name}": np.zeros(events, np.int32) for name in _WINDOW}
    items, cut_short = [block.item[:0]], 0
    for positions, windows in splits:
        assert isinstance(windows, ItemWindows)
        for name in _WINDOW:
            columns[f"window {role} {name}"][positions] = getattr(windows, name)
        columns[f"window {role} start"][positions] += sum(map(len, items))
        items.append(windows.item_nums)
        cut_short += windows.cut_short
    write_array(_items_file(index, role, block.number), np.concatenate(items))
    return columns | {f"window {role} block": np.full(events, block.number, np.int32)}, cut_short


def join_lists(index: EventIndex, feature: DerivedFeature, blocks: int) -> None:
    """Put all blocks' items end to end, for `read_lists`."""
    files, kind = [_items_file(index, feature.role, block) for block in range(blocks)], type_of("window_items")
    index.write_whole(f"window_items {feature.role}", (map_array(file, kind) for file in files))
    sizes = [0, *(file.stat().st_size // kind.itemsize for file in files)]
    index.write_whole(f"window_blocks {feature.role}", [np.cumsum(sizes)])


def read_lists(index: EventIndex, events: Events, feature: DerivedFeature) -> ItemWindows:
    """What `record` kept of a `multi_hot` feature."""
    start, count, offset, length = (events[f"window {feature.role} {name}"].astype(np.int64) for name in _WINDOW)
    start += index.whole(f"window_blocks {feature.role}")[events[f"window {feature.role} block"]]
    return ItemWindows(index.whole(f"window_items {feature.role}"), start, count, offset, length)


def read_vectors(events: Events, feature: DerivedFeature) -> np.ndarray:
    """What `record` kept of a `vector` feature."""
    return np.column_stack([events[f"vector {feature.role} {number}"] for number in range(_width(feature))])


def _width(feature: DerivedFeature) -> int:
    return feature.look_up(EventLog.empty(1), np.empty(0, np.int32)).shape[1]


def _items_file(index: EventIndex, role: str, block: int) -> Path:
    return index.folder / f"window_items {role}-{block}"
