"""`baskets.parquet`: what `together` learns from and is judged on."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from tiercel.encoding.hashing import mix
from tiercel.encoding.list_columns import as_lists
from tiercel.prepare.events.by_user import ByUser
from tiercel.prepare.events.event_index import EventIndex
from tiercel.prepare.events.sessions import first_events
from tiercel.prepare.parts.balancing import open_writer
from tiercel.store.timelines import EVENT_ITEMS

_SCHEMA = pa.schema({"split": pa.int8(), EVENT_ITEMS: pa.list_(pa.int32())})


def write_baskets(index: EventIndex, by_user: ByUser, path: Path, seed: int) -> None:
    """A row for each session and split: its distinct positive items. Both the rows and the items are shuffled."""
    with open_writer(path, _SCHEMA) as writer:
        for block in by_user.blocks("Gathering baskets"):
            pairs = np.unique((first_events(index, block, by_split=True) << 32 | block.item)[block.positive])
            pairs = pairs[np.lexsort([mix(pairs, seed), mix(pairs >> 32, seed)])]
            starts = np.flatnonzero(np.diff(pairs >> 32, prepend=-1))
            items = as_lists((pairs & 0xFFFFFFFF).astype(np.int32), np.diff(starts, append=len(pairs)))
            writer.write_table(pa.table([pa.array(block.split[pairs[starts] >> 32]), items], schema=_SCHEMA))
