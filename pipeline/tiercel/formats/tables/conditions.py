"""Conditions on a table's rows: the columns that they need, and which rows pass."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tiercel.encoding.numeric import as_floats
from tiercel.job.schema import Condition, Scalar, Time
from tiercel.values.arrow import as_mask
from tiercel.values.columns import Column, Kind, plain_name
from tiercel.values.parsing import convert, id_text

MANY_BLANKS = 1 / 3  # A larger share of rows that fail only for having no value gets a warning.
BLANKS_REMEDY = "If another row or column has the value, fill it in with a `query`: see docs/sql.md."
_PREFIX = "\0where "
_EPOCH_SECONDS = (3e8, 4e9)  # 1979 to 2096


def condition_name(position: int | str, kind: Kind) -> str:
    """The output name of the column that a condition tests."""
    return f"{_PREFIX}{position} {kind}"


def condition_columns(conditions: Mapping[Any, Condition], time: Time | None = None) -> dict[str, Column]:
    """The columns that `condition_tests` needs, from conditions by their positions.

    `time` says how the table spells its dates.
    """
    columns = {}
    for position, test in conditions.items():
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


def condition_tests(test: Condition, position: int | str, columns: dict[str, pa.Array]) -> Iterator[np.ndarray]:
    """Which rows pass each test of a condition. A null passes `none_of` and fails every other test."""
    kinds: tuple[Kind, ...] = ("number", "time", "flag", "id")
    numbers, times, flags, ids = (columns.get(condition_name(position, kind)) for kind in kinds)
    for compare, bound in _bounds(test):
        if isinstance(bound, float) and numbers is not None:
            yield compare(as_floats(numbers), as_stored(bound, numbers))
        elif times is not None:
            ends_day = compare in (np.greater, np.less_equal)
            yield compare(times.fill_null(0).to_numpy(), _micros(bound, ends_day)) & as_mask(times.is_valid())

    def among(values: list[Scalar]) -> np.ndarray:
        if flags is not None:
            return np.isin(as_floats(flags), values)
        texts = [str(value) if type(value) is int else value for value in values]
        by_type = (pa.array([text for text in texts if type(text) is own]) for own in (str, float, bool))
        wanted = pa.concat_arrays([id_text(array) for array in by_type]).drop_null()
        return as_mask(pc.is_in(id_text(ids), value_set=wanted))

    if test.one_of is not None:
        yield among(test.one_of)
    if test.none_of is not None:
        yield ~among(test.none_of)


def are_blank(position: int, columns: dict[str, pa.Array]) -> np.ndarray:
    """Which rows have no value for the condition at `position` to test."""
    tested = (own for name, own in columns.items() if name.startswith(f"{_PREFIX}{position} "))
    return ~as_mask(next(tested).is_valid())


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


def as_stored(bound: float, column: pa.Array) -> float:
    """3.3 in a float32 column is a little under 3.3, and is still at least 3.3."""
    return float(np.float32(bound)) if column.type == pa.float32() else bound
