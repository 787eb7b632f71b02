"""`items.parquet` and `attributes.parquet`."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tiercel.bundle.attributes import Attributes
from tiercel.encoding.encoder import Encoder
from tiercel.formats.tables.attributes import attribute_columns, attribute_table
from tiercel.formats.tables.entities import plain_table
from tiercel.job.redaction import redact
from tiercel.prepare.events.event_index import KEPT, TEST, TRAIN, VALID
from tiercel.prepare.events.rows import EventRows
from tiercel.prepare.events.screening import source_of
from tiercel.prepare.histories.profiles import NO_ROW, chosen_rows, event_feature_names, gather_profiles
from tiercel.prepare.parts.balancing import ROW_GROUP_ROWS, write_part
from tiercel.store.processed import Processed


def write_items(rows: EventRows, encoder: Encoder, view: Processed, scratch: Path) -> None:
    """A row for each item_num. Features that are columns of the events come from the earliest split that has it."""
    size, chosen = rows.id_tables["items"].size, np.zeros(0, np.int64)
    if event_feature_names(rows, "items"):
        chosen = chosen_rows(rows, "items", [TRAIN], last=True)
        for split in (VALID, TEST):  # in turn, so that no test row describes an item that the test lists may hold
            chosen = np.where(chosen == NO_ROW, chosen_rows(rows, "items", [split], last=False), chosen)
    is_dated = ("items", "valid") in rows.dated.earlier and rows.index.sizes[:, VALID:].any()
    paths = {"valid": view.items, "items": view.todays_items} if is_dated else {"items": view.items}
    step = min(rows.slice_rows(), ROW_GROUP_ROWS)
    for key, profiles in gather_profiles(rows, encoder, "items", dict.fromkeys(paths, chosen)).items():
        tables = (pa.table(profiles.columns(np.arange(at, min(at + step, size)))) for at in range(0, size, step))
        write_part(paths[key], tables, size, step, scratch)


def write_attributes(rows: EventRows, path: Path) -> list[str]:
    """A row for each item_num, from the item table or else from the item's last event. Returns any warnings."""
    columns, items = attribute_columns(rows.job), rows.job.items
    if not (columns and items):
        return []
    table = rows.id_tables["items"].read()
    if not items.has_table:
        last = chosen_rows(rows, "items", KEPT, last=True)
        wanted = np.sort(last)

        def take(number: int) -> pa.Table:
            piece = rows.pieces[number]
            own = wanted[slice(*wanted.searchsorted([piece.rows.start, piece.rows.stop]))]
            return plain_table(piece.read(list(columns)).take(own - piece.rows.start), columns)

        table = pa.concat_tables(rows.map_pieces("Reading attributes", take)).take(wanted.searchsorted(last))
    table = attribute_table(table, columns)
    pq.write_table(table, path)
    source = redact(items.location) or source_of(rows.job.events.location, "train")
    return Attributes(table, len(table), items).check_available(source)
