"""The columns of a shop's log and catalogue: event types, weights, sessions, stock and text."""

import re
from collections.abc import Sequence
from typing import Any

from tiercel.job.schema import plain_type
from tiercel.propose.column_profiles import Profile
from tiercel.propose.roles import could_be_id, describes, has_words, is_named

_TYPE_NAME = r"(event|action|interaction|feedback|behaviou?r|activity)?(type|name|kind)?"
# The first that matches an event type gives its weight. Any other type has 1.
_TYPE_WEIGHTS = {
    r"dislike|unlike|remove|skip|hide|return|refund|cancel|impression": 0,
    r"purchase|buy|bought|order|transaction": 10,
    r"cart|basket|checkout|wish|fav|like|save|share|star|bookmark": 3,
    r"view|click|read|play|watch|^pv$": 1,
}
_MOST_TYPES, _MOST_CONTEXTS = 12, 50
_WEIGHT_NAME = r"(play|listen|view|watch|click)(s|count|time)|hours(played)?|count|strength|confidence"
_SESSION_NAME = r"(user)?(session|order|invoice|basket|cart|transaction|visit|receipt)(id|no|num|number|key)?"
_STOCK_NAME = r"(in)?stock(level|count|quantity)?|inventory|(is)?(available|active|published)|availability"
_TEXT_NAME = r".*(title|description|summary|overview|plot|abstract)|(item|product)?name"


def find_event_types(columns: Sequence[Profile]) -> tuple[Profile, dict[str, Any]] | None:
    """The column that says what happened, with its `weights` and `target`."""
    for column in columns:
        if column.shape == "word" and 1 < len(column.words) <= _MOST_TYPES and is_named(column, _TYPE_NAME):
            known = {name: _weight_of(name) for name in dict.fromkeys(map(plain_type, column.words.to_pylist()))}
            weights = {name: 1 if weight is None else weight for name, weight in known.items()}
            if any(known.values()):
                target = [name for name in weights if weights[name] == max(weights.values())]
                return column, {"weights": dict(sorted(weights.items(), key=lambda pair: pair[1])), "target": target}
    return None


def find_weight(columns: Sequence[Profile]) -> Profile | None:
    """A number that says how much a user engaged with an item."""
    return next((c for c in columns if c.shape == "number" and is_named(c, _WEIGHT_NAME)), None)


def is_session(column: Profile) -> bool:
    """By its name, if some of its values recur."""
    return could_be_id(column) and is_named(column, _SESSION_NAME) and 2 < len(column.words) < column.filled


def availability(column: Profile) -> dict[str, Any] | None:
    """The condition that an item passes if it is on sale, if the column says so."""
    if column.shape not in ("number", "flag") or not is_named(column, _STOCK_NAME):
        return None
    return {"column": column.name, **({"one_of": [True]} if column.shape == "flag" else {"above": 0})}


def is_text(column: Profile) -> bool:
    """Whether it describes an item in words."""
    return column.shape == "word" and has_words(column) and is_named(column, _TEXT_NAME)


def is_context(column: Profile, ids: Sequence[Profile]) -> bool:
    """A few categories, such as a device, that belong to neither the user nor the item."""
    is_category = column.shape == "word" and 1 < len(column.words) <= _MOST_CONTEXTS
    return is_category and not any(describes(column, each) for each in ids)


def _weight_of(event_type: str) -> int | None:
    return next((weight for pattern, weight in _TYPE_WEIGHTS.items() if re.search(pattern, event_type)), None)
