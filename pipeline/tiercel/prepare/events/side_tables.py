"""Reading the user or item table: one row for each id."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tiercel.encoding.counting import distinct
from tiercel.encoding.list_columns import as_lists, is_list, lengths_of, whole
from tiercel.encoding.numbers import as_floats
from tiercel.errors import InputError
from tiercel.formats.tables.event_columns import column_of
from tiercel.formats.tables.opening import OpenTable, open_table
from tiercel.job.features import features_of
from tiercel.job.schema import Job
from tiercel.store.processed import ID, TITLE
from tiercel.values.columns import Column
from tiercel.values.parsing import PLAIN_TYPES


def read_side_table(job: Job, name: str, scratch: Path) -> tuple[pa.Table, OpenTable, int]:
    """The table with `_id`, where it was read from, and how many rows had no id."""
    entity = getattr(job, name)
    columns = {ID: Column(entity.id, "id")}
    columns |= {f.name: column_of(f) for f in features_of(job) if f.table == name and f.role == "feature"}
    if title := getattr(entity, "title", None):
        columns[TITLE] = Column(title, "text")
    source = open_table(entity.path, columns, entity, scratch)
    tables = [pa.table({key: pa.nulls(0, PLAIN_TYPES[column.kind]) for key, column in columns.items()})]
    without_id = 0
    for batch in source.batches():
        batch = pa.table({key: plain(whole(batch[key]), column) for key, column in columns.items()})
        without_id += batch[ID].null_count
        tables.append(_collapsed(batch.filter(batch[ID].is_valid()), columns, entity.path))
    table = _collapsed(pa.concat_tables(tables), columns, entity.path)
    if len(table) == 0:
        raise InputError(f"{entity.path} has no row with an id in {entity.id!r}. Check `{name}.path` and `{name}.id`.")
    return table, source, without_id


def plain(values: pa.Array, column: Column) -> pa.Array:
    """One type for a column, whichever its file stored."""
    if column.kind == "id_list":
        return as_lists(plain(values.flatten(), Column(column.name, "id")), lengths_of(values))
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    return values.cast(PLAIN_TYPES[column.kind])


def _collapsed(table: pa.Table, columns: dict[str, Column], path: str) -> pa.Table:
    _, places = distinct(whole(table[ID]))
    _, firsts, group = np.unique(places, return_index=True, return_inverse=True)
    if len(firsts) == len(table):
        return table
    repeated = np.flatnonzero(firsts[group] != np.arange(len(table)))
    originals, copies = table.take(firsts[group][repeated]), table.take(repeated)
    for key, column in columns.items():
        if (differs := _differs(whole(originals[key]), whole(copies[key]))).any():
            row = int(differs.argmax())
            first, second = (repr(side[key][row].as_py())[:60] for side in (originals, copies))
            raise InputError(
                f"{path} has conflicting rows for the id {copies[ID][row].as_py()!r}: {column.name!r} is {first} "
                f"in one and {second} in another. Keep one row for each id."
            )
    return table.take(np.sort(firsts))


def _differs(first: pa.Array, second: pa.Array) -> np.ndarray:
    if is_list(first):
        lengths = lengths_of(first)
        if (unequal := lengths != lengths_of(second)).any():
            return unequal
        rows = np.repeat(np.arange(len(first)), lengths)
        return np.bincount(rows[_differs(first.flatten(), second.flatten())], minlength=len(first)) > 0
    if pa.types.is_floating(first.type):
        return ~np.isclose(as_floats(first), as_floats(second), rtol=0, atol=0, equal_nan=True)
    return pc.not_equal(first.fill_null(""), second.fill_null("")).to_numpy(zero_copy_only=False)
