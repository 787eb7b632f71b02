"""Raw rows as the workflow takes them: a piece's own columns, with joins, labels and histories added."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa

from tiercel.encoding.list_columns import as_column, as_lists, whole
from tiercel.formats.tables.event_columns import features_in_events, label_values
from tiercel.job.features import Feature, features_of
from tiercel.job.schema import Job
from tiercel.prepare.events.event_index import EventIndex
from tiercel.prepare.events.numbering import StoredIdTable
from tiercel.prepare.events.reading import EventPiece
from tiercel.prepare.histories.history import read_histories
from tiercel.prepare.histories.recent_labels import read_recent_labels
from tiercel.prepare.parts.balancing import PieceSpan, sizes_within
from tiercel.store.processed import ID, ITEM_NUM, LIKED, PAIR_WEIGHT, REPEAT, USER_NUM, WEIGHT
from tiercel.values.clock import clock_of

SLICE_BYTES = 16 << 20


@dataclass(frozen=True)
class PieceRows:
    """Some of a piece's rows: their numbers in the index, and their columns."""

    rows: np.ndarray
    table: pa.Table

    def slices(self, limit: int) -> list["PieceRows"]:
        """Even slices of at most `limit` rows."""
        ends = np.cumsum([0, *sizes_within(len(self.rows), limit)]).tolist()
        return [PieceRows(self.rows[a:b], self.table[a:b]) for a, b in pairwise(ends)]


class EventRows:
    """Small to pickle, as all that is large stays on disk."""

    def __init__(
        self,
        job: Job,
        pieces: list[EventPiece],
        index: EventIndex,
        id_tables: dict[str, StoredIdTable],
        period_ends: np.ndarray | None,
        are_baskets: bool = False,
    ) -> None:
        self.job, self.pieces, self.index, self.id_tables = job, pieces, index, id_tables
        self.features = features_of(job)
        self.labels = {label.output: label for label in job.events.label}
        self.period_ends = period_ends
        self.are_baskets = are_baskets  # the users are sessions whose events have no order
        self._in_events = {feature.name for feature in features_in_events(job)} | set(self.labels)

    def sizes(self, split: int) -> list[int]:
        """How many rows of a split each piece has."""
        return [int(np.count_nonzero(self.index["split"][piece.rows] == split)) for piece in self.pieces]

    def slice_rows(self, more_bytes: int = 0) -> int:
        """How many rows to widen at once, given what joins and the caller add to each."""
        joined = sum(id_table.path.stat().st_size // id_table.size for id_table in self.id_tables.values())
        return max(SLICE_BYTES // max(joined + more_bytes, 1), 1)

    def select(self, split: int, span: PieceSpan, names: list[str]) -> PieceRows:
        """A span of a split's rows, with those of `names` that are columns of the events."""
        piece = self.pieces[span.piece]
        places = np.flatnonzero(self.index["split"][piece.rows] == split)[span.start : span.stop]
        table = piece.read([name for name in names if name in self._in_events])
        if table.num_columns:
            unbroken = places[-1] - places[0] + 1 == len(places)
            table = table.slice(places[0], len(places)) if unbroken else table.take(places)
        return PieceRows(places + piece.rows.start, table)

    def widen(self, selection: PieceRows, names: list[str], *, histories: bool) -> pa.Table:
        """Without `histories`, the history is empty and the averages of recent labels are zero."""
        columns = {name: whole(selection.table[name]) for name in selection.table.column_names}
        for name in self.labels.keys() & columns.keys():
            columns[name] = pa.array(label_values(self.labels[name], columns[name]))
        id_tables = {name: id_table.read() for name, id_table in self.id_tables.items()}
        numbers = {name: pa.array(self.index[name][selection.rows]) for name in id_tables}
        for feature in self.features:
            if feature.name not in names or feature.name in columns:
                continue
            if feature.role == "history":
                empty = np.zeros(0, np.int32), np.zeros(len(selection.rows), np.int32)
                items, lengths = read_histories(self.index, selection.rows) if histories else empty
                columns[feature.name] = as_lists(as_ids(items, id_tables["items"]), lengths)
            elif feature.role == "streak":
                columns[feature.name] = as_column(read_recent_labels(self.index, selection.rows, recorded=histories))
            elif feature.role == "clock":
                columns[feature.name] = clock_of(pa.array(self.index["time"][selection.rows]))[feature.name]
            elif feature.role == "id":
                columns[feature.name] = as_ids(numbers[feature.table], id_tables[feature.table])
            else:
                columns[feature.name] = id_tables[feature.table][feature.name].take(numbers[feature.table])
        return pa.table({name: columns[name] for name in names})

    def bookkeeping(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """The columns that parts hold beside those of their schema."""
        job, index, columns = self.job, self.index, {}
        if job.retrieval and job.events.time:
            columns[REPEAT] = index["repeat"][rows].astype(np.int8)
        if job.retrieval and job.events.is_weighted:
            columns |= {LIKED: index.positive(rows).astype(np.int8), WEIGHT: index["weight"][rows]}
            columns[PAIR_WEIGHT] = index["pair_weight" if job.events.time else "weight"][rows]
        if job.ranks_candidates:
            columns |= {
                USER_NUM: index["users"][rows],
                ITEM_NUM: np.where(index.target(rows), index["items"][rows], -1),
            }
        return columns

    def periods(self, rows: np.ndarray) -> np.ndarray:
        """Each row's period, from 0. Without a time, there is only one."""
        if self.period_ends is None:
            return np.zeros(len(rows), np.int16)
        return np.searchsorted(self.period_ends, self.index["time"][rows]).astype(np.int16)

    @property
    def history(self) -> Feature | None:
        """The feature that lists the user's earlier items, if the job has one."""
        return next((feature for feature in self.features if feature.role == "history"), None)

    @property
    def recent_labels(self) -> Feature | None:
        """The feature that averages the user's last few labels, if the job has one."""
        return next((feature for feature in self.features if feature.role == "streak"), None)


def as_ids(numbers: np.ndarray | pa.Array, id_table: pa.Table) -> pa.Array:
    """The raw ids of user_nums or item_nums, as a dictionary array, which copies no text."""
    return pa.DictionaryArray.from_arrays(numbers, whole(id_table[ID]), safe=False)
