"""From raw rows to the ranker's inputs, joining what the bundle knows about users and items."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from tiercel.bundle.contents import Bundle
from tiercel.encoding.list_columns import whole
from tiercel.encoding.vocabulary import NULL, UNKNOWN
from tiercel.features.position import in_slot
from tiercel.formats.tables.event_columns import TIME
from tiercel.job.features import Feature, Owner
from tiercel.ranking.reranker import CHOSEN, Encoded
from tiercel.recommend.assumed_contexts import assumed_contexts
from tiercel.tabular.columns import take
from tiercel.values.clock import clock_of


def score_names(bundle: Bundle) -> dict[str, str]:
    """The result column of each label that the ranker predicts: `score`, then `score_NAME`."""
    predicted = bundle.ranker.outputs
    if bundle.job.ranks_candidates:
        return {CHOSEN: "score"}
    outputs = [label.output for label in bundle.job.events.label if label.output in predicted]
    return {output: f"score_{output}" if position else "score" for position, output in enumerate(outputs)}


def predict(bundle: Bundle, encoded: Encoded, quick: bool = False) -> dict[str, np.ndarray]:
    """Each label's predictions, [rows]. They are averaged over any features of the event that `encoded` lacks.

    A `quick` average is rougher, and costs at most four predictions a row. Rows that ask about a moment which the
    aggregates no longer reach get one over those.
    """
    encoded = in_slot(encoded, {name: code for name, code in bundle.top_slot.items() if name not in encoded})
    if (state := bundle.point_in_time) is None:
        return _averaged(bundle, encoded, quick)
    if (early := state.are_too_early(encoded)) is None:
        return _averaged(bundle, state.encoded(encoded, bundle.encoder), quick)
    found = {name: np.empty(len(early), np.float32) for name in bundle.ranker.outputs}
    for rows, are_reached in ((~early, True), (early, False)):
        if rows.any():
            some = state.encoded(take(encoded, rows), bundle.encoder, with_aggregates=are_reached)
            has_context = all(own.name in some or own.role == "aggregate" for own in bundle.features_in("events"))
            for name, values in _averaged(bundle, some, quick or (has_context and not are_reached)).items():
                found[name][rows] = values
    return found


def _averaged(bundle: Bundle, encoded: Encoded, quick: bool) -> dict[str, np.ndarray]:
    ranker = bundle.ranker
    if all(feature.name in encoded for feature in bundle.features_in("events")):
        return ranker(encoded)
    ranker.contexts = ranker.contexts or assumed_contexts(bundle)
    return ranker.contexts.average(ranker, encoded, quick)


def encode_rows(bundle: Bundle, rows: pa.Table) -> Encoded:
    """The ranker's inputs, [rows] or [rows, length] each, with what the bundle knows joined by id."""
    encoded = encode_context(bundle, rows)
    for owner, entities in bundle.entities.items():
        id_name = bundle.ids[owner].name
        nums = entities.nums_of(whole(rows[id_name]))
        encoded |= stored(bundle, owner, nums)
        # As in training: a joined table has the last word on its ids, and otherwise the row has.
        joined = getattr(bundle.job, owner).has_table
        for feature in bundle.features_in(owner):
            if feature.name in rows.column_names:
                chosen = nums < 0 if joined or feature.role == "id" else np.ones(len(nums), bool)
                overwrite(bundle, encoded, rows, feature.name, chosen)
        encoded[id_name][encoded[id_name] == NULL] = UNKNOWN
    return encoded


def encode_context(bundle: Bundle, rows: pa.Table) -> Encoded:
    """The features of the events themselves. Only those that `rows` has, or that come from its time.

    With them come the keys and the time by which `predict` looks up others.
    """
    context = bundle.features_in("events")
    clock = clock_of(whole(rows[TIME])) if TIME in rows.column_names else {}
    given = {feature.name: clock[feature.name] for feature in context if clock and feature.role == "clock"}
    given |= {feature.name: rows[feature.name] for feature in context if feature.name in rows.column_names}
    keys = bundle.point_in_time.measures.keys(rows) if bundle.point_in_time else {}
    return bundle.encoder.encode(pa.table(given)) | keys


def stored(bundle: Bundle, owner: Owner, nums: np.ndarray) -> Encoded:
    """The encoded features of these users or items. A num of -1 has the unknown id and nulls."""
    encoded = {name: values[nums] for name, values in bundle.entities[owner].features.items()}
    if (unknown := nums < 0).any():
        for name, nulls in blank(bundle, bundle.features_in(owner), 1).items():
            encoded[name][unknown] = UNKNOWN if name == bundle.ids[owner].name else nulls
    return encoded


def blank(bundle: Bundle, features: Iterable[Feature], rows: int) -> Encoded:
    """What nulls are encoded as."""
    nulls = bundle.encoder.encode(pa.table({feature.name: pa.nulls(1) for feature in features}))
    return {name: values.repeat(rows, axis=0) for name, values in nulls.items()}


def overwrite(bundle: Bundle, encoded: Encoded, rows: pa.Table, name: str, chosen: np.ndarray) -> None:
    """In the rows that the mask `chosen` marks, replace one encoded feature by the rows' own values."""
    if chosen.any():
        encoded[name][chosen] = bundle.encoder.encode(rows.select([name]).filter(pa.array(chosen)))[name]
