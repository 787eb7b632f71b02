"""Dates as people write them. dateutil reads each distinct day and each distinct minute of a day once.

It is not given whole values: it would take minutes for a million, and where the order of day, month and year does not
fit one of them it tries another, without a word. Here that order is proven once, for the table.
"""

import re
from collections.abc import Callable, Collection
from datetime import date, datetime, timedelta
from functools import lru_cache, partial
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser

from tiercel.values.arrow import as_mask, matches

Order = Literal["dmy", "mdy", "ymd"]
_CLOCK = r"(?P<clock>\d\d?:\d\d)(?::(?P<second>[0-5]\d|60)(?:[.,](?P<fraction>\d+))?)? *(?P<half>[ap]\.?m\.?)?"
_ZONE = r" *(?:z|utc|gmt)? *(?P<zone>[-+]\d\d?:?(?:\d\d)?)?(?: utc)?"
_PARTS = rf"^(?P<day>[^:]+?)(?:(?:[t_:]|,? +(?:at )?){_CLOCK}{_ZONE}(?P<year> \d\d+)?)?$"
_COMPACT = (  # 20240131T202605Z gets its punctuation
    (r"^(\d{8})[t _]?(\d\d)(\d\d)(\d\d)(\D|$)", r"\1 \2:\3:\4\5"),
    (r"^(\d{8})[t _]?(\d\d)(\d\d)(\D|$)", r"\1 \2:\3\4"),
    (r"^(\d{4})(\d\d)(\d\d)( |$)", r"\1-\2-\3\4"),
)
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +|(?<=\d)(st|nd|rd|th)")
_NUMERIC_DAY = re.compile(r"(\d{1,4})[-/.] ?(\d\d?)[-/.] ?(\d{1,4})")
_NAMED_DAY = re.compile(
    r"(\d{1,4})[-/. ]*([a-z]{3})[a-z]*[-/., ]*(\d{1,4})|([a-z]{3})[a-z]*[-/. ]+(\d\d?)[-/., ]+(\d+)"
)
_1970 = datetime(1970, 1, 1)


class DayOrder(NamedTuple):
    """What is known of the order in a table's dates."""

    day_first: bool | None = None  # of 01/02/2024
    year_last: bool = False  # of 24/01/10 and 24-Jan-10


class _FixedCentury(parser.parserinfo):
    def convertyear(self, year: int, century_specified: bool = False) -> int:
        """As strptime does. dateutil's own choice moves with today's date."""
        return year if century_specified or year > 99 else year + (2000 if year < 69 else 1900)


_PARSER = parser.parser(_FixedCentury())


def doubtful_days(text: pa.Array) -> set[str]:
    """The distinct days among the values that begin with a number of one or two digits."""
    days = pc.unique(_parts(text)["day"]).drop_null().to_pylist()
    return {day for day in days if _fields(day) and len(_fields(day)[0]) <= 2}


def proven_order(days: Collection[str]) -> DayOrder:
    """31/01/2024 proves that the day is first. 24/01/10 does not, since it may also be 10 January 2024."""
    numeric = [day for day in days if _fields(day)[1].isdigit()]
    proofs = {bool(_day(day, "dmy")) for day in numeric if bool(_day(day, "dmy")) != bool(_day(day, "mdy"))}
    day_first = proofs.pop() if len(proofs) == 1 else None
    order: Order = "mdy" if day_first is False else "dmy"
    readings = [(_day(day, order), _day(day, "ymd")) for day in days if len(_fields(day)[2]) == 2]
    year_last = [last for last, _ in readings if last]
    year_first = [first for last, first in readings if last and first]
    if not year_last or len(year_first) < len(year_last):
        return DayOrder(day_first, bool(year_last))
    # Days taken for years scatter a log over decades, or give it as many years as a month has days.
    scattered = max(year_first) - min(year_first) > 10 * (max(year_last) - min(year_last))
    return DayOrder(day_first, scattered or len({day.year for day in year_first}) >= 28)


