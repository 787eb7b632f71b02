"""Raw rows as the workflow takes them: a piece's own columns, with joins, labels and histories added."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeVar

import numpy as np
import pyarrow as pa

from tiercel.encoding.list_columns import as_column, as_lists, whole
from tiercel.features.interface import DerivedFeature
from tiercel.features.registry import derived_among, model_inputs
from tiercel.formats.tables.event_columns import TIME, are_labelled, features_in_events, label_values
from tiercel.formats.tables.lookups import context_keys
from tiercel.job.aggregates import all_windows
from tiercel.job.schema import Job
from tiercel.prepare.events.dated_tables import DatedTables
from tiercel.prepare.events.event_index import EventIndex, Events
from tiercel.prepare.events.numbering import StoredIdTable
from tiercel.prepare.events.reading import EventPiece
from tiercel.prepare.histories.backfill import read_lists, read_vectors
from tiercel.prepare.parts.balancing import PieceSpan, sizes_within
from tiercel.store.event_log import EventLog
from tiercel.store.processed import ID, ITEM_NUM, LABEL_WEIGHT, LIKED, PAIR_WEIGHT, REPEAT, SESSION, USER_NUM, WEIGHT
from tiercel.values.clock import clock_of

T = TypeVar("T")
SLICE_BYTES = 16 << 20


@dataclass(frozen=True)
class PieceRows:
    """Some of a piece's rows: their columns in the index, and in the input."""

    events: Events
    table: pa.Table

    def slices(self, limit: int) -> list["PieceRows"]:
        """Even slices of at most `limit` rows."""
        ends = np.cumsum([0, *sizes_within(len(self.events), limit)]).tolist()
        return [PieceRows(self.events.between(a, b), self.table[a:b]) for a, b in pairwise(ends)]


