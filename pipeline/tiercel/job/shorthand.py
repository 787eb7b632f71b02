"""The job file's short forms, expanded before validation."""

import math
import re
from contextlib import suppress
from datetime import date, datetime
from typing import Any

from pydantic import TypeAdapter, ValidationError

MAX_COLUMNS = 10_000
_RANGE = re.compile(r"(?P<stem>.*?)(?P<first>\d{1,9})\.\.(?P=stem)(?P<last>\d{1,9})")


def as_list(value: Any) -> Any:
    """One value stands for a list of one."""
    return value if isinstance(value, list) else [value]


def column_shorthand(value: Any) -> Any:
    """`time: ts` stands for `time: {column: ts}`."""
    return {"column": value} if type(value) in (str, int) else value


def history_shorthand(value: Any) -> Any:
    """`true` is the default history, and `false` none."""
    if isinstance(value, bool):
        return {} if value else {"last": 0}
    return value


def aggregates_shorthand(value: Any) -> Any:
    """`false` is none."""
    return {} if value is False else value


def key_pairs(value: Any) -> Any:
    """A key that is only named has that name in both tables."""
    return value if isinstance(value, dict) else {name: name for name in expand_names(value)}


def number_or_date(value: Any) -> float | str:
    """A condition's bound: a float, or a date or a time as ISO 8601 text."""
    with suppress(TypeError, ValueError, OverflowError):
        if math.isfinite(float(value)):
            return float(value)
    text = value.isoformat() if isinstance(value, date) else str(value).strip()
    with suppress(ValidationError):
        if re.match(r"\d{4}-", text):
            moment = TypeAdapter(datetime).validate_python(text)
            return text if len(text) == len("2020-01-31") else moment.isoformat()
    raise ValueError(f"expected a number, or a date such as 2020-01-31 or 2020-01-31T08:00, got {value!r:.80}")


def expand_range(name: Any) -> list[str]:
    """`C1..C3` is `C1`, `C2` and `C3`; `f01..f12` keeps its zeros."""
    if type(name) not in (str, int):
        raise ValueError(f"expected a column name, got {name!r}; put the name in quotes")
    match = _RANGE.fullmatch(str(name))
    if not match:
        return [str(name)]
    first, last = int(match["first"]), int(match["last"])
    if not 0 <= last - first < MAX_COLUMNS:
        raise ValueError(f"the range {name} must count upward and cover at most {MAX_COLUMNS:,} columns")
    return [f"{match['stem']}{number:0{len(match['first'])}}" for number in range(first, last + 1)]


def expand_names(names: Any) -> list[str]:
    """A list of names with its ranges written out."""
    return list(column_options(as_list(names)))


def column_options(value: Any) -> dict[str, Any]:
    """A name, a list of names or a map from name to options, as that map with its ranges written out."""
    pairs = value.items() if isinstance(value, dict) else ((name, None) for name in as_list(value))
    columns: dict[str, Any] = {}
    for pattern, options in pairs:
        for name in expand_range(pattern):
            if name in columns:
                raise ValueError(f"the column {name} is named twice; remove one")
            columns[name] = {} if options is None else options
        if len(columns) > MAX_COLUMNS:
            raise ValueError(f"more than {MAX_COLUMNS:,} columns are named; use fewer")
    return columns
