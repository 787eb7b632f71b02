"""The job file's short forms, expanded before validation."""

import re
from typing import Any

MAX_COLUMNS = 10_000
_RANGE = re.compile(r"(?P<stem>.*?)(?P<first>\d{1,9})\.\.(?P=stem)(?P<last>\d{1,9})")


def as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def column_shorthand(value: Any) -> Any:
    return {"column": value} if type(value) in (str, int) else value


def history_shorthand(value: Any) -> Any:
    if isinstance(value, bool):
        return {} if value else {"last": 0}
    return value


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
