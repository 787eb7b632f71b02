"""Isolated times far from the rest of a log, such as a mistyped year, or 1970 for "unknown".

Windows, splits and trends count back from the newest event, so one such time would move them all. A log is cut into
groups at its long silences. A group at either end is set aside if it is too thin to be traffic, or if nothing can have
happened then. A busy stretch after a real pause is neither.
"""

import time
from collections import Counter
from typing import NamedTuple

import numpy as np

REASON = "time far from all the others"
HOUR = 3_600 * 10**6
_DAY, _YEAR = 24, 8_766  # in hours, as all below
_LONG_SILENCE = 14 * _DAY
_LONG_BEFORE = 5 * _YEAR  # A log may well begin slowly, and an old event moves nothing.
_FEW_EVENTS, _MOST_THIN_EVENTS, _THIN_SHARE_OF_RATE = 5, 100, 0.05


class TimeRange(NamedTuple):
    """Microseconds since 1970, both ends included."""

    first: int
    last: int

    def lacks(self, times: np.ndarray) -> np.ndarray:
        """Which of the times are outside it."""
        return (times < self.first) | (times > self.last)


class _Group(NamedTuple):
    first: int
    last: int
    events: int

    @property
    def daily(self) -> float:
        return self.events / max((self.last - self.first) / _DAY, 1)


def are_outliers(times: np.ndarray, known: tuple[int, int] | None = None) -> np.ndarray:
    """[events], from their times in microseconds. `known` is the first and last time of the log that they continue."""
    return usual_range(events_by_hour(times), known).lacks(times) if len(times) else np.zeros(0, bool)


def events_by_hour(times: np.ndarray) -> Counter[int]:
    """All that `usual_range` needs of a log. Those of its parts add up."""
    hours, counts = np.unique(times // HOUR, return_counts=True)
    return Counter(dict(zip(hours.tolist(), counts.tolist(), strict=True)))


def usual_range(by_hour: Counter[int], known: tuple[int, int] | None = None) -> TimeRange:
    """The range that holds every time but the outliers, for a log with some events."""
    trusted = [moment // HOUR for moment in known or ()]
    groups = _groups(by_hour, trusted)
    busiest = max(groups, key=lambda group: group.events)
    anchor = next((group for group in groups if trusted and group.first <= trusted[0] <= group.last), busiest)
    tomorrow = time.time() // 3_600 + _DAY
    possible = [
        group
        for group in groups
        if not (group.first > tomorrow >= anchor.first or group.last <= _DAY < anchor.first - _LONG_BEFORE)
    ]
    thin = {group for group in possible if group not in (anchor, busiest) and _is_thin(group, busiest)}
    if sum(group.events for group in thin) > max(_FEW_EVENTS, by_hour.total() // 100):
        thin = set()  # So many are the habit of this log.
    if not trusted and by_hour.total() <= 2 * _FEW_EVENTS:
        thin = set()  # So few say nothing of what is usual.
    busy = [group for group in possible if group not in thin]
    first = next(group.first for group in possible if group.last > busy[0].first - _LONG_BEFORE)
    return TimeRange(first * HOUR, (busy[-1].last + 1) * HOUR - 1)


def _groups(by_hour: Counter[int], trusted: list[int]) -> list[_Group]:
    """A silence is long if it far outlasts those in the middle of the log, two pauses aside."""
    hours = np.array(sorted({*by_hour, *trusted}))
    counts = np.array([by_hour[hour] for hour in hours.tolist()])
    gaps, shares = np.diff(hours), counts.cumsum()[:-1] / counts.sum()
    if trusted:
        gaps[(hours[:-1] >= trusted[0]) & (hours[1:] <= trusted[1])] = 0
    usual = np.sort(gaps[(shares > 0.05) & (shares < 0.95)])[:-2].max(initial=0)
    starts = np.flatnonzero(np.append(True, gaps > max(_LONG_SILENCE, 3 * usual)))
    columns = hours[starts], np.maximum.reduceat(hours, starts), np.add.reduceat(counts, starts)
    return [_Group(*row) for row in np.stack(columns, axis=1).tolist()]


def _is_thin(group: _Group, busiest: _Group) -> bool:
    is_slow = group.daily < _THIN_SHARE_OF_RATE * busiest.daily
    return group.events <= (_MOST_THIN_EVENTS if is_slow else _FEW_EVENTS)
