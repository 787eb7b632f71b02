"""`items.parquet`, `attributes.parquet` and `popularity.parquet`."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tiercel.bundle.attributes import Attributes
from tiercel.encoding.encoder import Encoder
from tiercel.formats.tables.attributes import attribute_columns, attribute_table
from tiercel.formats.tables.entities import plain_table
from tiercel.job.redaction import redact
from tiercel.prepare.events.event_index import TEST, TRAIN, VALID
from tiercel.prepare.events.rows import EventRows
from tiercel.prepare.events.screening import source_of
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


def write_attributes(rows: EventRows, path: Path) -> None:
    """A row for each item_num, from the item table or else from the item's last event."""
    columns, items = attribute_columns(rows.job), rows.job.items
    if not (columns and items):
        return
    table = rows.id_tables["items"].read()
    if not items.path:
        last = chosen_rows(rows, "items", None, last=True)
        wanted, parts = np.sort(last), []
        for piece in rows.pieces:
            own = wanted[slice(*wanted.searchsorted([piece.rows.start, piece.rows.stop]))]
            parts.append(plain_table(piece.read(list(columns)).take(own - piece.rows.start), columns))
        table = pa.concat_tables(parts).take(wanted.searchsorted(last))
    table = attribute_table(table, columns)
    Attributes(table, len(table), items).check_available(redact(items.path or source_of(rows.job.events.path, "train")))
    pq.write_table(table, path)


def write_popularity(rows: EventRows, path: Path) -> None:
    """Positive events by split, period and item. Each chunk's are merged into a running total."""
    index, items = rows.index, rows.id_tables["items"].size
    keys, counts = np.zeros(0, np.int64), np.zeros((0, 5 if "weight" in index else 2))
    for kept in index.kept():
        kept = kept[index.positive(kept)]
        periods = index["split"][kept].astype(np.int64) * PERIODS + rows.periods(kept)
        cells = periods * items + index["items"][kept]
        cells, cell_of = np.unique(cells, return_inverse=True)
        places = np.searchsorted(keys, cells)
        new = np.append(keys, -1)[places] != cells
        keys = np.insert(keys, places[new], cells[new])
        counts = np.insert(counts, places[new], 0, axis=0)
        is_first = ~index["repeat"][kept]
        amounts = [None, is_first]
        if "weight" in index:
            amounts += [index["target"][kept], index["weight"][kept], is_first * index["pair_weight"][kept]]
        found = [np.bincount(cell_of, amount, len(cells)) for amount in amounts]
        counts[np.searchsorted(keys, cells)] += np.column_stack(found)
    columns = {
        "split": (keys // (items * PERIODS)).astype(np.int8),
        "period": (keys // items % PERIODS).astype(np.int16),
        "item_num": (keys % items).astype(np.int32),
        "events": counts[:, 0].astype(np.int32),
        "first_events": counts[:, 1].astype(np.int32),
    }
    columns |= dict(zip(("targets", "weights", "first_weights"), counts[:, 2:].T.astype(np.float32), strict=False))
    pq.write_table(pa.table(columns), path)
