"""Dates as people write them, taken apart a whole column at a time."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tiercel.values.arrow import as_mask, matches, null_where

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +)?"
_NAME = rf"(?P<month>{'|'.join(_MONTHS)})[a-z]*\.?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_TIME = r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)? *(?:(?P<half>[ap])\.?m\.?)?"
_ZONE = r" *(?:z|utc|gmt)? *(?:(?P<sign>[-+])(?P<zone_hour>\d\d?):?(?P<zone_minute>\d\d)?)?(?: utc)?"
_CLOCK = rf"(?:(?:[t_:]|,? +(?:at )?){_TIME}{_ZONE})?"
_COMPACT_CLOCK = rf"(?:[t _]?(?P<hour>\d\d)(?P<minute>\d\d)(?P<second>\d\d)?{_ZONE})?"
_DAY_OR_MONTH_FIRST = rf"^{_WEEKDAY}(?P<month>\d\d?)[-/.] ?(?P<day>\d\d?)[-/.] ?{_YEAR}{_CLOCK}$"
_YEAR_AT_EITHER_END = r"^\d\d-\d\d-\d\d(\D|$)"  # 24-01-31
_SPELLINGS = (
    rf"^(?P<year>\d{{4}})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?){_CLOCK}$",
    _DAY_OR_MONTH_FIRST,
    rf"^{_WEEKDAY}{_DAY}[-/ ]?{_NAME},?[-/ ]?{_YEAR}{_CLOCK}$",
    rf"^{_WEEKDAY}{_NAME}[-/ ]+{_DAY},?[-/ ]{_YEAR}{_CLOCK}$",
    rf"^{_WEEKDAY}{_NAME} +{_DAY} {_TIME}{_ZONE} {_YEAR}$",
    rf"^(?P<year>\d{{4}})[-/ ]{_NAME}[-/ ]{_DAY}{_CLOCK}$",
    rf"^(?P<year>\d{{4}})(?P<month>\d\d)(?P<day>\d\d){_COMPACT_CLOCK}$",
)


def day_orders(text: pa.Array) -> set[bool] | None:
    """The values of `day_first` that some date proves, as 31/01/2024 does. None if no date raises the question."""
    found = pc.extract_regex(_candidates(text), _DAY_OR_MONTH_FIRST).drop_null()
    if len(found) == 0:
        return None
    fields = _fields(found)
    first, second = _integers(fields["month"]), _integers(fields["day"])
    proofs = ((True, (first > 12) & (second <= 12)), (False, (second > 12) & (first <= 12)))
    return {day_first for day_first, proof in proofs if proof.any()}


def needs_day_order(text: pa.Array) -> np.ndarray:
    return matches(_candidates(text), _DAY_OR_MONTH_FIRST)


def read_dates(text: pa.Array, day_first: bool | None) -> tuple[np.ndarray, np.ndarray]:
    """Microseconds since 1970 in UTC, and which values were read."""
    text = _candidates(text)
    micros, read = np.zeros(len(text), np.int64), np.zeros(len(text), bool)
    left = np.flatnonzero(as_mask(text.is_valid()))
    for spelling in _SPELLINGS:
        if len(left) == 0 or (spelling is _DAY_OR_MONTH_FIRST and day_first is None):
            continue
        found = pc.extract_regex(text.take(left), spelling)
        matched = as_mask(found.is_valid())
        if matched.any():
            fields = _fields(found.drop_null())
            if spelling is _DAY_OR_MONTH_FIRST and day_first:
                fields["day"], fields["month"] = fields["month"], fields["day"]
            micros[left[matched]], read[left[matched]] = _instants(fields)
            left = left[~matched]
    return micros, read


def _candidates(text: pa.Array) -> pa.Array:
    text = null_where(text, matches(text, _YEAR_AT_EITHER_END))
    return pc.utf8_lower(pc.replace_substring_regex(text, r"[\x{a0}\x{202f}]", " "))


def _fields(found: pa.StructArray) -> dict[str, pa.Array]:
    return {field.name: values for field, values in zip(found.type, found.flatten(), strict=True)}


def _integers(digits: pa.Array) -> np.ndarray:
    return pc.fill_null(null_where(digits, as_mask(pc.equal(digits, ""))).cast(pa.int64()), 0).to_numpy()


def _instants(fields: dict[str, pa.Array]) -> tuple[np.ndarray, np.ndarray]:
    absent = pa.repeat("", len(fields["year"]))
    year, day, hour, minute, second, zone_hour, zone_minute = (
        _integers(fields[name]) for name in ("year", "day", "hour", "minute", "second", "zone_hour", "zone_minute")
    )
    named = pc.index_in(fields["month"], value_set=pa.array(_MONTHS))
    month = _integers(fields["month"]) if named.null_count else named.to_numpy() + 1
    year = np.where(pc.binary_length(fields["year"]).to_numpy() == 2, year + np.where(year < 69, 2000, 1900), year)
    morning, afternoon = (as_mask(pc.equal(fields.get("half", absent), half)) for half in "ap")
    valid = (month >= 1) & (month <= 12) & (day >= 1) & (minute < 60) & (second <= 60) & (zone_hour < 24)
    valid &= hour <= np.where(morning | afternoon, 12, 23)
    hour = np.where(morning | afternoon, hour % 12 + 12 * afternoon, hour)

    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    days = months.astype("datetime64[D]") + (day - 1)
    valid &= days.astype("datetime64[M]") == months
    zone = np.where(as_mask(pc.equal(fields["sign"], "-")), -1, 1) * (zone_hour * 60 + zone_minute)
    seconds = days.astype(np.int64) * 86_400 + hour * 3600 + (minute - zone) * 60 + second
    fraction = pc.utf8_slice_codeunits(pc.utf8_rpad(fields.get("fraction", absent), 6, "0"), 0, 6)
    return seconds * 1_000_000 + _integers(fraction), valid
