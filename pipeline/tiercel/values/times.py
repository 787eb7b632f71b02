"""Times as microseconds since 1970 in UTC. A time without a zone is taken as UTC."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tiercel.job.schema import Time
from tiercel.values.arrow import Parsed, as_mask, decoded, is_text, matches, null_where, without_null_words
from tiercel.values.date_text import DayOrder, doubtful_days, missing_proof, proven_order, read_dates

Unit = Literal["s", "ms", "us", "ns"]
_PER_SECOND: dict[Unit, int] = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_LAST_SECOND = 10**11  # the year 5138 in seconds, and 1973 in the next finer unit
_SPREADSHEET_1970, _SPREADSHEET_DAYS = 25_569, (32_874, 54_789)  # the years 1990 to 2050
_COUNT = r"^-?\d+(\.\d*)?([eE]\+?\d+)?$"
_NO_DOUBT = r"^\d{3}"  # a count, or a date that begins with its year
_COMPACT_DATE = r"^(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])([0-2]\d([0-5]\d){1,2})?(\.0)?$"
_COMPACT_YEAR_LAST = r"^[0-3]?\d[0-3]\d(19|20)\d\d(\.0)?$"  # 31012024, which is out of order as a count
_SIX_DIGITS = r"^\d(\.\d{1,5})?%s(09|1\d)$"  # 1.70673E+12
_MIXED_UNITS = "is not in the unit of the other times. Write them all in one unit, or set `time.unit`"
_ROUNDED = "is a time that was rounded as a floating-point number. Export the column as whole numbers or as dates"
_UNPROVEN = {
    "day_first": "may have its day or its month first. Set `time.day_first` to true or false",
    "year_last": "may have its year first or last. Set `time.day_first` if it is last, or else give `time.format`, "
    "such as '%y/%m/%d'",
}
_UNREADABLE = "is not a time. Correct it, or give its spelling as `time.format`, for example '%d/%m/%Y %H:%M'"


@dataclass(frozen=True)
class TimeRule:
    """How one table's times are read. It is settled once, so that no two parts of the table are read differently."""

    unit: Unit | None = None
    unit_is_given: bool = False
    format: str | None = None
    order: DayOrder = DayOrder()  # noqa: RUF009 - a tuple
    digits_are_dates: bool = False  # 20240131
    spreadsheet_days: bool = False  # 45322.35


def settle_rule(time: Time | None, arrays: Iterable[pa.Array]) -> TimeRule:
    """Reads `arrays` only as far as it must: the first, unless the order of day, month and year is in doubt."""
    time = time or Time(column="")
    order = DayOrder(time.day_first, year_last=time.day_first is not None)
    rule = TimeRule(time.unit, time.unit is not None, time.format, order)
    days: set[str] = set()
    for array in arrays:
        array = decoded(array)
        if rule.format or pa.types.is_temporal(array.type) or pa.types.is_nested(array.type):
            break
        text = without_null_words(array).drop_null()
        if len(text) == 0:
            continue
        rule = _with_unit(rule, text)
        if time.day_first is None:
            days |= doubtful_days(text.filter(pa.array(~matches(text, _NO_DOUBT))))
            rule = replace(rule, order=proven_order(days))
        if not missing_proof(days, rule.order):
            break
    return rule


def parse_times(array: pa.Array, rule: TimeRule) -> Parsed:
    """Timestamps, counts since 1970 or text, as microseconds."""
    if array.type == pa.float32() and (rounded := as_mask(pc.greater_equal(pc.abs(array), 2**24))).any():
        # In 32 bits, today's times are two minutes apart.
        return Parsed(parse_times(null_where(array, rounded), rule).values, rounded, _ROUNDED)
    if pa.types.is_timestamp(array.type) or pa.types.is_date(array.type):
        zone = getattr(array.type, "tz", None)
        return Parsed(array.cast(pa.timestamp("us", zone), safe=False).cast(pa.int64()))
    if pa.types.is_integer(array.type) and rule.unit and not rule.format:
        return _from_counts(array.cast(pa.int64()), rule)
    if pa.types.is_floating(array.type) and rule.unit and not rule.format:
        return _from_counts(array.cast(pa.float64()), rule)
    if is_text(array.type) and not rule.format and (quick := _from_uniform_text(array.cast(pa.string()), rule)):
        return quick
    text = without_null_words(array)
    return _from_format(text, rule.format) if rule.format else _from_any_text(text, rule)


