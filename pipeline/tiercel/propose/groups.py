"""Columns whose values gather rows, found by how they do so: users, orders, and exports that name a thing once."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tiercel.propose.column_profiles import Profile, profile_column
from tiercel.propose.roles import agreement, could_be_id, describes, has_id_name, holds_times
from tiercel.values.arrow import matches

_FEWEST_GROUPS = 20


def find_emails(columns: Sequence[Profile]) -> Profile | None:
    """A column of e-mail addresses, some of which recur."""
    words = (
        column for column in columns if column.shape == "word" and _FEWEST_GROUPS <= len(column.words) < column.filled
    )
    return next((own for own in words if matches(own.words, r"^[^@\s]+@[^@\s]+\.\w+$").mean() > 0.95), None)


def find_order(columns: Sequence[Profile], time: Profile | None) -> Profile | None:
    """A column each of whose values has several rows, all at one time, and which says more than the time does."""
    if time is None or len(time.words) < _FEWEST_GROUPS:
        return None
    found = (own for own in _grouping(columns) if own.filled >= 1.2 * len(own.words) >= 1.2 * len(time.words))
    return next((column for column in found if agreement(column.codes, time.codes) > 0.99), None)


def find_user(columns: Sequence[Profile], item: Profile, time: Profile | None) -> Profile | None:
    """The finest column whose values come back at other times and with other items, and which parts no order."""
    order = find_order(columns, time)
    found = [own for own in _grouping(columns) if own.filled >= 2 * len(own.words) and not describes(own, item)]
    found = [own for own in found if time is None or agreement(own.codes, time.codes) < 0.95]
    found = [own for own in found if order is None or describes(own, order)]
    return max(found, key=lambda column: len(column.words), default=None)


def filled_down(columns: Sequence[Profile]) -> tuple[Profile, dict[str, Profile]] | None:
    """Where some columns have a value on a group's first row only: the groups' column, and those filled in."""
    for group in (column for column in _grouping(columns) if column.filled == len(column.codes)):
        opens = np.diff(group.codes, prepend=-1) != 0
        if opens.sum() > len(group.words) or opens.mean() > 0.9:
            continue
        firsts = np.flatnonzero(opens)[opens.cumsum() - 1]
        sparse = [c for c in columns if not (c.codes[~opens] >= 0).any() and (c.codes[opens] >= 0).mean() > 0.5]
        if len(sparse) >= 2:
            return group, {own.name: profile_column(own.name, own.values.take(pa.array(firsts))) for own in sparse}
    return None


def _grouping(columns: Sequence[Profile]) -> list[Profile]:
    ids = [
        own
        for own in columns
        if could_be_id(own) and (own.shape == "word" or has_id_name(own)) and not holds_times(own)
    ]
    return [own for own in ids if len(own.words) >= _FEWEST_GROUPS and own.filled >= 0.95 * len(own.codes)]
