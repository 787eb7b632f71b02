"""The columns that a job reads from its events, and the tests that a row must pass."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tiercel.encoding.counting import distinct
from tiercel.job.features import Feature, features_of
from tiercel.job.schema import POSITION, Condition, Job, Label, Scalar, Time, plain_type
from tiercel.values.arrow import as_mask
from tiercel.values.columns import Column, Kind, plain_name
from tiercel.values.parsing import convert, id_text

TIME = "\0time"  # like the conditions' names, one that no feature can have
KIND, WEIGHT, SESSION = "\0type", "\0weight", "\0session"
_UNFOLDED = "\0unfolded"
_EPOCH_SECONDS = (3e8, 4e9)  # 1979 to 2096
_KINDS: dict[str, Kind] = {"categorical": "id", "numeric": "number", "multi_hot": "id_list", "vector": "vector"}


def column_of(feature: Feature) -> Column:
    """The raw column of a feature."""
    return Column(feature.column, _KINDS[feature.kind], getattr(feature.options, "separator", None), text=feature.text)


def condition_name(position: int, kind: Kind) -> str:
    """The output name of the column that a condition tests."""
    return f"\0where {position} {kind}"


def features_in_events(job: Job) -> list[Feature]:
    """Those that are read from the events as they are: no id, join or history."""
    joined = {name for name in ("users", "items") if getattr(getattr(job, name), "path", None)}
    return [feature for feature in features_of(job) if feature.role == "feature" and feature.table not in joined]


def id_features(job: Job) -> dict[str, Feature]:
    """By table: `users`, `items`."""
    return {feature.table: feature for feature in features_of(job) if feature.role == "id"}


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
    return columns | condition_columns(job.events.where, job.events.time)


def condition_columns(conditions: Sequence[Condition], time: Time | None = None) -> dict[str, Column]:
    """The columns that `condition_tests` needs. `time` says how the table spells its dates."""
    columns = {}
    for position, test in enumerate(conditions):
        is_the_time = time is not None and plain_name(time.column) == plain_name(test.column)
        spelling = time if is_the_time else Time(column=test.column, day_first=time.day_first if time else None)
        in_seconds = time is not None and is_the_time and time.unit in (None, "s") and not time.format
        for _, bound in _bounds(test):
            if isinstance(bound, str) or (in_seconds and _EPOCH_SECONDS[0] <= bound <= _EPOCH_SECONDS[1]):
                columns[condition_name(position, "time")] = Column(test.column, "time", time=spelling)
            else:
                columns[condition_name(position, "number")] = Column(test.column, "number")
        if test.one_of is not None or test.none_of is not None:
            kind: Kind = "flag" if _are_flags([*(test.one_of or ()), *(test.none_of or ())]) else "id"
            columns[condition_name(position, kind)] = Column(test.column, kind)
    return columns


def _are_flags(values: Sequence[object]) -> bool:
    return bool(values) and all(isinstance(value, bool) for value in values)


def label_values(label: Label, column: pa.Array) -> np.ndarray:
    """A label's targets as float32."""
    if label.one_of:
        return (places_among(column, label.one_of) >= 0).astype(np.float32)
    if label.at_least is None:
        return _floats(column).astype(np.float32)
    return (_floats(column) >= _as_stored(label.at_least, column)).astype(np.float32)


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
    for label in job.events.label:
        column = columns[label.output]
        yield "null label", as_mask(column.is_valid()) if label.one_of else _are_finite(column)
    if job.events.type:
        yield "null event type", as_mask(columns[KIND].is_valid())
    if job.events.weight:
        yield "null weight", _are_finite(columns[WEIGHT])
    for position, condition in enumerate(job.events.where):
        for passed in condition_tests(condition, position, columns):
            yield f"failed the condition on {condition.column}", passed


def condition_tests(test: Condition, position: int, columns: dict[str, pa.Array]) -> Iterator[np.ndarray]:
    """Which rows pass each test of a condition. A null passes `none_of` and fails every other test."""
    kinds: tuple[Kind, ...] = ("number", "time", "flag", "id")
    numbers, times, flags, ids = (columns.get(condition_name(position, kind)) for kind in kinds)
    for compare, bound in _bounds(test):
        if isinstance(bound, float) and numbers is not None:
            yield compare(_floats(numbers), _as_stored(bound, numbers))
        elif times is not None:
            ends_day = compare in (np.greater, np.less_equal)
            yield compare(times.fill_null(0).to_numpy(), _micros(bound, ends_day)) & as_mask(times.is_valid())

    def among(values: list[Scalar]) -> np.ndarray:
        if flags is not None:
            return np.isin(_floats(flags), values)
        texts = [str(value) if type(value) is int else value for value in values]
        by_type = (pa.array([text for text in texts if type(text) is own]) for own in (str, float, bool))
        wanted = pa.concat_arrays([id_text(array) for array in by_type]).drop_null()
        return as_mask(pc.is_in(id_text(ids), value_set=wanted))

    if test.one_of is not None:
        yield among(test.one_of)
    if test.none_of is not None:
        yield ~among(test.none_of)


def _bounds(test: Condition) -> list[tuple[np.ufunc, float | str]]:
    comparisons: tuple[np.ufunc, ...] = (np.greater, np.greater_equal, np.less, np.less_equal)
    bounds = (test.above, test.at_least, test.below, test.at_most)
    return [(compare, bound) for compare, bound in zip(comparisons, bounds, strict=True) if bound is not None]


def _micros(bound: float | str, ends_day: bool) -> int:
    """A date without a time stands for its whole day: `at_most: 2020-01-31` keeps that evening."""
    if not isinstance(bound, str):
        return round(bound * 10**6)
    micros = convert(pa.array([bound]), Column("where", "time"), "The job")[0].as_py()
    return micros + 86_400 * 10**6 - 1 if ends_day and "T" not in bound else micros


def _as_stored(bound: float, column: pa.Array) -> float:
    """3.3 in a float32 column is a little under 3.3, and is still at least 3.3."""
    return float(np.float32(bound)) if column.type == pa.float32() else bound


def _are_finite(numbers: pa.Array) -> np.ndarray:
    return np.abs(_floats(numbers)) <= np.finfo(np.float32).max


def _floats(numbers: pa.Array) -> np.ndarray:
    return numbers.cast(pa.float64()).to_numpy(zero_copy_only=False)
