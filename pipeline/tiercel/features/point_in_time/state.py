"""All that point-in-time features are looked up in. Training, a bundle and an update share this one class."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tiercel.encoding.encoder import Encoder
from tiercel.encoding.keys import hash_ids
from tiercel.features.point_in_time.dated_rows import DatedRows
from tiercel.features.point_in_time.measures import NO_TIME, Keys, Measures, Places, keyed, latest_rows
from tiercel.features.point_in_time.totals import Totals, Values, earliest_moment
from tiercel.formats.tables.event_columns import TIME
from tiercel.job.aggregates import groupings_of
from tiercel.job.periods import clock_time
from tiercel.job.schema import Job

FOLDER, RECORD = "point_in_time", "state.json"
TABLE_FILE = "table-{}.parquet"  # by its place in the record
TOTALS_FILE = "totals-{}-{}.parquet"  # by the split that they come before, or AFTER_ALL, and by the grouping
AFTER_ALL = "all"
_SMALL_LAYER = 5_000


@dataclass(frozen=True)
class PointInTime:
    """The state after some events, of which the last is at `newest`.

    A row without a time asks the aggregates about the moment after that event, and the tables about `today`, which by
    default is the clock's.
    """

    measures: Measures
    totals: Sequence[Totals]  # for each of the groupings
    newest: int
    automatic: bool = False  # Nobody has promised to keep such aggregates fresh, so they do not slide past `newest`.
    today: int | None = None
    layers: Sequence[Sequence[Totals]] = ()  # Further `totals`, each smaller than the last. They are not stored.

    @classmethod
    def read(
        cls, job: Job, record: Mapping[str, Any], read_table: Callable[[str], pa.Table], before: str = AFTER_ALL
    ) -> "PointInTime":
        """From the files of a FOLDER. Processed data also has the state `before` each held-out split."""
        tables = {name: DatedRows(read_table(TABLE_FILE.format(n))) for n, name in enumerate(record["tables"])}
        totals = [
            Totals.of_table(grouping.windows, read_table(TOTALS_FILE.format(before, number)))
            for number, grouping in enumerate(groupings_of(job))
        ]
        newest = record["newest"][before]
        return cls(
            Measures(job, tables), totals, newest, record["automatic"], None if before == AFTER_ALL else newest + 1
        )

    def write(self, folder: Path) -> None:
        """Into a new folder, for `read`."""
        write_tables(folder, self.measures.tables, {AFTER_ALL: self.newest}, self.automatic)
        for number, totals in enumerate(self.totals):
            pq.write_table(totals.as_table(), folder / TOTALS_FILE.format(AFTER_ALL, number))

    def id_keys(self, owner: str, ids: pa.Array) -> dict[str, np.ndarray]:
        """The `Keys` of some users or items."""
        return {keyed(self.measures.ids[owner]): hash_ids(ids)}

    def are_too_early(self, keys: Keys) -> np.ndarray | None:
        """[rows]: which ask about a moment whose aggregates the state no longer has. None if none does."""
        if not self.totals or TIME not in keys:
            return None
        early = (keys[TIME] < earliest_moment(self.newest)) & (keys[TIME] != NO_TIME)
        return early if early.any() else None

    def raw(self, keys: Keys) -> dict[str, pa.Array]:
        """The features that these keys find, before encoding. Aggregates that are asked for too early are null."""
        places, values = self._found(keys, with_aggregates=True)
        early = self.are_too_early(keys)
        found = {
            name: pa.array(own, mask=np.isnan(own) | (False if early is None else early))
            for name, own in values.items()
        }
        for name, own in places.items():
            table = self.measures.tables[name]
            found |= {column: table.take(column, own) for column in table.table.column_names}
        return found

    def encoded(self, rows: Keys, encoder: Encoder, with_aggregates: bool = True) -> dict[str, np.ndarray]:
        """Encoded rows, with all the features that their keys find. Rows that are too early get those of now."""
        places, values = self._found(rows, with_aggregates)
        found = dict(rows) | encoder.encode_numbers(values)
        for name, own in places.items():
            table = self.measures.tables[name]
            if name not in self.measures.ids:
                found |= table.encoded(encoder, own)
            elif TIME in rows:  # The rows already describe their user and their item as of today.
                dated = (rows[TIME] != NO_TIME) & table.has(rows[keyed(self.measures.ids[name])])
                for feature, then in table.encoded(encoder, own).items():
                    found[feature] = np.where(dated.reshape(-1, *[1] * (then.ndim - 1)), then, rows[feature])
        return found

    def advanced(self, events: pa.Table, in_layers: bool = False) -> "PointInTime":
        """After further typed events, in any order and however late.

        `in_layers`, they are merged only with about as many entries, so that a few events take little time.
        """
        if not len(events):
            return self
        measures, keys = self.measures, self.measures.keys(events)
        tables = dict(measures.tables)
        for owner, rows in measures.descriptions(events).items():
            tables[owner] = DatedRows(latest_rows([tables[owner].table, rows]))
        if TIME not in keys:
            return self.with_tables(tables)
        times, totals = keys[TIME], []
        places, newest = measures.places(keys, times), max(self.newest, int(times.max()))
        amounts = measures.amounts(events, places)
        for number, old in enumerate(self.totals):
            own = measures.grouping_key(number, keys, places)
            assert own is not None
            totals.append(Totals.of_events(old.windows, own, times, amounts))
        layers = [*([] if in_layers else [self.totals]), *self.layers, totals]
        while len(layers) > 1 and (not in_layers or _entries(layers[-2]) < max(4 * _entries(layers[-1]), _SMALL_LAYER)):
            layers[-2:] = [[Totals.joined(pair).compacted(newest) for pair in zip(*layers[-2:], strict=True)]]
        state = replace(self.with_tables(tables), newest=newest, layers=layers if in_layers else ())
        return state if in_layers else replace(state, totals=layers[0])

    def with_tables(self, tables: Mapping[str, DatedRows]) -> "PointInTime":
        """With these in place of the tables of their names."""
        return replace(self, measures=Measures(self.measures.job, {**self.measures.tables, **tables}))

    def _found(self, keys: Keys, with_aggregates: bool) -> tuple[Places, Values]:
        keys, now = self.measures.completed(keys), self.newest + 1
        times = keys.get(TIME, np.full(1, NO_TIME))
        today = clock_time() if self.today is None else self.today
        places, values = self.measures.places(keys, np.where(times == NO_TIME, today, times)), Values()
        times = np.where(times < earliest_moment(self.newest), now, np.minimum(times, now) if self.automatic else times)
        moments, moment_of = np.unique(times, return_inverse=True)
        for number, totals in enumerate(self.totals if with_aggregates else ()):
            if (own := self.measures.grouping_key(number, keys, places)) is not None:
                values |= totals.look_up(own, moments, moment_of, [layer[number] for layer in self.layers])
        return places, values


def _entries(layer: Sequence[Totals]) -> int:
    return sum(len(own.keys) for own in layer)


def write_tables(folder: Path, tables: Mapping[str, DatedRows], newest: Mapping[str, int], automatic: bool) -> None:
    """Begin a FOLDER. `newest` is by the name that the totals' files will have."""
    folder.mkdir()
    for number, table in enumerate(tables.values()):
        pq.write_table(table.table, folder / TABLE_FILE.format(number))
    record = {"tables": list(tables), "newest": newest, "automatic": automatic}
    (folder / RECORD).write_text(json.dumps(record, indent=1) + "\n")
