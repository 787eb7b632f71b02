"""Which columns are the ids, the time, the label and the title: by their names first, and then by their values."""

import re
from collections.abc import Collection, Sequence

import numpy as np

from tiercel.propose.column_profiles import Profile
from tiercel.values.arrow import matches
from tiercel.values.columns import plain_name

_ID_ENDING = r"(id|code|key|no|num|number|uuid|hash|idx)"
_ITEM = r"item|movie|film|product|sku|article|song|track|book|video|game|anime|business|recipe|listing|asin|isbn"
ID_NAMES = {
    "users": (
        rf"u|uid|username|(user|customer|member|visitor|client|account|reviewer|player|buyer|session){_ID_ENDING}?"
        r"|(userpseudo|fullvisitor|anonymous|distinct|cookie|cust|shopper|profile|learner|student)id|domainuserid"
    ),
    "items": (
        rf"i|iid|parentasin|({_ITEM}|artist){_ID_ENDING}?|stockcode|.+sku"
        r"|(stock|content|news|post|ad|goods|course|hotel|venue|poi|app)(id|key|uuid)"
    ),
}
_LIST_OF_ITEMS = rf".*({_ITEM})(id)?(s|list|seq|sequence|history)|basket|cart|sequence|history|clicks|purchases|views"
_TIME_NAME = r".*(time|date|timestamp|epoch)(utc|ms|us|ns|s|micros|millis)?|(event|unix)?ts|t|day|when|.*edat"
_OTHER_TIME = r".*(birth|dob|signup|regist|joined|joindate|since|release|publish|launch|expir|firsttouch).*"
_LATER_TIME = r".*(updated|modified|paid|received|ship|deliver|return|ingest|load|previous|last|end).*"
_LABEL_NAME = (
    r"(is|was|has|did|user|review|star)?(label|target|y|click(ed)?|liked?|purchased?|bought|conver(ted|sion)|"
    r"rating|stars|score|overall|positive|outcome|recommended)|(my|book|movie|film|item|product)rating"
)
_TITLE_NAME = r".*(title|name)|description"
NARROW_TABLE = 6  # columns; in a wider table without names, no column is taken for an id


def is_named(column: Profile, pattern: str) -> bool:
    """Whether the pattern matches the column's whole name or its last field, whatever their case, `_` and spaces."""
    name = column.bare_name
    return any(re.fullmatch(pattern, plain_name(part)) for part in (name.replace(".", ""), name.split(".")[-1]))


def has_id_name(column: Profile) -> bool:
    """Such as `shop_id`, `shopId` and `zip`, but not `paid`."""
    if re.search(r"([_\- .](?i:id|code|key|no)|[a-z](Id|ID|No|Code|Key))$", column.bare_name):
        return True
    return is_named(column, r"id|.*zip(code)?|.*post(al)?code|(?!.*(paid|valid|bid|grid|acid|fluid|hybrid)$).{3,}id")


def has_label_name(column: Profile) -> bool:
    """Such as `click` and `rating`."""
    return is_named(column, _LABEL_NAME)


def could_be_id(column: Profile) -> bool:
    """Under an id's name, even `1000.16` is one."""
    if column.shape in ("number", "date") and has_id_name(column):
        return True
    return column.shape == "word" or column.is_whole


def is_recent_count(column: Profile) -> bool:
    """Whether its numbers could count seconds, or a finer unit, from 1970 to a recent date."""
    if column.shape != "number":
        return False
    low, high = np.quantile(column.known_numbers, [0.01, 0.99])
    return any(low > 6e8 * scale and high < 4e9 * scale for scale in (1, 1e3, 1e6, 1e9))


def holds_times(column: Profile, has_header: bool = True) -> bool:
    """Dates, or numbers that are times by their name and their size."""
    if column.shape != "number":
        return column.shape == "date" and not has_id_name(column)
    if not has_header or not is_named(column, _TIME_NAME):
        return not has_header and is_recent_count(column)
    is_large = np.quantile(column.known_numbers, 0.01) > 1.9e7  # 20240131, or a count
    return bool(is_large) or is_named(column, "time|timestamp|ts|(event)?date")


def find_times(columns: Sequence[Profile], has_header: bool) -> list[Profile]:
    """The columns that could say when the event was, the likeliest first."""

    def merit(column: Profile) -> tuple[bool, bool, bool, int, int]:
        is_filled = column.filled > 0.9 * len(column.codes)
        is_dated = column.shape == "date" or column.known_numbers.max() > 1.9e7
        by_name = is_named(column, _TIME_NAME) + is_named(column, "(event)?timestamp")
        return is_filled, not is_named(column, _LATER_TIME), is_dated, by_name, len(column.words)

    columns = [column for column in columns if not is_named(column, _OTHER_TIME)]
    found = [column for column in columns if holds_times(column, has_header)]
    if not found:  # a name that says nothing, or is not English
        unnamed = [c for c in columns if not has_id_name(c) and not is_named(c, "|".join(ID_NAMES.values()))]
        found = [column for column in unnamed if is_recent_count(column) and len(column.words) > column.filled / 2]
    return sorted(found, key=merit, reverse=True)


