"""`baskets.parquet`: what `together` learns from and is judged on."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from tiercel.encoding.hashing import mix
from tiercel.encoding.list_columns import as_lists
from tiercel.prepare.events.by_user import ByUser
from tiercel.prepare.events.event_index import EventIndex
from tiercel.prepare.events.sessions import first_events
from tiercel.prepare.events.user_block import UserBlock
from tiercel.prepare.executors.task_files import write_tables
from tiercel.prepare.parts.fragments import fragment_paths, join_fragments
from tiercel.store.event_log import COLUMN_PREFIX

_SCHEMA = pa.schema({"split": pa.int8(), f"{COLUMN_PREFIX}item_nums": pa.list_(pa.int32())})


def write_baskets(index: EventIndex, by_user: ByUser, path: Path, seed: int) -> None:
    """A row for each session and split: its distinct positive items. Both the rows and the items are shuffled."""
    fragments = fragment_paths(index.folder, "baskets", len(by_user))

    def write(block: UserBlock) -> None:
        pairs = np.unique((first_events(block, by_split=True) << 32 | block.item)[block.positive])
        pairs = pairs[np.lexsort([mix(pairs, seed), mix(pairs >> 32, seed)])]
        starts = np.flatnonzero(np.diff(pairs >> 32, prepend=-1))
        items = as_lists((pairs & 0xFFFFFFFF).astype(np.int32), np.diff(starts, append=len(pairs)))
        table = pa.table([pa.array(block.split[pairs[starts] >> 32]), items], schema=_SCHEMA)
        write_tables(fragments[block.number], iter([table]))

    by_user.map("Gathering baskets", write)
    index.scheduler.call("Writing baskets", lambda: join_fragments(fragments, path))