class EventRows:
    """Small to pickle, as all that is large stays on disk."""

    def __init__(
        self,
        job: Job,
        pieces: list[EventPiece],
        index: EventIndex,
        id_tables: dict[str, StoredIdTable],
        are_baskets: bool = False,
        dated: DatedTables | None = None,
        with_nulls: Collection[str] = (),
    ) -> None:
        self.job, self.pieces, self.index, self.id_tables = job, pieces, index, id_tables
        self.dated, self.features = dated or DatedTables(), model_inputs(job)
        self.derived = {each.feature.name: each for each in derived_among(self.features)}
        self.labels = {label.output: label for label in job.events.label}
        self.are_baskets = are_baskets  # the users are sessions whose events have no order
        # The labels in whose loss not all rows count alike, by their column of weights.
        self.weighted = {
            LABEL_WEIGHT.format(number): label
            for number, label in enumerate(job.events.label)
            if label.output in with_nulls or "sample_weight" in index
        }
        self._aggregates = {window.feature: f"aggregate {n}" for n, window in enumerate(all_windows(job))}
        self._in_events = {feature.name for feature in features_in_events(job)} | set(self.labels)

    def sizes(self, split: int) -> list[int]:
        """How many rows of a split each piece has."""
        return self.index.sizes[:, split].tolist()

    def map_pieces(self, title: str, task: Callable[[int], T]) -> list[T]:
        """The result of a task for each piece, which is given the piece's number."""
        rows = [piece.source.rows for piece in self.pieces]
        return self.index.scheduler.map(title, task, range(len(rows)), rows)

    def slice_rows(self, more_bytes: int = 0) -> int:
        """How many rows to widen at once, given what joins and the caller add to each."""
        tables = {*self.id_tables.values(), *(table for table, _ in self.dated.joined.values())}
        joined = sum(id_table.path.stat().st_size // id_table.size for id_table in tables)
        return max(SLICE_BYTES // max(joined + more_bytes, 1), 1)

    def select(self, split: int, span: PieceSpan, names: list[str]) -> PieceRows:
        """A span of a split's rows, with those of `names` that are columns of the events."""
        events = self.index.piece(span.piece)
        places = np.flatnonzero(events["split"] == split)[span.start : span.stop]
        table = self.pieces[span.piece].read([name for name in names if name in self._in_events])
        if places[-1] - places[0] + 1 == len(places):
            return PieceRows(events.between(places[0], places[-1] + 1), table.slice(places[0], len(places)))
        return PieceRows(events.at(places), table.take(places) if table.num_columns else table)

    def widen(self, selection: PieceRows, names: list[str], *, histories: bool) -> pa.Table:
        """Without `histories`, the derived features are those of a user with no events."""
        columns = {name: whole(selection.table[name]) for name in selection.table.column_names}
        for name in self.labels.keys() & columns.keys():
            columns[name] = pa.array(label_values(self.labels[name], columns[name]))
        events = selection.events
        id_tables = {name: id_table.read() for name, id_table in self.id_tables.items()}
        numbers = {name: pa.array(events[name]) for name in id_tables}
        for feature in self.features:
            if feature.name not in names or feature.name in columns:
                continue
            if derived := self.derived.get(feature.name):
                columns[feature.name] = self._derived_column(derived, events, histories, id_tables["items"])
            elif feature.role == "aggregate":
                columns[feature.name] = pa.array(
                    events[self._aggregates[feature.name]].astype(np.float64), from_pandas=True
                )
            elif feature.name in self.dated.joined:
                table, places = self.dated.joined[feature.name]
                columns[feature.name] = table.read()[feature.name].take(
                    pa.array(events[places], mask=events[places] < 0)
                )
            elif feature.role == "clock":
                columns[feature.name] = clock_of(pa.array(events["time"]))[feature.name]
            elif feature.role == "id":
                columns[feature.name] = as_ids(numbers[feature.table], id_tables[feature.table])
            else:
                columns[feature.name] = id_tables[feature.table][feature.name].take(numbers[feature.table])
        return pa.table({name: columns[name] for name in names})

    def bookkeeping(self, selection: PieceRows) -> dict[str, np.ndarray]:
        """The columns that parts hold beside those of their schema."""
        job, events, columns = self.job, selection.events, {}
        for name, label in self.weighted.items():
            known = are_labelled(label, whole(selection.table[label.output]))
            columns[name] = (known * events.get("sample_weight", 1)).astype(np.float32)
        if job.events.session and job.events.label:
            columns[SESSION] = events["session"].view(np.int64)
        if job.retrieval and job.events.time:
            columns[REPEAT] = events["repeat"].astype(np.int8)
        if job.retrieval and job.events.is_weighted:
            columns |= {LIKED: events.positive().astype(np.int8), WEIGHT: events["weight"]}
            columns[PAIR_WEIGHT] = events["pair_weight" if job.events.time else "weight"]
        if job.users and (job.ranking or job.events.label):
            columns[USER_NUM] = events["users"]
        if job.ranks_candidates:
            columns[ITEM_NUM] = np.where(events.target(), events["items"], -1)
        if job.ranks_candidates and (
            job.events.aggregates or self.dated.joined
        ):  # Other items are looked up with them.
            columns |= {name: events[f"context {number}"] for number, name in enumerate(context_keys(job))}
            columns |= {TIME: events["time"]} if "time" in events else {}
        return columns

    def _derived_column(self, feature: DerivedFeature, events: Events, recorded: bool, items: pa.Table) -> pa.Array:
        zeros = np.zeros(len(events), np.int64)
        if not recorded:
            values = feature.before(EventLog.empty(1), zeros, zeros)
        elif feature.feature.kind == "vector":
            values = read_vectors(events, feature)
        else:
            values = read_lists(self.index, events, feature)
        if isinstance(values, np.ndarray):
            return as_column(values)
        return as_lists(as_ids(values.gathered(), items), values.length)


def as_ids(numbers: np.ndarray | pa.Array, id_table: pa.Table) -> pa.Array:
    """The raw ids of user_nums or item_nums, as a dictionary array, which copies no text."""
    return pa.DictionaryArray.from_arrays(numbers, whole(id_table[ID]), safe=False)
