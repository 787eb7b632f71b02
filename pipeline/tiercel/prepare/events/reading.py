"""The events as pieces that can be read again and again."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from tiercel.formats.merlin.decoding import for_training
from tiercel.formats.tables.attributes import attribute_columns
from tiercel.formats.tables.event_columns import event_columns
from tiercel.formats.tables.opening import OpenTable, Piece, open_table
from tiercel.job.schema import Job, SplitPaths
from tiercel.prepare.events.event_index import TEST, TRAIN, VALID
from tiercel.store.processed import TITLE
from tiercel.values.columns import Column

DECODED_BYTES = 384 << 20


class _Decoded:
    """The first columns to be read, up to a fixed size. Every pass starts from the top, so none is evicted."""

    def __init__(self, room: int) -> None:
        self.columns: dict[tuple[int, str], pa.ChunkedArray] = {}
        self._room = room
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Decoded, (0,)

    def offer(self, key: tuple[int, str], column: pa.ChunkedArray) -> None:
        size = column.get_total_buffer_size()
        with self._lock:
            if size < self._room and key not in self.columns:
                self.columns[key] = column
                self._room -= size


@dataclass(frozen=True)
class EventPiece:
    """Some consecutive rows of one file of events."""

    source: Piece
    rows: slice  # in the index
    split: int  # of the file that it came from
    decoded: _Decoded

    def read(self, names: Sequence[str]) -> pa.Table:
        """These columns, parsed, and kept in memory while there is room."""
        columns = {name: self.decoded.columns.get((self.rows.start, name)) for name in names}
        unread = [name for name, column in columns.items() if column is None]
        if unread:
            table = self.source.read(unread)
            for name in unread:
                columns[name] = table[name]
                self.decoded.offer((self.rows.start, name), table[name])
        return pa.table(columns)


def open_events(job: Job, scratch: Path) -> tuple[list[EventPiece], list[OpenTable]]:
    """The pieces in the order of the input, and the tables that they belong to."""
    path = job.events.path
    paths = {TRAIN: path.train, VALID: path.valid, TEST: path.test} if isinstance(path, SplitPaths) else {TRAIN: path}
    columns = for_training(job, event_columns(job))
    if job.items and job.items.title and not job.items.path:
        columns[TITLE] = Column(job.items.title, "text")
    if job.items and not job.items.path:
        columns |= attribute_columns(job)
    tables = {split: open_table(at, columns, job.events, scratch) for split, at in paths.items() if at}
    pieces, row, decoded = [], 0, _Decoded(DECODED_BYTES)
    for split, table in tables.items():
        for piece in table.pieces:
            pieces.append(EventPiece(piece, slice(row, row + piece.rows), split, decoded))
            row += piece.rows
    return pieces, list(tables.values())
