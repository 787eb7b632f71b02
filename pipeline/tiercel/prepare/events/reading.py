"""The events as pieces that can be read again and again."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from tiercel.formats.merlin.decoding import for_training
from tiercel.formats.tables.attributes import attribute_columns
from tiercel.formats.tables.event_columns import event_columns
from tiercel.formats.tables.opening import OpenTable, Piece, open_table
from tiercel.job.schema import Job, SplitPaths
from tiercel.prepare.events.decoded import DecodedColumns
from tiercel.prepare.events.event_index import TEST, TRAIN, VALID
from tiercel.store.processed import TITLE
from tiercel.values.columns import Column


@dataclass(frozen=True)
class EventPiece:
    """Some consecutive rows of one file of events."""

    source: Piece
    rows: slice  # in the index
    split: int  # of the file that it came from
    decoded: DecodedColumns

    def read(self, names: Sequence[str]) -> pa.Table:
        """These columns, parsed."""
        columns = self.decoded.find(self.rows.start, names)
        if unread := [name for name in names if name not in columns]:
            table = self.source.read(unread)
            self.decoded.offer(self.rows.start, table)
            columns |= {name: table[name] for name in unread}
        return pa.table({name: columns[name] for name in names})


def open_events(job: Job, scratch: Path) -> tuple[list[EventPiece], list[OpenTable]]:
    """The pieces in the order of the input, and the tables that they belong to."""
    path = job.events.location
    paths = {TRAIN: path.train, VALID: path.valid, TEST: path.test} if isinstance(path, SplitPaths) else {TRAIN: path}
    columns = for_training(job, event_columns(job))
    if job.items and job.items.title and not job.items.has_table:
        columns[TITLE] = Column(job.items.title, "text")
    if job.items and not job.items.has_table:
        columns |= attribute_columns(job)
    tables = {split: open_table(at, columns, job.events, scratch) for split, at in paths.items() if at}
    pieces, row, decoded = [], 0, DecodedColumns(scratch)
    for split, table in tables.items():
        for piece in table.pieces:
            pieces.append(EventPiece(piece, slice(row, row + piece.rows), split, decoded))
            row += piece.rows
    return pieces, list(tables.values())
