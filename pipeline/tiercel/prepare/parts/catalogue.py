"""`items.parquet` and `popularity.parquet`."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tiercel.encoding.encoder import Encoder
from tiercel.prepare.events.event_index import TEST, TRAIN, VALID
from tiercel.prepare.events.rows import EventRows
from tiercel.prepare.histories.profiles import NO_ROW, chosen_rows, event_feature_names, gather_profiles
from tiercel.prepare.parts.balancing import ROW_GROUP_ROWS, write_part
from tiercel.store.processed import PERIODS


def write_items(rows: EventRows, encoder: Encoder, path: Path, scratch: Path) -> None:
    """A row for each item_num. Features that are columns of the events come from the earliest split that has it."""
    size, chosen = rows.id_tables["items"].size, np.zeros(0, np.int64)
    if event_feature_names(rows, "items"):
        chosen = chosen_rows(rows, "items", TRAIN, last=True)
        for split in (VALID, TEST):  # in turn, so that no test row describes an item that the test lists may hold
            chosen = np.where(chosen == NO_ROW, chosen_rows(rows, "items", split, last=False), chosen)
    profiles = gather_profiles(rows, encoder, "items", {"items": chosen})["items"]
    step = min(rows.slice_rows(), ROW_GROUP_ROWS)
    tables = (pa.table(profiles.columns(np.arange(at, min(at + step, size)))) for at in range(0, size, step))
    write_part(path, tables, size, step, scratch)


def write_popularity(rows: EventRows, path: Path) -> None:
    """Positive events by split, period and item. Each chunk's are merged into a running total."""
    index, items = rows.index, rows.id_tables["items"].size
    keys, counts = np.zeros(0, np.int64), np.zeros((0, 2), np.int32)
    for kept in index.kept():
        kept = kept[index.positive(kept)]
        periods = index["split"][kept].astype(np.int64) * PERIODS + rows.periods(kept)
        cells = periods * items + index["items"][kept]
        cells, cell_of = np.unique(cells, return_inverse=True)
        places = np.searchsorted(keys, cells)
        new = np.append(keys, -1)[places] != cells
        keys = np.insert(keys, places[new], cells[new])
        counts = np.insert(counts, places[new], 0, axis=0)
        found = [np.bincount(of, minlength=len(cells)) for of in (cell_of, cell_of[~index["repeat"][kept]])]
        counts[np.searchsorted(keys, cells)] += np.column_stack(found).astype(np.int32)
    columns = {
        "split": (keys // (items * PERIODS)).astype(np.int8),
        "period": (keys // items % PERIODS).astype(np.int16),
        "item_num": (keys % items).astype(np.int32),
        "events": counts[:, 0],
        "first_events": counts[:, 1],
    }
    pq.write_table(pa.table(columns), path)
