"""`score --features`: each feature of some rows, as it was before encoding."""

import numpy as np
import pyarrow as pa

from tiercel.bundle.contents import Bundle
from tiercel.encoding.encoder import Encoder
from tiercel.encoding.list_columns import as_column, as_lists, whole
from tiercel.encoding.numeric import FIRST_QUANTILE_CODE
from tiercel.features.point_in_time.measures import NO_TIME, keyed
from tiercel.formats.tables.entities import plain
from tiercel.formats.tables.event_columns import TIME, column_of
from tiercel.job.features import Feature, unused_name
from tiercel.recommend.scoring import encode_rows
from tiercel.values.clock import clock_of
from tiercel.values.parsing import PLAIN_TYPES


def feature_columns(bundle: Bundle, taken: list[str]) -> dict[str, Feature]:
    """By a column's name, which is none of those that are `taken`. Ids and the position have no column."""
    names = set(taken)
    return {unused_name(own.name, names): own for own in bundle.features if own.role not in ("id", "position")}


def feature_type(feature: Feature) -> pa.DataType:
    """Of its column."""
    return PLAIN_TYPES[column_of(feature).kind]


def raw_features(bundle: Bundle, rows: pa.Table) -> dict[str, pa.Array]:
    """For typed rows, by feature. One that the score is averaged over is null."""
    encoded, state = encode_rows(bundle, rows), bundle.point_in_time
    found = state.raw(encoded) if state else {}
    given = {name: whole(rows[name]) for name in rows.column_names} | (
        clock_of(whole(rows[TIME])) if TIME in rows.column_names else {}
    )
    columns = {}
    for feature in feature_columns(bundle, []).values():
        name, kind = feature.name, feature_type(feature)
        own = (
            plain(given[name], column_of(feature))
            if name in given and (name in rows.column_names or feature.role == "clock")
            else None
        )
        if feature.table == "events":
            columns[name] = (
                found[name].cast(kind) if name in found else pa.nulls(len(rows), kind) if own is None else own
            )
            continue
        id_name, values = bundle.ids[feature.table].name, _decoded(bundle.encoder, name, encoded[name])
        if own is not None:  # As in `encode_rows`, a joined table has the last word on the ids that it has.
            is_known = bundle.entities[feature.table].nums_of(given[id_name]) >= 0
            values = _chosen(is_known & getattr(bundle.job, feature.table).has_table, values, own)
        if state and name in found:
            is_dated = state.measures.tables[feature.table].has(encoded[keyed(id_name)]) & (
                encoded.get(TIME, NO_TIME) != NO_TIME
            )
            values = _chosen(is_dated, found[name], values)
        columns[name] = values
    return columns


def _chosen(mask: np.ndarray, first: pa.Array, second: pa.Array) -> pa.Array:
    both = pa.concat_arrays([first.cast(second.type), second])
    return both.take(np.arange(len(mask)) + len(mask) * ~mask)


def _decoded(encoder: Encoder, name: str, encoded: np.ndarray) -> pa.Array:
    """A bundle holds users and items encoded. A number comes back to six digits, and an unknown category as null."""
    rule = encoder.rules[name]
    if rule.vocabulary:
        vocabulary, codes = encoder.vocabulary(name), encoded if encoded.ndim == 1 else encoded[encoded != 0]
        values = vocabulary.values.take(pa.array(codes - vocabulary.first_code, mask=codes < vocabulary.first_code))
        values = values.cast(pa.string())
        return values if encoded.ndim == 1 else as_lists(values, (encoded != 0).sum(axis=1))
    if rule.kind == "vector":
        return as_column(encoded).cast(PLAIN_TYPES["vector"])
    if rule.kind == "quantiles":  # The bucket's lower edge.
        edges = np.array([np.nan] * (FIRST_QUANTILE_CODE + 1) + list(rule.boundaries))
        return pa.array(edges[encoded], from_pandas=True)
    numbers = encoded.astype(np.float64) * rule.deviation + rule.mean
    numbers = np.sign(numbers) * np.expm1(np.abs(numbers)) if rule.kind == "log" else numbers
    spread = np.abs(numbers) + (1 if rule.kind == "log" else abs(rule.deviation) or 1)
    scale = 10.0 ** (5 - np.floor(np.log10(spread)))
    return pa.array(np.round(numbers * scale) / scale + 0.0)
