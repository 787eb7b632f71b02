"""Joined and dated tables on disk, from which any worker takes an event's row, or an id's row at a split's start."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa

from tiercel.encoding.keys import hash_ids
from tiercel.encoding.list_columns import whole
from tiercel.features.point_in_time.dated_rows import DatedRows
from tiercel.job.features import features_of
from tiercel.job.schema import Job
from tiercel.prepare.events.event_index import TEST, VALID, EventIndex
from tiercel.prepare.events.numbering import IdTable, StoredIdTable
from tiercel.prepare.events.point_in_time import newest_before
from tiercel.store.processed import ID, SPLITS


@dataclass(frozen=True)
class DatedTables:
    """`joined` has, by feature, its table and the index's column of places in it."""

    joined: dict[str, tuple[StoredIdTable, str]] = field(default_factory=dict)
    earlier: dict[tuple[str, str], StoredIdTable] = field(default_factory=dict)  # id tables, by owner and split


def store_dated_tables(
    job: Job, tables: Mapping[str, DatedRows], id_tables: Mapping[str, IdTable], index: EventIndex, scratch: Path
) -> DatedTables:
    """`id_tables` have today's rows, by which no held-out split may be judged."""
    stored, features = DatedTables(), [feature.name for feature in features_of(job)]
    for number, (name, table) in enumerate(tables.items()):
        names = [column for column in table.table.column_names if column in features]
        if not names:
            continue
        on_disk = StoredIdTable.write(scratch / f"joined-{number}.arrow", table.table.select(names))
        stored.joined.update(dict.fromkeys(names, (on_disk, f"joined {number}")))
        for split in (VALID, TEST) if name in id_tables and job.retrieval else ():
            today, moment = id_tables[name].table, np.array([newest_before(index, split)])
            places = table.places(hash_ids(whole(today[ID])), moment, or_first=True)
            then = {own: table.take(own, places) if own in names else today[own] for own in today.column_names}
            stored.earlier[name, SPLITS[split]] = StoredIdTable.write(scratch / f"{name}-{split}.arrow", pa.table(then))
    return stored
