"""`popularity.parquet`: positive events by split, period and item."""

from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tiercel.prepare.events.event_index import Chunk
from tiercel.prepare.events.rows import EventRows
from tiercel.prepare.events.user_block import changes
from tiercel.prepare.executors.task_files import replacing
from tiercel.store.processed import PERIODS

_Totals = dict[str, np.ndarray]  # `cell` numbers a split, period and item, and the other columns are amounts


def write_popularity(rows: EventRows, path: Path) -> None:
    """Each chunk's totals are merged and written on the workers."""
    rows.index.fold("Counting popularity", partial(_totals_of, rows), _merged, partial(_write, rows, path))


def _totals_of(rows: EventRows, chunk: Chunk) -> _Totals:
    events = chunk.kept()
    events = events.where(events.positive())
    periods = events["split"].astype(np.int64) * PERIODS + rows.periods(events)
    is_first = ~events["repeat"]
    amounts = {"events": np.ones(len(events), np.int32), "first_events": is_first.astype(np.int32)}
    if "weight" in events:
        weighted = events["target"], events["weight"], is_first * events["pair_weight"]
        for name, values in zip(("targets", "weights", "first_weights"), weighted, strict=True):
            amounts[name] = values.astype(np.float64)
    return _merged([{"cell": periods * rows.id_tables["items"].size + events["items"], **amounts}])


def _merged(parts: list[_Totals]) -> _Totals:
    joined = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    cells = joined.pop("cell")
    order = np.argsort(cells, kind="stable")
    starts = np.flatnonzero(changes(cells[order]))
    sums = {name: np.add.reduceat(amounts[order], starts, dtype=amounts.dtype) for name, amounts in joined.items()}
    return {"cell": cells[order[starts]], **sums}


def _write(rows: EventRows, path: Path, totals: _Totals) -> None:
    cells, items = totals["cell"], rows.id_tables["items"].size
    columns = {
        "split": (cells // (items * PERIODS)).astype(np.int8),
        "period": (cells // items % PERIODS).astype(np.int16),
        "item_num": (cells % items).astype(np.int32),
    }
    for name, amounts in list(totals.items())[1:]:
        columns[name] = amounts.astype(np.float32) if amounts.dtype.kind == "f" else amounts
    with replacing(path, rows.index.folder) as partial_file:
        pq.write_table(pa.table(columns), partial_file)
