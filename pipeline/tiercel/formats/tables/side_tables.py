"""Reading the tables beside the events: the users, the items and the joins."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from tiercel.encoding.keys import hash_ids
from tiercel.encoding.list_columns import whole
from tiercel.errors import InputError
from tiercel.formats.tables.attributes import attribute_columns
from tiercel.formats.tables.dated import END, FOR_EVER, KEY, SINCE_EVER, START, read_dated
from tiercel.formats.tables.entities import read_entities
from tiercel.formats.tables.event_columns import column_of
from tiercel.formats.tables.lookups import join_keys, lookup_columns
from tiercel.formats.tables.opening import OpenTable
from tiercel.job.features import features_of
from tiercel.job.periods import clock_time
from tiercel.job.redaction import redact
from tiercel.job.schema import Entity, Job
from tiercel.store.processed import ID, TITLE
from tiercel.values.columns import Column


@dataclass(frozen=True)
class SideTable:
    """One table, typed."""

    by_id: pa.Table | None  # for users or items: `_id` and the columns, as they are today
    dated: pa.Table | None  # as `read_dated` gives it, if rows are looked up in it by their keys and time
    source: OpenTable
    without_key: int  # how many rows were left out for that


def key_columns(job: Job, name: str) -> dict[str, Column]:
    """Those that tell the rows of `users`, `items` or a join apart, by their typed names."""
    if name in ("users", "items"):
        return {ID: Column(getattr(job, name).id, "id")}
    return {f"\0own key {number}": Column(column, "id") for number, column in enumerate(join_keys(job, name))}


def read_side_table(job: Job, name: str, scratch: Path, path: str | None = None) -> SideTable:
    """`name` is `users`, `items` or a join's. `path` stands in for the job's."""
    is_entity = name in ("users", "items")
    section = getattr(job, name) if is_entity else job.events.joins[name]
    own = [f for f in features_of(job) if f.source == name or (f.table == name and f.role == "feature")]
    columns = {feature.name: column_of(feature) for feature in own} | lookup_columns(job, name)
    if title := getattr(section, "title", None):
        columns[TITLE] = Column(title, "text")
    columns |= attribute_columns(job) if name == "items" else {}
    path, keys = path or section.location, key_columns(job, name)
    if isinstance(section, Entity) and not section.valid_from:
        rows, source, without_key = read_entities(path, columns, section, scratch)
        table = SideTable(rows, _for_all_time(rows, list(lookup_columns(job, name))), source, without_key)
    else:
        rows, source, without_key = read_dated(path, section, keys, columns, scratch)
        table = SideTable(todays_rows(rows) if is_entity and len(rows) else None, rows, source, without_key)
    if len(rows) == 0:
        wanted = " and ".join(repr(column.name) for column in keys.values())
        keys_key = f"`{name}.path` and `{name}.id`" if is_entity else f"`path` and `keys` of the join {name}"
        raise InputError(f"{redact(path)} has no row with an id in {wanted}. Check {keys_key}.")
    return table


def todays_rows(dated: pa.Table) -> pa.Table:
    """A row for each id, which is null but for the id if none is in force.

    A table all of whose rows have ended is an old export, and is taken as it stood last.
    """
    starts, ends = dated[START].to_numpy(), dated[END].to_numpy()
    today = min(clock_time(), ends.max() - 1)
    distinct, firsts, owners = np.unique(dated[KEY].to_numpy(), return_index=True, return_inverse=True)
    chosen, in_force = np.full(len(distinct), -1), np.flatnonzero((starts <= today) & (today < ends))
    chosen[owners[in_force]] = in_force
    rows = dated.drop([KEY, START, END]).take(pa.array(chosen, mask=chosen < 0))
    return rows.set_column(rows.column_names.index(ID), ID, dated[ID].take(firsts)).sort_by(ID)


def _for_all_time(rows: pa.Table, names: list[str]) -> pa.Table | None:
    if not names:
        return None
    keys = hash_ids(whole(rows[ID]))
    bounds = {KEY: keys, START: np.full(len(keys), SINCE_EVER), END: np.full(len(keys), FOR_EVER)}
    return pa.table({name: rows[name] for name in (ID, *names)} | bounds).take(keys.argsort())
