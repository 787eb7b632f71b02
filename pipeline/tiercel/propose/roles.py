"""Which columns are the ids, the time and the label: by their names first, and then by their values."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc

from tiercel.propose.column_profiles import Profile
from tiercel.values.columns import plain_name

_ID_ENDING = r"(id|code|key|no|num|number|uuid|hash|idx)"
ID_NAMES = {
    "users": rf"uid|(user|customer|member|visitor|client|account|reviewer|player|buyer|session){_ID_ENDING}?|username",
    "items": (
        r"iid|(parent)?asin|isbn|(item|movie|film|product|sku|stock|article|song|track|artist|book|video|game|anime|"
        rf"business|recipe|listing|content|news|post|ad){_ID_ENDING}?"
    ),
}
_TIME_NAME = r".*(time|date|timestamp|epoch)(utc|ms|us|ns|s)?|ts|day|when|(creat|updat|occurr|rat|view|click)edat"
_LABEL_NAME = (
    r"(is|was|has|did|user|review)?(label|target|y|click(ed)?|liked?|purchased?|bought|conver(ted|sion)|"
    r"rating|stars|score|overall|positive|outcome)"
)
_TITLE_NAME = r".*(title|name)|description"
HISTORY_NAME = r".*history|(recent|previous|last|past)(items|views|clicks|purchases)"
NARROW_TABLE = 6  # columns; in a wider table without names, no column is taken for an id


def is_named(column: Profile, pattern: str) -> bool:
    return any(
        re.fullmatch(pattern, plain_name(name)) for name in (column.name.replace(".", ""), column.name.split(".")[-1])
    )


def has_id_name(column: Profile) -> bool:
    return is_named(column, "id|.*zip|.*postcode") or bool(
        re.search(r"([_\- .](?i:id|code)|[a-z](Id|ID|No|Code))$", column.name)
    )


def has_label_name(column: Profile) -> bool:
    return is_named(column, _LABEL_NAME)


def could_be_id(column: Profile) -> bool:
    return column.shape == "word" or column.is_whole


def find_time(columns: Sequence[Profile], has_header: bool) -> Profile | None:
    def holds_times(column: Profile) -> bool:
        if column.shape != "number" or (has_header and not is_named(column, _TIME_NAME)):
            return column.shape == "date"
        low, high = np.quantile(column.known_numbers, [0.01, 0.99])
        recent = any(low > 6e8 * scale and high < 4e9 * scale for scale in (1, 1e3, 1e6, 1e9))
        return recent or (has_header and (low > 1.9e7 or is_named(column, "time|timestamp|ts")))

    found = [column for column in columns if holds_times(column)]
    return max(found, key=lambda column: (is_named(column, _TIME_NAME), len(column.words)), default=None)


def find_named_id(columns: Sequence[Profile], owner: str) -> Profile | None:
    found = [column for column in columns if could_be_id(column) and is_named(column, ID_NAMES[owner])]
    return max(found, key=lambda column: (not is_named(column, "session.*"), has_id_name(column)), default=None)


def find_join(events: Sequence[Profile], table: Sequence[Profile], owner: str) -> tuple[Profile, Profile] | None:
    """The events' column and the table's column that hold the same ids."""
    keys = [column for column in table if could_be_id(column) and len(column.words) > 0.5 * len(column.codes)]
    named = find_named_id(events, owner)

    def merit(pair: tuple[Profile, Profile]) -> tuple[bool, bool, float, int]:
        column, key = pair
        shared = pc.is_in(column.words, value_set=key.words).true_count
        alike = plain_name(column.name) == plain_name(key.name) and (is_named(key, ID_NAMES[owner]) or has_id_name(key))
        return shared > 0 or alike, alike, round(shared / len(column.words), 1), shared

    pairs = [(column, key) for column in ([named] if named else events) if could_be_id(column) for key in keys]
    best = max(pairs, key=merit, default=None)
    return best if best and merit(best)[0] else None


def find_label(columns: Sequence[Profile], needed: bool, has_header: bool) -> Profile | None:
    varied = [column for column in columns if len(np.unique(column.known_numbers)) > 1]
    if named := [column for column in varied if has_label_name(column)]:
        return min(named, key=lambda column: column.shape != "flag")
    flags = [column for column in varied if column.shape == "flag"]
    scales = [c for c in varied if len(c.words) <= 21 and 0 <= c.known_numbers.min() < c.known_numbers.max() <= 10]
    return next(iter(flags if has_header and needed else [] if has_header else flags + scales), None)


def good_rating(label: Profile) -> float:
    """4 of 5 or 8 of 10, unless that leaves one class nearly empty; then whatever halves the rows best."""
    values, counts = np.unique(label.known_numbers, return_counts=True)
    share_at_least = 1 - (counts.cumsum() - counts) / counts.sum()
    usual = int(np.searchsorted(values, 0.8 * values[-1]))
    if 0 < usual < len(values) and 0.1 < share_at_least[usual] < 0.9:
        return float(values[usual])
    return float(values[1 + np.abs(share_at_least[1:] - 0.5).argmin()])


def find_title(columns: Sequence[Profile]) -> Profile | None:
    words = [column for column in columns if column.shape == "word"]
    named = [column for column in words if is_named(column, _TITLE_NAME)]
    found = named or [column for column in words if column.is_prose]
    return max(found, key=lambda column: (is_named(column, ".*title"), len(column.words)), default=None)


def agreement(keys: np.ndarray, values: np.ndarray) -> float:
    """Of the rows that follow another with their key, the share that have its value too."""
    order = np.argsort(keys, kind="stable")
    keys, values = keys[order], values[order]
    follows = (keys[1:] == keys[:-1]) & (keys[1:] >= 0)
    return float((values[1:] == values[:-1])[follows].mean()) if follows.any() else 0.0


def describes(column: Profile, entity: Profile) -> bool:
    """The column has one value for each id. A column that seldom changes at all must do better than its chance."""
    chance = float(((np.bincount(column.codes + 1) / len(column.codes)) ** 2).sum())
    return 1 - agreement(entity.codes, column.codes) < 0.02 * (1 - chance)


def gives_away(column: Profile, positive: np.ndarray) -> bool:
    """The label can be read off the column: by a threshold, by its few values, or by whether it is null."""
    if column.numbers is not None:
        yes, no = (column.numbers[side & np.isfinite(column.numbers)] for side in (positive, ~positive))
        if len(yes) and len(no):
            (yes_low, yes_high), (no_low, no_high) = np.quantile(yes, [0.01, 0.99]), np.quantile(no, [0.01, 0.99])
            if yes_low > no_high or no_low > yes_high:
                return True
    groups = column.codes + 1 if len(column.words) <= len(positive) / 10 else (column.codes >= 0).astype(int)
    hits, sizes = np.bincount(groups, positive), np.bincount(groups)
    return bool(np.minimum(hits, sizes - hits).sum() < 0.02 * min(positive.sum(), (~positive).sum()))
