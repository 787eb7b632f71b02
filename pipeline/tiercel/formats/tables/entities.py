"""A table of users or items as one row for each id, whether its file has one or, with `long`, several."""

import difflib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tiercel.encoding.counting import distinct
from tiercel.encoding.list_columns import as_lists, is_list, lengths_of, whole
from tiercel.encoding.numeric import as_floats
from tiercel.errors import InputError
from tiercel.formats.tables.opening import OpenTable, open_table
from tiercel.formats.tables.source import Source
from tiercel.job.redaction import redact
from tiercel.job.schema import Entity
from tiercel.store.processed import ID
from tiercel.values.columns import NAMES_SHOWN, Column, find_name, plain_name
from tiercel.values.parsing import PLAIN_TYPES, complaint, parse

_KEY, _VALUE = "\0key", "\0value"
_LIST_KINDS = ("id_list", "vector")


def read_entities(
    path: str, columns: Mapping[str, Column], entity: Entity, scratch: Path
) -> tuple[pa.Table, OpenTable, int]:
    """The table with `_id` and the `columns`, where it was read from, and how many rows had no id."""
    where, long = redact(path), entity.long
    folded = _folded_columns(path, columns, entity)
    ordinary = {ID: Column(entity.id, "id")} | {name: columns[name] for name in columns if name not in folded}
    read = dict(ordinary)
    if long and folded:
        read[_VALUE] = Column(long.value, "text")
        read |= {_KEY: Column(long.key, "id")} if long.key else {}
    source = open_table(path, read, entity, scratch)
    rows = [pa.table({name: pa.nulls(0, PLAIN_TYPES[column.kind]) for name, column in ordinary.items()})]
    values: dict[str, list[pa.Table]] = {name: [] for name in folded}
    keys: set[str] = set()
    without_id = 0
    for batch in source.batches():
        batch = plain_table(batch, read)
        without_id += batch[ID].null_count
        batch = batch.filter(batch[ID].is_valid())
        rows.append(_one_for_each_id(batch.select(list(ordinary)), ordinary, where))
        found = pc.unique(batch[_KEY]).drop_null().to_pylist() if _KEY in read else []
        keys.update(found)
        for name, column in folded.items():
            own = _rows_of_property(batch, column.name, found) if _KEY in read else batch
            values[name].append(own.select([ID, _VALUE]))
    table = _one_for_each_id(pa.concat_tables(rows), ordinary, where)
    if len(table) == 0:
        return table, source, without_id
    for name, column in folded.items():
        pairs = pa.concat_tables(values[name])
        if len(pairs) == 0 and not column.optional:
            raise _missing_key(column.name, sorted(keys), where)
        column = replace(column, decimal=entity.csv.decimal)
        table = table.append_column(name, _gathered(whole(table[ID]), pairs, column, where))
    return table.select([ID, *columns]), source, without_id


def plain_table(table: pa.Table, columns: Mapping[str, Column]) -> pa.Table:
    """These typed columns, each in its one type."""
    return pa.table({name: plain(whole(table[name]), column) for name, column in columns.items()})


def plain(values: pa.Array, column: Column) -> pa.Array:
    """One type for a column, whichever its file stored."""
    if column.kind == "id_list":
        return as_lists(plain(values.flatten(), Column(column.name, "id")), lengths_of(values))
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    return values.cast(PLAIN_TYPES[column.kind])


def _folded_columns(path: str, columns: Mapping[str, Column], entity: Entity) -> dict[str, Column]:
    """Those that come from the `value` of a long table. With a `key`, that is each name that is not a column."""
    if not (long := entity.long):
        return {}
    if long.key is None:
        return {name: column for name, column in columns.items() if plain_name(column.name) == plain_name(long.value)}
    source = Source(path, entity, [entity.id, long.key, long.value])
    return {name: column for name, column in columns.items() if not find_name(column.name, source.names, source.name)}


def _rows_of_property(batch: pa.Table, name: str, keys: list[str]) -> pa.Table:
    spellings = pa.array([key for key in keys if plain_name(key) == plain_name(name)], pa.string())
    return batch.filter(pc.is_in(batch[_KEY], value_set=spellings))


