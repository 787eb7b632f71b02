"""Raw rows as the workflow takes them: a piece's own columns, with joins, labels and histories added."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa

from tiercel.encoding.list_columns import as_column, as_lists, whole
from tiercel.formats.tables.event_columns import features_in_events, label_values
from tiercel.job.features import Feature, features_of
from tiercel.job.schema import Job
from tiercel.prepare.events.event_index import Ledger
from tiercel.prepare.events.numbering import StoredRoster
from tiercel.prepare.events.reading import EventPiece
from tiercel.prepare.histories.history import read_histories
from tiercel.prepare.histories.streaks import read_streaks
from tiercel.prepare.parts.balancing import Span, sizes_within
from tiercel.store.processed import ID, REPEAT

SLICE_BYTES = 16 << 20


@dataclass(frozen=True)
class Selection:
    """Some of a piece's rows: their numbers in the ledger, and their columns."""

    rows: np.ndarray
    table: pa.Table

    def slices(self, limit: int) -> list["Selection"]:
        ends = np.cumsum([0, *sizes_within(len(self.rows), limit)]).tolist()
        return [Selection(self.rows[a:b], self.table[a:b]) for a, b in pairwise(ends)]


class EventRows:
    """Small to pickle, as all that is large stays on disk."""

    def __init__(self, job: Job, pieces: list[EventPiece], ledger: Ledger, rosters: dict[str, StoredRoster]) -> None:
        self.job, self.pieces, self.ledger, self.rosters = job, pieces, ledger, rosters
        self.features = features_of(job)
        self.labels = {label.output: label for label in job.events.label}
        self.period_ends: np.ndarray | None = None
        self._in_events = {feature.name for feature in features_in_events(job)} | set(self.labels)

    def sizes(self, split: int) -> list[int]:
        """How many rows of a split each piece has."""
        return [int(np.count_nonzero(self.ledger["split"][piece.rows] == split)) for piece in self.pieces]

    def slice_rows(self, more_bytes: int = 0) -> int:
        """How many rows to widen at once, given what joins and the caller add to each."""
        joined = sum(roster.path.stat().st_size // roster.size for roster in self.rosters.values())
        return max(SLICE_BYTES // max(joined + more_bytes, 1), 1)

    def select(self, split: int, span: Span, names: list[str]) -> Selection:
        piece = self.pieces[span.piece]
        places = np.flatnonzero(self.ledger["split"][piece.rows] == split)[span.start : span.stop]
        table = piece.read([name for name in names if name in self._in_events])
        if table.num_columns:
            unbroken = places[-1] - places[0] + 1 == len(places)
            table = table.slice(places[0], len(places)) if unbroken else table.take(places)
        return Selection(places + piece.rows.start, table)

    def widen(self, selection: Selection, names: list[str], *, histories: bool) -> pa.Table:
        """Without `histories`, the history is empty and the streak is zero."""
        columns = {name: whole(selection.table[name]) for name in selection.table.column_names}
        for name in self.labels.keys() & columns.keys():
            columns[name] = pa.array(label_values(self.labels[name], columns[name]))
        rosters = {name: roster.read() for name, roster in self.rosters.items()}
        numbers = {name: pa.array(self.ledger[name][selection.rows]) for name in rosters}
        for feature in self.features:
            if feature.name not in names or feature.name in columns:
                continue
            if feature.role == "history":
                empty = np.zeros(0, np.int32), np.zeros(len(selection.rows), np.int32)
                items, lengths = read_histories(self.ledger, selection.rows) if histories else empty
                columns[feature.name] = as_lists(as_ids(items, rosters["items"]), lengths)
            elif feature.role == "streak":
                columns[feature.name] = as_column(read_streaks(self.ledger, selection.rows, recorded=histories))
            elif feature.role == "id":
                columns[feature.name] = as_ids(numbers[feature.table], rosters[feature.table])
            else:
                columns[feature.name] = rosters[feature.table][feature.name].take(numbers[feature.table])
        return pa.table({name: columns[name] for name in names})

    def bookkeeping(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        if self.job.retrieval and self.job.events.time:
            return {REPEAT: self.ledger["repeat"][rows].astype(np.int8)}
        return {}

    def periods(self, rows: np.ndarray) -> np.ndarray:
        if self.period_ends is None:
            return np.zeros(len(rows), np.int16)
        return np.searchsorted(self.period_ends, self.ledger["time"][rows]).astype(np.int16)

    @property
    def history(self) -> Feature | None:
        return next((feature for feature in self.features if feature.role == "history"), None)

    @property
    def streak(self) -> Feature | None:
        return next((feature for feature in self.features if feature.role == "streak"), None)


def as_ids(numbers: np.ndarray | pa.Array, roster: pa.Table) -> pa.Array:
    return pa.DictionaryArray.from_arrays(numbers, whole(roster[ID]), safe=False)