def find_named_ids(columns: Sequence[Profile], owner: str) -> list[Profile]:
    """The columns whose names say that they identify the `owner`, the likeliest first."""

    def merit(column: Profile) -> tuple[bool, bool, bool, bool, bool]:
        is_varied = len(column.words) > 3  # `client` may be web or app
        is_filled = column.filled > 0.5 * len(column.codes)  # `user_id` may be set only after a login
        is_lasting = not is_named(column, "(session|artist).*")
        return is_varied, is_filled, is_lasting, is_named(column, f"{owner[:-1]}id"), has_id_name(column)

    found = [column for column in columns if could_be_id(column) and is_named(column, ID_NAMES[owner])]
    return sorted(found, key=merit, reverse=True)


def find_recurring(columns: Sequence[Profile]) -> list[Profile]:
    """The columns that could be users or items by their values alone."""
    possible = [column for column in columns if could_be_id(column) and not has_label_name(column)]
    return [column for column in possible if 2 < len(column.words) < column.filled and not holds_times(column)]


def find_list_of_items(columns: Sequence[Profile], stored_lists: Collection[str]) -> tuple[str, str] | None:
    """Where each row holds several events: the list to unfold, and the items' column in it."""

    def list_around(column: Profile) -> str | None:
        return min((name for name in stored_lists if column.name.startswith(f"{name}.")), key=len, default=None)

    if any(list_around(column) is None for column in find_named_ids(columns, "items")):
        return None
    fields = [(outer, column) for column in columns if (outer := list_around(column))]
    field_names = rf"{ID_NAMES['items']}|({_ITEM})sid|aid"
    if named := [(outer, column) for outer, column in fields if is_named(column, field_names)]:
        outer, column = max(named, key=lambda pair: has_id_name(pair[1]))
        return outer, column.name
    lists = [column for column in columns if column.shape == "list" and list_around(column) is None]
    found = [column for column in lists if is_named(column, f"{_LIST_OF_ITEMS}|{ID_NAMES['items']}")]
    has_two_ids = len({column.name for column in (*find_recurring(columns), *find_named_ids(columns, "users"))}) > 1
    if any(map(has_label_name, columns)) and not any(is_named(column, ID_NAMES["items"]) for column in found):
        return None  # the list is a feature of labelled rows
    if not found and not has_two_ids and len(columns) <= NARROW_TABLE:
        found = lists
    return (found[0].name, found[0].name) if found else None


def find_label(columns: Sequence[Profile], needed: bool, has_header: bool) -> Profile | None:
    """A column with a label's name; or else a flag, if a job `needed` one; or, without names, a small scale."""
    varied = [column for column in columns if len(np.unique(column.known_numbers)) > 1]
    if any(is_named(column, "x") for column in columns):
        varied = [column for column in varied if column.shape == "flag" or not is_named(column, "y")]  # a position
    if named := [column for column in varied if has_label_name(column)]:
        return min(named, key=lambda column: column.shape != "flag")
    flags = [column for column in varied if column.shape == "flag"]
    if has_header:
        return flags[0] if flags and needed else None
    scales = [c for c in varied if len(c.words) <= 21 and 0 <= c.known_numbers.min() < c.known_numbers.max() <= 10]
    return next(iter(flags + scales), None)


def good_rating(label: Profile) -> float:
    """4 of 5 or 8 of 10, unless that leaves one class nearly empty; then whatever halves the rows best."""
    values, counts = np.unique(label.known_numbers, return_counts=True)
    share_at_least = 1 - (counts.cumsum() - counts) / counts.sum()
    usual = int(np.searchsorted(values, 0.8 * values[-1]))
    if 0 < usual < len(values) and 0.1 < share_at_least[usual] < 0.9:
        return float(values[usual])
    return float(values[1 + np.abs(share_at_least[1:] - 0.5).argmin()])


def find_title(columns: Sequence[Profile], by_name_only: bool = False) -> Profile | None:
    """The column that names each item for people. `brand_name` has too few values for that."""
    words = [column for column in columns if column.shape == "word"]
    most = max((len(column.words) for column in columns), default=0)
    named = [
        own for own in words if is_named(own, _TITLE_NAME) and (len(own.words) > most / 2 or is_named(own, "title"))
    ]
    own = [column for column in named if not is_named(column, "(brand|category|shop|store|seller|author|artist).+")]
    found = own or [column for column in words if column.is_prose and not by_name_only]
    return max(found, key=lambda column: (is_named(column, ".*title"), len(column.words)), default=None)


def has_words(column: Profile) -> bool:
    """Whether most of its distinct values have several."""
    return bool(matches(column.words, r"\S \S").mean() > 0.5)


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
