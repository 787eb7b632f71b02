"""The last stretch of a log, as a job file writes it: a duration such as `7d`, or the date on which it starts."""

import re
import time
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from typing import Any

from pydantic import TypeAdapter

from tiercel.job.shorthand import number_or_date

_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
_MICROSECOND = timedelta(microseconds=1)
MINUTE, HOUR, DAY = 60 * 10**6, 3_600 * 10**6, 86_400 * 10**6  # in microseconds
_UNITS = {"m": MINUTE, "h": HOUR, "d": DAY, "w": 7 * DAY}
_DURATION = re.compile(r"0*([1-9][0-9]{0,5}) ?(h|hours?|d|days?|w|weeks?)", re.IGNORECASE)
_MINUTES = re.compile(r"0*([1-9][0-9]{0,5}) ?(m|min|mins|minutes?)")  # `M` may mean months.
_EXPECTED = "a duration in hours, days or weeks (12h, 7d, 4w), or a date such as 2020-01-31"


def period(value: Any) -> str:
    """A duration or a date, in one spelling."""
    if _DURATION.fullmatch(str(value).strip()):
        return duration(value)
    with suppress(ValueError):
        if isinstance(start := number_or_date(value), str):
            return start
    raise ValueError(f"expected {_EXPECTED}, got {value!r:.80}")


def duration(value: Any) -> str:
    """A length of time, in one spelling."""
    if found := _DURATION.fullmatch(str(value).strip()) or _MINUTES.fullmatch(str(value).strip()):
        return found[1] + found[2][0].lower()
    raise ValueError(f"expected a duration in minutes, hours, days or weeks (30m, 12h, 7d, 4w), got {value!r:.80}")


def microseconds(length: str) -> int:
    """Of a `duration`."""
    return int(length[:-1]) * _UNITS[length[-1]]


def clock_time() -> int:
    """Microseconds since 1970."""
    return time.time_ns() // 1_000


def share_or_period(value: Any) -> float | str:
    """A share of the events as a float, or else a period."""
    with suppress(TypeError, ValueError, OverflowError):
        if 0 <= float(value) < 1:
            return float(value)
    try:
        return period(value)
    except ValueError:
        raise ValueError(f"expected a share from 0 to under 1, {_EXPECTED}, got {value!r:.80}") from None


def is_date(size: float | str) -> bool:
    """Whether it is a period that starts on a given date."""
    return isinstance(size, str) and not _DURATION.fullmatch(size)


def start_of(period: str, end: int) -> int:
    """The first moment of a period that stops just before `end`. Both are microseconds since 1970."""
    if not is_date(period):
        return end - microseconds(period)
    start = TypeAdapter(datetime).validate_python(period)
    return (start.replace(tzinfo=start.tzinfo or timezone.utc) - _EPOCH) // _MICROSECOND


def moment_text(moment: int) -> str:
    """A time in UTC, to the second."""
    try:
        return f"{_EPOCH + int(moment) * _MICROSECOND:%Y-%m-%d %H:%M:%S}"
    except OverflowError:
        return "a time outside the years 1 to 9999"


def size_text(size: float | str) -> str:
    """A split's size in words: `10%`, `7d` or `those from 2020-01-31`."""
    if isinstance(size, float):
        return f"{size:.0%}"
    return f"those from {size}" if is_date(size) else size
