"""Which of a caller's columns are which features, be they in a file, a data frame or a request."""

import difflib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd
import pyarrow as pa

from tiercel.bundle.contents import Bundle
from tiercel.errors import InputError
from tiercel.formats.tables.event_columns import TIME, column_of, event_columns
from tiercel.formats.tables.lookups import KEY_PREFIX
from tiercel.job.features import Feature, Owner
from tiercel.recommend.requested_users import RECENT_ITEMS, item_lists
from tiercel.values.columns import NAMES_SHOWN, Column, find_name
from tiercel.values.parsing import convert, id_text

RESULT_IDS: dict[Owner, str] = {"users": "user_id", "items": "item_id"}
_MOST_NAMES_COMPARED = 100


def spellings(bundle: Bundle, feature: Feature) -> list[str]:
    """What a caller may call a feature, the preferred name first."""
    if feature.role == "id":
        return list(dict.fromkeys([getattr(bundle.job, feature.table).id_in_events, RESULT_IDS[feature.table]]))
    # Where two tables have a column of one name, the bare name means the events' column.
    joined = feature.table != "events" and getattr(bundle.job, feature.table).has_table
    return [feature.name] if joined else list(dict.fromkeys([feature.column, feature.name]))


def row_columns(bundle: Bundle, names: Sequence[str], where: str) -> dict[str, Column]:
    """The features of an event that are among `names`, by the features' names.

    Rows of ids alone ask about a user and an item in no particular context. Otherwise every context feature must be
    there, so that a misspelt one is not scored as a null.
    """
    features = [feature for feature in bundle.features if feature.role in ("feature", "id")]
    matches = {feature.name: _find(feature, spellings(bundle, feature), names, where) for feature in features}
    found = {name: column for name, column in matches.items() if column}
    required = list(bundle.ids.values())
    if not required:  # Nothing else would tell one row from another.
        keys = [own.name for name, own in lookup_keys(bundle).items() if name != TIME]
        for name in (name for name in keys if not find_name(name, names, where)):
            raise _missing(name, names, where, may_be_null=True)
    context = [feature for feature in features if feature.table == "events"]
    if not required or any(feature.name in found for feature in context):
        required += context
    for feature in required:
        if feature.name not in found:
            raise _missing(spellings(bundle, feature)[0], names, where, may_be_null=feature.role != "id")
    return found | _clock_columns(bundle, names, where) | _key_columns(bundle, names, where)


def context_columns(bundle: Bundle, names: Sequence[str], where: str) -> dict[str, Column]:
    """The features of the event itself that are among `names`, and what others are looked up by."""
    context = [feature for feature in bundle.features_in("events") if feature.role == "feature"]
    matches = {feature.name: _find(feature, spellings(bundle, feature), names, where) for feature in context}
    return (
        {name: column for name, column in matches.items() if column}
        | _clock_columns(bundle, names, where)
        | _key_columns(bundle, names, where)
    )


def lookup_keys(bundle: Bundle) -> dict[str, Column]:
    """The columns beside the ids by which point-in-time features are looked up, the time among them."""
    if bundle.point_in_time is None:
        return {}
    columns = event_columns(bundle.job)
    return {n: own for n, own in columns.items() if n.startswith(KEY_PREFIX) or (n == TIME and own.kind == "time")}


def _key_columns(bundle: Bundle, names: Sequence[str], where: str) -> dict[str, Column]:
    found = {key: (column, find_name(column.name, names, where)) for key, column in lookup_keys(bundle).items()}
    return {key: replace(column, name=name) for key, (column, name) in found.items() if name}


def _clock_columns(bundle: Bundle, names: Sequence[str], where: str) -> dict[str, Column]:
    clock, time = [feature for feature in bundle.features if feature.role == "clock"], bundle.job.events.time
    if clock and time and (name := find_name(time.column, names, where)):
        return {TIME: Column(name, "time", time=time)}
    return {feature.name: column for feature in clock if (column := _find(feature, [feature.name], names, where))}


def id_column(bundle: Bundle, owner: Owner, names: Sequence[str], where: str) -> Column:
    """Outside the events, an id may also have the name that its own table gives it."""
    feature = bundle.ids[owner]
    if column := _find(feature, [*spellings(bundle, feature), feature.column], names, where):
        return column
    raise _missing(spellings(bundle, feature)[0], names, where, may_be_null=False)


