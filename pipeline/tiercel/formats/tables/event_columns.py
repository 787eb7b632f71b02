"""The columns that a job reads from its events, and the tests that a row must pass."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tiercel.job.features import Feature, features_of
from tiercel.job.schema import Condition, Job, Label, Scalar
from tiercel.values.arrow import as_mask
from tiercel.values.columns import Column, Kind
from tiercel.values.parsing import id_text

TIME = "\0time"  # like the conditions' names, one that no feature can have
_KINDS: dict[str, Kind] = {"categorical": "id", "numeric": "number", "multi_hot": "id_list", "vector": "vector"}


def column_of(feature: Feature) -> Column:
    return Column(feature.column, _KINDS[feature.kind], getattr(feature.options, "separator", None))


def condition_name(position: int, kind: Kind) -> str:
    return f"\0where {position} {kind}"


def features_in_events(job: Job) -> list[Feature]:
    """Those that are read from the events as they are: no id, join or history."""
    joined = {name for name in ("users", "items") if getattr(getattr(job, name), "path", None)}
    return [feature for feature in features_of(job) if feature.role == "feature" and feature.table not in joined]


def id_features(job: Job) -> dict[str, Feature]:
    """By table: `users`, `items`."""
    return {feature.table: feature for feature in features_of(job) if feature.role == "id"}


def event_columns(job: Job) -> dict[str, Column]:
    columns = {feature.name: column_of(feature) for feature in features_in_events(job)}
    for table, feature in id_features(job).items():
        columns[feature.name] = Column(getattr(job, table).id_in_events, "id")
    if job.events.time:
        columns[TIME] = Column(job.events.time.column, "time", time=job.events.time)
    for label in job.events.label:
        is_flag = label.kind == "binary" and label.at_least is None
        columns[label.output] = Column(label.column, "flag" if is_flag else "number")
    for position, test in enumerate(job.events.where):
        if (test.above, test.at_least, test.below, test.at_most) != (None,) * 4:
            columns[condition_name(position, "number")] = Column(test.column, "number")
        if test.one_of is not None or test.none_of is not None:
            kind: Kind = "flag" if are_flags([*(test.one_of or ()), *(test.none_of or ())]) else "id"
            columns[condition_name(position, kind)] = Column(test.column, kind)
    return columns


def are_flags(values: Sequence[object]) -> bool:
    return bool(values) and all(isinstance(value, bool) for value in values)


def label_values(label: Label, column: pa.Array) -> np.ndarray:
    if label.at_least is None:
        return _floats(column).astype(np.float32)
    return (_floats(column) >= _as_stored(label.at_least, column)).astype(np.float32)


def row_tests(job: Job, columns: dict[str, pa.Array]) -> Iterator[tuple[str, np.ndarray]]:
    """A row is counted under the first test that it fails."""
    for table, feature in id_features(job).items():
        yield f"null {table.removesuffix('s')} id", as_mask(columns[feature.name].is_valid())
    if job.events.time:
        yield "null time", as_mask(columns[TIME].is_valid())
    for label in job.events.label:
        yield "null label", np.abs(_floats(columns[label.output])) <= np.finfo(np.float32).max
    for position, condition in enumerate(job.events.where):
        for passed in _condition_tests(condition, position, columns):
            yield f"failed the condition on {condition.column}", passed


def _condition_tests(test: Condition, position: int, columns: dict[str, pa.Array]) -> Iterator[np.ndarray]:
    """A null passes `none_of` and fails every other test."""
    numbers, flags, ids = (columns.get(condition_name(position, kind)) for kind in ("number", "flag", "id"))
    bounds = (
        (np.greater, test.above),
        (np.greater_equal, test.at_least),
        (np.less, test.below),
        (np.less_equal, test.at_most),
    )
    for compare, bound in bounds:
        if bound is not None:
            yield compare(_floats(numbers), _as_stored(bound, numbers))

    def among(values: list[Scalar]) -> np.ndarray:
        if flags is not None:
            return np.isin(_floats(flags), values)
        texts = [id_text(pa.array([str(value) if type(value) is int else value])) for value in values]
        wanted = pa.concat_arrays([pa.nulls(0, pa.string()), *texts]).drop_null()
        return as_mask(pc.is_in(id_text(ids), value_set=wanted))

    if test.one_of is not None:
        yield among(test.one_of)
    if test.none_of is not None:
        yield ~among(test.none_of)


def _as_stored(bound: float, column: pa.Array) -> float:
    """3.3 in a float32 column is a little under 3.3, and is still at least 3.3."""
    return float(np.float32(bound)) if column.type == pa.float32() else bound


def _floats(numbers: pa.Array) -> np.ndarray:
    return numbers.cast(pa.float64()).to_numpy(zero_copy_only=False)
