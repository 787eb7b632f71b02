"""How a column is declared as a feature, or why it should not be one."""

from typing import Any

import numpy as np

from tiercel.propose.column_profiles import Profile
from tiercel.propose.roles import has_id_name, has_label_name, holds_times, is_named
from tiercel.values.arrow import matches

_CODE_NAME = (
    r".*(category|genre|type|brand|class|group|segment|cluster|region|country|state|city|store|shop|seller|department|"
    r"aisle|occupation|gender|status|channel|source|campaign|device|platform|browser|colou?r|language|weekday|dayofweek)"
    r"\d?|cat\d?|sex|os|dow|tag|ean|upc|gtin|barcode"
)
_AFTERWARDS_NAME = (
    r".*(review|comment|feedback|summary|remark|reason|helpful|useful|vote|refund|returned|revenue|sentiment|dwell|"
    r"watched|played|spent|progress|complet|finish|(watch|play|view|read|listen)(ing)?(time|ratio|duration|sec|min|ms)).*"
    r"|text|body|title|headline|notes?|duration|funny|cool|pros|cons"
)
_TOTAL_NAME = r"(avg|average|mean|n|num|total)(of)?(rating|review|click|purchase)s?|(rating|review)s?(count|number|avg)"


def declaration(column: Profile) -> tuple[str, dict[str, Any]]:
    """The kind of feature, and its options."""
    if column.shape == "vector":
        return "vector", {}
    if column.shape == "list":
        return "multi_hot", {"separator": column.separator} if column.separator else {}
    if column.shape != "number" or _is_code(column):
        return "categorical", {}
    sizes = np.abs(column.known_numbers)
    options: dict[str, Any] = {}
    if len(sizes) > 0 and sizes.max() > 10 * max(float(np.median(sizes)), 1.0) - 1:  # a long tail
        options["transform"] = "log"
    if len(sizes) < len(column.codes) and 0 not in sizes:  # the default, 0, is no neutral value for a year or an age
        options["fill"] = "median"
    return "numeric", options


def why_useless(column: Profile) -> str | None:
    """Why a model could learn nothing from the column, if that is so."""
    if len(column.words) + (column.filled < len(column.codes)) < 2 or column.shape == "empty":
        return "since it never changes or cannot be read"
    is_small_count = column.shape == "number" and column.known_numbers.max() < 1.9e7
    if (holds_times(column) and not is_small_count) or matches(column.words, r"^\d\d?:\d\d:\d\d").all():
        return "since it is a date or a time"
    if column.stray is not None and not has_id_name(column) and not is_named(column, _CODE_NAME):
        return f"since it holds numbers but also {column.stray[:30]!r}, which `csv.nulls` can make null"
    is_name = column.shape == "word" or _is_code(column)
    if column.is_prose or (is_name and len(column.words) > 0.9 * column.filled > 18):
        return "since nearly every row has its own value"
    if column.shape == "word" and matches(column.words, r"(\pL+\S* ){6}").mean() > 0.5:
        return "since it is free text"
    if column.is_whole and is_named(column, r"unnamed:\d+|(row)?(index|idx)|row(num|number)?|_*indexlevel\d+_*|level0"):
        return "since it only numbers the rows"
    return None


def is_made_from_labels(column: Profile) -> bool:
    """A user's or an item's rating or total, which counts the held-out events too."""
    return has_label_name(column) or is_named(column, _TOTAL_NAME)


def may_come_afterwards(column: Profile) -> bool:
    """A review, or how long someone watched: no request for a score can know it."""
    if is_named(column, _AFTERWARDS_NAME):
        return not has_id_name(column)
    return column.shape in ("word", "list") and matches(column.words, r"\pL+,? \pL+,? \pL").mean() > 0.5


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


def _is_code(column: Profile) -> bool:
    """A number that stands for something, so that its size means nothing."""
    if column.shape != "number" or column.declared_type == "float":
        return False
    return has_id_name(column) or (column.is_whole and is_named(column, _CODE_NAME))