def user_columns(bundle: Bundle, names: Sequence[str], where: str) -> dict[str, Column]:
    """The user id, with any user features and recent items that are among `names`."""
    return {bundle.ids["users"].name: id_column(bundle, "users", names, where), **detail_columns(bundle, names, where)}


def detail_columns(bundle: Bundle, names: Sequence[str], where: str) -> dict[str, Column]:
    """The user features and recent items that are among `names`."""
    features = [feature for feature in bundle.features_in("users") if feature.role == "feature"]
    matches = {feature.name: _find(feature, [feature.name, feature.column], names, where) for feature in features}
    found = {name: column for name, column in matches.items() if column}
    if recent := find_name(RECENT_ITEMS, names, where):
        separator = next((getattr(feature.options, "separator", None) for feature in item_lists(bundle)), None)
        found[RECENT_ITEMS] = Column(recent, "id_list", separator)
    return found


def unused_user_columns(bundle: Bundle, names: Sequence[str], columns: Mapping[str, Column], where: str) -> list[str]:
    """A warning if a table of users has other `names` than the `columns` that are read."""
    used = {column.name for column in columns.values()}
    unused = [name for name in names if name not in used]
    if not unused:
        return []
    usable = [feature.column for feature in bundle.features_in("users") if feature.role == "feature"]
    usable += [RECENT_ITEMS] if item_lists(bundle) else []
    return [
        f"{where} has columns that the model does not know, which are ignored: {_listed(unused)}. "
        f"Beside the id, it can use {_listed(usable)}."
    ]


def misspelt_row_columns(bundle: Bundle, names: Sequence[str], columns: Mapping[str, Column], where: str) -> list[str]:
    """Raw rows may hold anything beside the `columns` that are read, so only a near miss of a feature is warned of."""
    expected = {column.name for column in columns.values()} | {label.column for label in bundle.job.events.label}
    unused = [name for name in names if name not in expected][:_MOST_NAMES_COMPARED]
    warnings = []
    for feature in bundle.features:
        if feature.role == "feature" and feature.name not in columns:
            wanted = spellings(bundle, feature)[0]
            for name in difflib.get_close_matches(wanted, unused, n=1, cutoff=0.8):
                warnings.append(f"{where} has the column {name!r}, which is ignored. Did you mean {wanted!r}?")
    return warnings


def typed_table(values: Mapping[str, Any] | pd.DataFrame, columns: Mapping[str, Column], where: str) -> pa.Table:
    """Python values under the same rules as a file's."""
    return pa.table({name: convert(_as_arrow(values[c.name], where), c, where) for name, c in columns.items()})


def typed_ids(ids: Any, where: str) -> pa.Array:
    """One id or many, as text."""
    if isinstance(ids, pd.DataFrame | Mapping):
        raise InputError(f"{where} should be an id or a list of ids, got a {type(ids).__name__}. Give one column.")
    if not isinstance(ids, pd.Series | pa.Array | pa.ChunkedArray):
        ids = [ids] if isinstance(ids, str | bytes) or not hasattr(ids, "__iter__") else list(ids)
    return id_text(convert(_as_arrow(ids, where), Column(where, "id"), where))


def _find(feature: Feature, wanted: Sequence[str], names: Sequence[str], where: str) -> Column | None:
    for spelling in wanted:
        name = find_name(spelling, names, where)
        if name is not None:
            return replace(column_of(feature), name=name)
    return None


def _missing(wanted: str, names: Sequence[str], where: str, may_be_null: bool) -> InputError:
    remedy = "Add it; its values may be null." if may_be_null else "Add it, or rename the one that holds the ids."
    return InputError(f"{where} has no column {wanted!r}; it has {_listed(names)}. {remedy}")


def _listed(names: Sequence[str]) -> str:
    shown = ", ".join(repr(name[:40]) for name in names[:NAMES_SHOWN])
    return f"{shown}, ..." if len(names) > NAMES_SHOWN else shown or "none"


def _as_arrow(values: Any, where: str) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError, UnicodeError):
        pass
    try:
        return pa.array([_as_text(value) for value in values])  # mixed types, such as 7 beside "85123A"
    except (pa.ArrowException, UnicodeError, RecursionError):
        raise InputError(f"{where} mixes lists with single values, or holds text that is not Unicode.") from None


def _as_text(value: Any) -> Any:
    if pd.api.types.is_list_like(value):
        return [_as_text(element) for element in value]
    if pd.isna(value):
        return None
    return str(value).lower() if isinstance(value, bool) else str(value)
