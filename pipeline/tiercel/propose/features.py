"""How a column is declared as a feature, or why it should not be one."""

from typing import Any

import numpy as np

from tiercel.propose import quick_models
from tiercel.propose.column_profiles import Profile
from tiercel.propose.quick_models import Outcomes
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


def declaration(column: Profile, outcomes: Outcomes | None) -> tuple[str, dict[str, Any]]:
    """The kind of feature, and its options. Where the `outcomes` settle a doubt, they overrule the column's name."""
    if column.shape == "vector":
        return "vector", {}
    separator = column.separator if column.shape == "list" else "," if column.shape == "word" else None
    is_list = quick_models.is_list(column, separator, outcomes) if outcomes and separator in (",", ";") else None
    if is_list or (is_list is None and column.shape == "list"):
        return "multi_hot", {"separator": separator} if separator else {}
    is_code = quick_models.is_code(column, outcomes) if outcomes and not column.declared_type else None
    if column.shape != "number" or is_code or has_id_name(column) or (is_code is None and _is_code(column)):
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


def is_rare_flag(column: Profile) -> bool:
    """So seldom set that a sample cannot show whether it follows the label."""
    return column.shape == "flag" and column.known_numbers.sum() < 0.05 * len(column.codes)


def _is_code(column: Profile) -> bool:
    """A number that stands for something, so that its size means nothing."""
    if column.shape != "number" or column.declared_type == "float":
        return False
    is_small = column.known_numbers.min() == 0 and column.known_numbers.max() < 8  # As categories, these lose nothing.
    return has_id_name(column) or (column.is_whole and (is_small or is_named(column, _CODE_NAME)))