def _missing_key(wanted: str, keys: list[str], where: str) -> InputError:
    nearest = difflib.get_close_matches(wanted, keys[:10_000], n=1)
    shown = ", ".join(repr(key[:40]) for key in keys[:NAMES_SHOWN]) + ", ..." * (len(keys) > NAMES_SHOWN)
    remedy = f"Did you mean {nearest[0]!r}?" if nearest else "Name one of those in the job."
    return InputError(f"{where} has no column or property {wanted!r}; its properties are {shown}. {remedy}")


def _gathered(ids: pa.Array, pairs: pa.Table, column: Column, where: str) -> pa.Array:
    """For each of the `ids`, its one value among the `pairs` of id and text, or the list of its values."""
    pairs = pairs.filter(pairs[_VALUE].is_valid())
    text = whole(pairs[_VALUE])
    is_one_element = column.kind == "id_list" and not (column.separator or column.text)  # a tag may have a comma in it
    cell = replace(column, kind="id") if is_one_element else column
    parsed = parse(text, cell, where)
    if parsed.bad is not None:
        row = int(parsed.bad.argmax())
        raise InputError(f"{where}, id {pairs[ID][row].as_py()!r}: {complaint(text, row, column, parsed)}.")
    values = plain(parsed.values, cell)
    if column.kind not in _LIST_KINDS:
        single = pa.table({ID: pairs[ID], _VALUE: values}).filter(values.is_valid())
        remedy = "Keep one row for each id and property, or declare it under `multi_hot`"
        single = _one_for_each_id(single, {_VALUE: column}, where, remedy)
        return whole(single[_VALUE]).take(pc.index_in(ids, value_set=whole(single[ID])))
    owners = pc.index_in(whole(pairs[ID]), value_set=ids).to_numpy().astype(np.int64)
    if is_list(values):
        owners, values = owners.repeat(lengths_of(values)), values.flatten()
    rows = np.arange(len(values))
    if column.kind == "id_list":  # a tag that ten people gave is one element
        codes = values.dictionary_encode().indices.fill_null(-1).to_numpy()
        rows = np.sort(np.unique(owners * (len(values) + 1) + codes, return_index=True)[1])
    rows = rows[np.argsort(owners[rows], kind="stable")]
    return as_lists(values.take(rows), np.bincount(owners[rows], minlength=len(ids)))


def _one_for_each_id(
    table: pa.Table,
    columns: Mapping[str, Column],
    where: str,
    remedy: str = "Keep one row for each id, set `valid_from` for dated rows, or `long` for one property or tag a row",
) -> pa.Table:
    """Repeated rows are dropped, and rows that disagree are an error."""
    _, places = distinct(whole(table[ID]))
    _, firsts, group = np.unique(places, return_index=True, return_inverse=True)
    if len(firsts) == len(table):
        return table
    repeated = np.flatnonzero(firsts[group] != np.arange(len(table)))
    originals, copies = table.take(firsts[group][repeated]), table.take(repeated)
    for name, column in columns.items():
        if (unequal := differs(whole(originals[name]), whole(copies[name]))).any():
            row = int(unequal.argmax())
            first, second = (repr(side[name][row].as_py())[:60] for side in (originals, copies))
            raise InputError(
                f"{where} has conflicting rows for the id {copies[ID][row].as_py()!r}: {column.name!r} is {first} "
                f"in one and {second} in another. {remedy}."
            )
    return table.take(np.sort(firsts))


def differs(first: pa.Array, second: pa.Array) -> np.ndarray:
    """[rows], for two plain columns of one type. A null equals a null."""
    if is_list(first):
        lengths = lengths_of(first)
        if (unequal := lengths != lengths_of(second)).any():
            return unequal
        rows = np.repeat(np.arange(len(first)), lengths)
        return np.bincount(rows[differs(first.flatten(), second.flatten())], minlength=len(first)) > 0
    if pa.types.is_floating(first.type):
        return ~np.isclose(as_floats(first), as_floats(second), rtol=0, atol=0, equal_nan=True)
    return pc.not_equal(*(own.cast(pa.string()).fill_null("") for own in (first, second))).to_numpy(
        zero_copy_only=False
    )
