"""The columns that a job reads from its events, and the tests that a row must pass."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from tiercel.encoding.counting import distinct
from tiercel.encoding.list_columns import whole
from tiercel.encoding.numeric import as_floats, is_present
from tiercel.formats.tables.conditions import as_stored, condition_columns, condition_tests
from tiercel.formats.tables.lookups import lookup_columns
from tiercel.job.features import Feature, features_of, id_features
from tiercel.job.schema import POSITION, Condition, Job, Label, Scalar, plain_type
from tiercel.values.arrow import as_mask
from tiercel.values.columns import Column, Kind
from tiercel.values.parsing import id_text

TIME = "\0time"  # like the conditions' names, one that no feature can have
KIND, WEIGHT, SESSION, SAMPLE_WEIGHT = "\0type", "\0weight", "\0session", "\0sample weight"
_UNFOLDED = "\0unfolded"
_KINDS: dict[str, Kind] = {"categorical": "id", "numeric": "number", "multi_hot": "id_list", "vector": "vector"}


def column_of(feature: Feature) -> Column:
    """The raw column of a feature."""
    return Column(feature.column, _KINDS[feature.kind], getattr(feature.options, "separator", None), text=feature.text)


def features_in_events(job: Job) -> list[Feature]:
    """Those that are read from the events as they are: no id, join or history."""
    joined = {name for name in ("users", "items") if getattr(getattr(job, name), "has_table", False)}
    return [own for own in features_of(job) if own.role in ("feature", "position") and own.table not in joined]


def event_columns(job: Job) -> dict[str, Column]:
    """By output name: features, ids, the time, labels, and what `row_tests` needs."""
    columns = {feature.name: column_of(feature) for feature in features_in_events(job)}
    for table, feature in id_features(job).items():
        columns[feature.name] = Column(getattr(job, table).id_in_events, "id", is_item=table == "items")
    if unfold := job.events.unfold:
        # Optional, since the events that judge a bundle may come unfolded already.
        columns[_UNFOLDED] = Column(unfold.column, "position", unfold.separator, optional=True)
    if job.events.time and job.events.time.column == POSITION:
        columns[TIME] = columns[_UNFOLDED]
    elif job.events.time:
        columns[TIME] = Column(job.events.time.column, "time", time=job.events.time)
    for label in job.events.label:
        is_flag = label.kind == "binary" and label.at_least is None
        columns[label.output] = Column(label.column, "id" if label.one_of else "flag" if is_flag else "number")
    if job.events.type:
        columns[KIND] = Column(job.events.type.column, "id")
    if job.events.weight:
        columns[WEIGHT] = Column(job.events.weight.column, "number")
    if job.events.session:
        columns[SESSION] = Column(job.events.session, "id", optional=True)  # Only preprocessing needs it.
    if job.ranking and job.ranking.sample_weight:
        columns[SAMPLE_WEIGHT] = Column(job.ranking.sample_weight, "number")
    return (
        columns | lookup_columns(job, "events") | condition_columns(dict(enumerate(job.events.where)), job.events.time)
    )


def label_values(label: Label, column: pa.Array) -> np.ndarray:
    """A label's targets as float32, with 0 where it is null."""
    if label.one_of:
        return (places_among(column, label.one_of) >= 0).astype(np.float32)
    if label.at_least is None:
        return np.where(are_labelled(label, column), as_floats(column), 0).astype(np.float32)
    return (as_floats(column) >= as_stored(label.at_least, column)).astype(np.float32)


def are_labelled(label: Label, column: pa.Array) -> np.ndarray:
    """[rows]: where the label is not null."""
    return as_mask(column.is_valid()) if label.one_of else is_present(as_floats(column))


def label_weights(label: Label, rows: pa.Table) -> np.ndarray:
    """[rows]: how much each typed row counts in the label's loss and metrics. That is 0 where the label is null."""
    weights = as_floats(whole(rows[SAMPLE_WEIGHT])) if SAMPLE_WEIGHT in rows.column_names else 1.0
    return weights * are_labelled(label, whole(rows[label.output]))


def places_among(column: pa.Array, values: Sequence[Scalar]) -> np.ndarray:
    """Where each row's value is among `values`, whatever its case, or -1."""
    texts, places = distinct(column)
    names = id_text(pa.array([str(value) for value in values])).to_pylist()
    numbers = {plain_type(name or ""): number for number, name in enumerate(names)}
    return np.array([*(numbers.get(plain_type(text or ""), -1) for text in texts.to_pylist()), -1])[places]


def row_tests(job: Job, columns: dict[str, pa.Array]) -> Iterator[tuple[str, np.ndarray]]:
    """A row is counted under the first test that it fails."""
    for table, feature in id_features(job).items():
        yield f"null {table.removesuffix('s')} id", as_mask(columns[feature.name].is_valid())
    if job.events.time:
        yield "null time", as_mask(columns[TIME].is_valid())
    if job.positive_label and not job.predicts_labels:
        yield "null label", are_labelled(job.positive_label, columns[job.positive_label.output])
    if SAMPLE_WEIGHT in columns:
        weights = as_floats(columns[SAMPLE_WEIGHT])
        yield "null or negative sample weight", is_present(weights) & (weights >= 0)
    if job.events.type:
        yield "null event type", as_mask(columns[KIND].is_valid())
    if job.events.weight:
        yield "null weight", is_present(as_floats(columns[WEIGHT]))
    for position, condition in enumerate(job.events.where):
        for passed in condition_tests(condition, position, columns):
            yield condition_reason(condition), passed


def condition_reason(condition: Condition) -> str:
    """What the rows that fail it are counted under."""
    return f"failed the condition on {condition.column}"
