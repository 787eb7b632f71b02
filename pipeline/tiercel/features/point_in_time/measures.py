"""What typed rows bring to point-in-time features: their keys, the rows that those find, and their amounts."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from tiercel.encoding.keys import hash_ids, joint_key
from tiercel.encoding.list_columns import whole
from tiercel.encoding.numeric import as_floats, is_present
from tiercel.features.point_in_time.dated_rows import DatedRows
from tiercel.formats.tables.conditions import condition_tests
from tiercel.formats.tables.dated import END, FOR_EVER, KEY, SINCE_EVER, START
from tiercel.formats.tables.event_columns import TIME, are_labelled, label_values
from tiercel.formats.tables.lookups import (
    KEY_PREFIX,
    amount_name,
    describing_keys,
    join_keys,
    key_name,
    label_named,
    lookup_columns,
)
from tiercel.job.aggregates import groupings_of
from tiercel.job.features import id_features
from tiercel.job.schema import Aggregate, Job
from tiercel.values.arrow import decoded

# Some rows' keys as uint64, each under `keyed` of its typed column's name, and perhaps their TIME. Other entries, such
# as encoded features, are ignored.
Keys = Mapping[str, np.ndarray]
Places = Mapping[str, np.ndarray]  # by table, the row that each has found there
NO_TIME = np.iinfo(np.int64).min


def keyed(name: str) -> str:
    """The name of a typed column's keys, which an encoded id does not have."""
    return name if name.startswith(KEY_PREFIX) else KEY_PREFIX + name


class Measures:
    """For one job and its `tables`, which are the joins and perhaps `users` and `items`."""

    def __init__(self, job: Job, tables: Mapping[str, DatedRows]) -> None:
        self.job, self.tables, self.groupings = job, tables, groupings_of(job)
        self.ids = {owner: feature.name for owner, feature in id_features(job).items()}
        self._described = {name: owner for owner in self.ids for name in describing_keys(job, owner)}
        self._joined_on = {
            name: list(map(keyed, join_keys(job, name).values())) for name in (*self.ids, *job.events.joins)
        }
        self._by = [[(own, keyed(key_name(job, own, column))) for own, column in each.by] for each in self.groupings]

    def keys(self, rows: pa.Table) -> dict[str, np.ndarray]:
        """The `Keys` of typed rows."""
        names = [name for name in rows.column_names if name.startswith(KEY_PREFIX) or name in self.ids.values()]
        keys = {keyed(name): hash_ids(whole(rows[name])) for name in names}
        return keys | ({TIME: whole(rows[TIME]).fill_null(NO_TIME).to_numpy()} if TIME in rows.column_names else {})

    def completed(self, keys: Keys) -> Keys:
        """With the keys that describe a user or an item as their last events had them, where the rows have none."""
        found = dict(keys)
        for name, owner in self._described.items():
            if name not in keys and owner in self.tables and (ids := keys.get(self._joined_on[owner][0])) is not None:
                found[name] = self.tables[owner].keys(name, self.tables[owner].places(ids, np.full(1, FOR_EVER - 2)))
        return found

    def places(self, keys: Keys, times: np.ndarray) -> Places:
        """In each table for which the rows have all the keys. `times` is [rows], or [1] for all."""
        return {
            name: table.places(joint_key([keys[own] for own in self._joined_on[name]]), times)
            for name, table in self.tables.items()
            if keys.keys() >= set(self._joined_on[name]) and name not in self._described.values()
        }

    def grouping_key(self, number: int, keys: Keys, places: Places) -> np.ndarray | None:
        """[rows], for one of the `groupings`. None if the rows lack a part of it."""
        by = self._by[number]
        if not all(name in keys if table == "events" else table in places for table, name in by):
            return None
        return joint_key([keys[n] if own == "events" else self.tables[own].keys(n, places[own]) for own, n in by])

    def amounts(self, rows: pa.Table, places: Places) -> dict[str, np.ndarray]:
        """As `Totals.of_events` takes them, for typed events."""
        columns = {name: whole(rows[name]) for name in rows.column_names}
        for table, at in places.items():
            wanted = (name for name in lookup_columns(self.job, table) if not name.startswith(KEY_PREFIX))
            columns |= {name: self.tables[table].take(name, at) for name in wanted}
        found = {}
        for name, own in (self.job.events.aggregates or {}).items():
            if own.amount or own.where:
                found[name] = self._numbers(name, own, columns) if own.amount else np.ones(len(rows))
            for position, test in enumerate(own.where):
                for passed in condition_tests(test, f"{name} {position}", columns):
                    found[name] = np.where(passed, found[name], np.nan)
        return found

    def descriptions(self, rows: pa.Table, among: np.ndarray | None = None) -> dict[str, pa.Table]:
        """By owner, a table for `DatedRows` with the describing keys of each one's last event among typed rows."""
        found = {}
        for owner in set(self._described.values()):
            names = [name for name, own in self._described.items() if own == owner]
            columns = {name: decoded(whole(rows[name])).cast(pa.string()) for name in names}
            columns |= {KEY: hash_ids(whole(rows[self.ids[owner]]))}
            columns[TIME] = whole(rows[TIME]) if TIME in rows.column_names else np.zeros(len(rows), np.int64)
            bounds = {START: np.full(len(rows), SINCE_EVER), END: np.full(len(rows), FOR_EVER)}
            table = pa.table(columns | bounds)
            found[owner] = latest_rows([table if among is None else table.filter(pa.array(among))])
        return found

    def _numbers(self, name: str, aggregate: Aggregate, columns: Mapping[str, pa.Array]) -> np.ndarray:
        """A label with `at_least` stands for its 0 or 1 only under its `name`. Under its column's, it is the number."""
        column = columns[amount_name(self.job, name, aggregate)]
        label = label_named(self.job, aggregate.amount) if aggregate.table_of(aggregate.amount) == "events" else None
        if label and label.kind == "binary" and (label.at_least is None or label.name == aggregate.amount):
            return np.where(are_labelled(label, column), label_values(label, column).astype(np.float64), np.nan)
        numbers = as_floats(column)
        return np.where(is_present(numbers), numbers, np.nan)


def latest_rows(tables: Sequence[pa.Table]) -> pa.Table:
    """Of some of `Measures.descriptions`, each key's row with the latest TIME."""
    table = pa.concat_tables(tables)
    order = np.lexsort([table[TIME].to_numpy(), table[KEY].to_numpy()])
    keys = table[KEY].to_numpy()[order]
    return table.take(order[np.append(keys[1:] != keys[:-1], True)[: len(keys)]])
