"""`POST /items`: new values for some columns of some items, which need not be known yet."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from tiercel.advance.entities import extended
from tiercel.bundle.contents import Bundle
from tiercel.bundle.entities import Entities
from tiercel.encoding.list_columns import whole
from tiercel.errors import InputError
from tiercel.formats.tables.attributes import LISTED, attribute_columns
from tiercel.formats.tables.conditions import condition_columns
from tiercel.formats.tables.event_columns import column_of
from tiercel.recommend.caller_columns import spellings
from tiercel.serve.live.event_rows import fault, raw_columns, typed_column
from tiercel.serve.live.tables import ITEM, Row
from tiercel.values.columns import Column, plain_name
from tiercel.values.parsing import id_text

_ID = "\0id"

Changes = Mapping[str, Mapping[int, str | None]]  # by a column's plain name, and then by item_num


def checked_changes(bundle: Bundle, items: Sequence[Mapping[str, Any]]) -> tuple[list[Row], list[str]]:
    """The rows to store, and the keys that the job has no use for. Raises InputError for the first bad item."""
    section = bundle.job.items
    if section is None:
        raise InputError("This bundle's job has no items.")
    columns = _columns(bundle) + list(condition_columns(dict(enumerate(section.available))).values())
    names = {plain_name(column.name): plain_name(column.name) for column in columns}
    names |= dict.fromkeys(map(plain_name, [section.id, *spellings(bundle, bundle.ids["items"])]), _ID)
    given, unused = raw_columns(items, names, "items")
    ids = id_text(typed_column(given[_ID], Column(section.id, "id"), "items")).to_pylist()
    if None in ids:
        raise fault("items", ids.index(None), section.id, "it is needed")
    for column in columns:
        typed_column(given.get(plain_name(column.name), []), column, "items")
    found = {(item_id, ""): None for item_id in ids}  # which puts it in the catalogue
    for row, item in enumerate(items):
        own = (plain_name(key) for key in item if names.get(plain_name(key)) not in (None, _ID))
        found |= {(ids[row], name): given[name][row] for name in own}  # type: ignore[misc]
    return [(ITEM, *key, value) for key, value in found.items()], unused


def by_column(rows: Iterable[tuple[int, str, str | None]]) -> Changes:
    """From item_nums, names and values. A later one wins."""
    changes: dict[str, dict[int, str | None]] = defaultdict(dict)
    for num, name, value in rows:
        changes[name][num] = value
    return changes


def changed_items(bundle: Bundle, ids: pa.Array, changes: Changes) -> tuple[Entities, pa.Table | None]:
    """The items, of which the bundle's are the first `ids`, and their attributes."""
    known, attributes = bundle.entities["items"], bundle.attributes
    features = extended(bundle, "items", ids) if len(ids) > len(known) else dict(known.features)
    for feature in (feature for feature in bundle.features_in("items") if feature.role == "feature"):
        nums, values = _typed(changes, column_of(feature))
        encoded = bundle.encoder.encode(pa.table({feature.name: values}))[feature.name] if len(nums) else None
        if encoded is not None and (features[feature.name][nums] != encoded).any():
            features[feature.name] = features[feature.name].copy()
            features[feature.name][nums] = encoded
    if attributes is not None:
        columns = {LISTED if name == LISTED else own.name: own for name, own in attribute_columns(bundle.job).items()}
        listed = np.array(list(changes.get("", ())), int)
        new = {
            name: (listed, pa.array([True] * len(listed), pa.bool_()))
            if name == LISTED
            else _typed(changes, columns[name])
            for name in attributes.column_names
        }
        attributes = pa.table({name: _replaced(whole(attributes[name]), len(ids), *own) for name, own in new.items()})
    return Entities(ids, features), attributes


def _columns(bundle: Bundle) -> list[Column]:
    features = [column_of(feature) for feature in bundle.features_in("items") if feature.role == "feature"]
    return features + [column for name, column in attribute_columns(bundle.job).items() if name != LISTED]


def _typed(changes: Changes, column: Column) -> tuple[np.ndarray, pa.Array]:
    own = changes.get(plain_name(column.name), {})
    with suppress(InputError):  # An earlier job may have had another kind of column of this name.
        return np.array(list(own), int), typed_column(list(own.values()), column, "items")
    return np.zeros(0, int), typed_column([], column, "items")


def _replaced(column: pa.Array, size: int, nums: np.ndarray, values: pa.Array) -> pa.Array:
    picks = np.append(np.arange(len(column)), np.full(size - len(column), -1))
    picks[nums] = len(column) + np.arange(len(nums))
    return pa.concat_arrays([column, values.cast(column.type)]).take(pa.array(picks, mask=picks < 0))
