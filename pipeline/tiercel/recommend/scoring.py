"""From raw rows to the ranker's inputs, joining what the bundle knows about users and items."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from tiercel.bundle.contents import Bundle
from tiercel.encoding.list_columns import whole
from tiercel.encoding.vocabulary import NULL, UNKNOWN
from tiercel.formats.tables.event_columns import TIME
from tiercel.job.features import Feature, Owner
from tiercel.ranking.reranker import CHOSEN, Encoded
from tiercel.recommend.assumed_contexts import assumed_contexts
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

    A `quick` average is rougher, and costs at most four predictions a row.
    """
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
        joined = getattr(bundle.job, owner).path is not None
        for feature in bundle.features_in(owner):
            if feature.name in rows.column_names:
                chosen = nums < 0 if joined or feature.role == "id" else np.ones(len(nums), bool)
                overwrite(bundle, encoded, rows, feature.name, chosen)
        encoded[id_name][encoded[id_name] == NULL] = UNKNOWN
    return encoded


def encode_context(bundle: Bundle, rows: pa.Table) -> Encoded:
    """The features of the events themselves. Only those that `rows` has, or that come from its time."""
    context = bundle.features_in("events")
    clock = clock_of(whole(rows[TIME])) if TIME in rows.column_names else {}
    given = {feature.name: clock[feature.name] for feature in context if clock and feature.role == "clock"}
    given |= {feature.name: rows[feature.name] for feature in context if feature.name in rows.column_names}
    return bundle.encoder.encode(pa.table(given))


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