def missing_proof(days: Collection[str], order: DayOrder) -> str | None:
    """The field of `order` that has to be known before these days can be read, if any."""
    return max(filter(None, (_missing_proof(day, order) for day in days)), default=None)


def read_dates(text: pa.Array, order: DayOrder) -> tuple[np.ndarray, np.ndarray]:
    """Microseconds since 1970 in UTC, and which values were read."""
    parts = _parts(text)
    clocks = pc.binary_join_element_wise(parts["clock"], parts["half"], parts["zone"], " ")
    seconds = pc.add(_each_distinct(parts["day"], partial(_midnight, order=order)), _each_distinct(clocks, _clock))
    fraction = pc.utf8_slice_codeunits(pc.utf8_rpad(parts["fraction"], 6, "0"), 0, 6)
    within_minute = pc.binary_join_element_wise(parts["second"], fraction, "").cast(pa.int64())
    micros = pc.add(pc.multiply(seconds, 10**6), within_minute)
    return pc.fill_null(micros, 0).to_numpy().copy(), as_mask(micros.is_valid())


def _parts(text: pa.Array) -> dict[str, pa.Array]:
    text = pc.utf8_lower(pc.replace_substring_regex(text, r"[\x{a0}\x{202f}]", " "))
    for pattern, replacement in _COMPACT if matches(text, r"^\d{8}").any() else ():
        text = pc.replace_substring_regex(text, pattern, replacement)
    found = pc.extract_regex(text, _PARTS)
    parts = {field.name: values for field, values in zip(found.type, found.flatten(), strict=True)}
    return parts | {"day": pc.binary_join_element_wise(parts["day"], parts["year"], "")}


def _each_distinct(text: pa.Array, read: Callable[[str], int | None]) -> pa.Array:
    distinct = text.dictionary_encode()
    return pa.array(map(read, distinct.dictionary.to_pylist()), pa.int64()).take(distinct.indices)


def _fields(day: str) -> tuple[str, ...]:
    """A day's three fields as they are written. Empty for any other text."""
    day = _WEEKDAY.sub("", day[:60])
    found = _NUMERIC_DAY.fullmatch(day) or _NAMED_DAY.fullmatch(day)
    return tuple(filter(None, found.groups())) if found else ()


def _missing_proof(day: str, order: DayOrder) -> str | None:
    fields = _fields(day)
    if not fields or len(fields[0]) > 2 or not (_day(day, "dmy") or _day(day, "mdy")):
        return None
    if len(fields[0]) == len(fields[2]) == 2 and not order.year_last and _day(day, "ymd"):
        return "year_last"
    return "day_first" if fields[1].isdigit() and order.day_first is None else None


def _midnight(day: str, order: DayOrder) -> int | None:
    fields = _fields(day)
    if not fields or _missing_proof(day, order):
        return None
    if fields[0].isalpha() or len(fields[0]) == 4:
        read = _day(day, "mdy" if fields[0].isalpha() else "ymd")
    else:
        read = _day(day, "dmy" if order.day_first or fields[1].isalpha() else "mdy")
    return None if read is None else (read - _1970.date()).days * 86_400


@lru_cache(maxsize=2**17)
def _day(day: str, order: Order) -> date | None:
    """The day read in this order and no other."""
    fields = _fields(day)
    year, month, day_of_month = (fields[order.index(letter)] for letter in "ymd")
    if len(year) not in (2, 4) or not (year + day_of_month).isdigit():
        return None
    try:
        read = _PARSER.parse(f"{month}-{day_of_month}-{year}", default=_1970)
    except (ValueError, OverflowError):
        return None
    is_as_written = read.day == int(day_of_month) and (month.isdigit() or _PARSER.info.month(month) == read.month)
    return read.date() if is_as_written else None


@lru_cache(maxsize=2**17)
def _clock(text: str) -> int | None:
    """Seconds from midnight in UTC."""
    try:
        read = _PARSER.parse(text.replace(".", "").strip() or "0:00", default=_1970)
        return (read.replace(tzinfo=None) - (read.utcoffset() or timedelta()) - _1970) // timedelta(seconds=1)
    except (ValueError, OverflowError):
        return None