def _with_unit(rule: TimeRule, text: pa.Array) -> TimeRule:
    counts = text.filter(pa.array(matches(text, _COUNT)))
    if rule.unit or rule.digits_are_dates or len(counts) == 0:
        return rule
    if any(matches(counts, pattern).mean() > 0.99 for pattern in (_COMPACT_DATE, _COMPACT_YEAR_LAST)):
        return replace(rule, digits_are_dates=True)
    sizes = np.abs(counts.cast(pa.float64()).to_numpy())
    if _SPREADSHEET_DAYS[0] <= sizes.min() and sizes.max() < _SPREADSHEET_DAYS[1]:
        return replace(rule, unit="s", spreadsheet_days=True)
    typical = np.median(sizes[sizes > 0]) if sizes.any() else 0  # 0 often stands for "unknown"
    units = (unit for unit, per_second in _PER_SECOND.items() if typical < _LAST_SECOND * per_second)
    return replace(rule, unit=next(units, "ns"))


def _from_uniform_text(text: pa.Array, rule: TimeRule) -> Parsed | None:
    for kind in (pa.int64(),) if rule.unit else (pa.timestamp("us"), pa.timestamp("us", "UTC")):
        try:
            return parse_times(text.cast(kind), rule)
        except pa.ArrowInvalid:
            continue
    return None


def _from_counts(counts: pa.Array, rule: TimeRule) -> Parsed:
    per_second = _PER_SECOND[rule.unit or "s"]
    numbers = pc.fill_null(counts, 0).to_numpy()
    if rule.spreadsheet_days:
        numbers = np.rint((numbers - _SPREADSHEET_1970) * 86_400.0)
    null = as_mask(counts.is_null(nan_is_null=True))
    seconds = np.abs(numbers / per_second)
    if rule.unit_is_given:
        bad, problem = seconds >= _LAST_SECOND, f"is too large for a time in {rule.unit}. Correct `time.unit`"
    else:
        # A count that would be a recent date in a coarser unit is taken to be one.
        coarser = [(seconds * n > 3e8) & (seconds * n < 4e9) for n in _PER_SECOND.values() if 1 < n <= per_second]
        bad, problem = np.any([seconds >= _LAST_SECOND, *coarser], axis=0), _MIXED_UNITS
    numbers = np.where(null | bad, 0, numbers)
    micros = numbers // 1000 if rule.unit == "ns" else numbers * (10**6 // per_second)
    micros = np.rint(micros).astype(np.int64) if micros.dtype.kind == "f" else micros
    return Parsed(pa.array(micros, mask=null | bad), bad if bad.any() else None, problem)


def _from_format(text: pa.Array, spelling: str) -> Parsed:
    import pandas as pd

    try:
        times = pa.array(pd.to_datetime(text.to_pandas(), format=spelling, errors="coerce", utc=True))
    except ValueError:
        times = pa.nulls(len(text), pa.timestamp("us"))
    bad = as_mask(text.is_valid()) & as_mask(times.is_null())
    problem = f"does not fit the format {spelling!r}. Correct it, or `time.format`"
    return Parsed(parse_times(times, TimeRule()).values, bad if bad.any() else None, problem)


def _from_any_text(text: pa.Array, rule: TimeRule) -> Parsed:
    is_count = matches(text, _COUNT) & (not rule.digits_are_dates)
    dates = null_where(text, is_count)
    micros, read = read_dates(pc.replace_substring_regex(dates, r"^(\d+)\.0$", r"\1"), rule.order)
    if is_count.any():
        counts = text.filter(pa.array(is_count))
        try:
            numbers = counts.cast(pa.int64())
        except pa.ArrowInvalid:
            numbers = counts.cast(pa.float64())
        # Where the table's first times were dates, a stray `5` is no time, and a count of recent seconds is.
        values = _from_counts(numbers, _with_unit(rule, counts)).values
        micros[is_count] = pc.fill_null(values, 0).to_numpy()
        read[is_count] = as_mask(values.is_valid()) & ((rule.unit is not None) | (micros[is_count] > 3e14))
    # Spreadsheets shorten any long number so. Other programs do it to round numbers too, which then stand among others.
    rounded = matches(text, _SIX_DIGITS % "E\\+")
    if len(text) > 1 and matches(text.drop_null(), _SIX_DIGITS % "e\\+").all():
        rounded = is_count
    read &= ~rounded
    bad = as_mask(text.is_valid()) & ~read
    if not bad.any():
        return Parsed(pa.array(micros, mask=~read))
    first = int(bad.argmax())
    if is_count[first]:
        problem = _ROUNDED if rounded[first] else _MIXED_UNITS
    else:
        problem = _UNPROVEN.get(missing_proof(doubtful_days(text.slice(first, 1)), rule.order) or "", _UNREADABLE)
    return Parsed(pa.array(micros, mask=~read), bad, problem)
