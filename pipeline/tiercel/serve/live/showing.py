"""What has been shown, and what follows from that: items that a user ignores sink, and unknown ones get a chance."""

import random
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import numpy as np

from tiercel.recommend.caps import Cap, places_kept

MOST_PAIRS = 500_000  # of a user and an item. The older half is forgotten at once.
MOST_ITEMS = 2_000_000
FREE_SHOWINGS = 3
MOST_SUNK = 80
# Each further showing costs this share of the gap between the scores of a list's first and tenth item.
_SINKING = 0.25
_POOL = 50
EXPLORING = "exploring"  # as `because`

Item = dict[str, Any]  # of an answer


class Shown:
    """One thread adds, while any may read."""

    def __init__(self) -> None:
        self.by_item: Counter[str] = Counter()
        self._newer: dict[str, dict[str, int]] = {}
        self._older: dict[str, dict[str, int]] = {}
        self._pairs = 0

    def add(self, impressions: Iterable[tuple[str | None, str]]) -> None:
        """Each is a user and an item."""
        names: dict[str, str] = {}  # One string for each item, and not one for each pair.
        for user_id, item_id in impressions:
            self.by_item[item_id] += 1
            if user_id is None:
                continue
            if (counts := self._newer.get(user_id)) is None:
                counts = self._newer[user_id] = self._older.pop(user_id, {})
                self._pairs += len(counts)
            self._pairs += item_id not in counts
            counts[names.setdefault(item_id, item_id)] = counts.get(item_id, 0) + 1
            if self._pairs > MOST_PAIRS // 2:
                self._newer, self._older, self._pairs = {}, self._newer, 0
        if len(self.by_item) > MOST_ITEMS:
            self.by_item = Counter()

    def forget(self, is_deleted: Callable[[str], bool]) -> None:
        """Drop the users for whom the function is true."""
        for users in (self._newer, self._older):
            for user_id in list(filter(is_deleted, list(users))):
                users.pop(user_id, None)

    def too_often(self, user_id: str | None) -> dict[str, int]:
        """By how many times each item has been shown to the user more than is free, for those shown most."""
        counts = (self._newer.get(user_id) or self._older.get(user_id) or {}).copy() if user_id else {}
        excess = {item_id: count - FREE_SHOWINGS for item_id, count in counts.items() if count > FREE_SHOWINGS}
        return excess if len(excess) <= MOST_SUNK else dict(Counter(excess).most_common(MOST_SUNK))


def sunk(items: Sequence[Item], excess: dict[str, int], k: int) -> list[Item]:
    """The first k of a longer list, once the items that were shown too often have lost some of their score."""
    if not (excess and items):
        return list(items[:k])
    cost = _SINKING * max(items[0]["score"] - items[:10][-1]["score"], 1e-6)
    lowered = [item | {"score": item["score"] - cost * excess.get(item["item_id"], 0)} for item in items]
    return sorted(lowered, key=lambda item: -item["score"])[:k]


def pool_for(seldom: np.ndarray, listed: Sequence[int], barred: Collection[int], caps: Sequence[Cap]) -> list[int]:
    """The first of the `seldom` shown item_nums that may join the list. All of them together break no cap."""
    taken, size = {*listed, *barred}, max(_POOL, len(listed))
    pool = [num for num in seldom[: len(taken) + size * (20 if caps else 1)].tolist() if num not in taken]
    if caps:
        both = [*listed, *pool]
        pool = [both[place] for place in places_kept(both, caps, len(listed) + size)[len(listed) :]]
    return pool[:size]


def explored(places: int, pool: Sequence[int], share: float) -> list[tuple[int | None, float]]:
    """For each place: the item_num that takes it, if any does, and the chance of what is then shown there.

    Every place is given away with the chance `share`, to one of the pool at random, and no other item moves. A pool
    that is smaller than the list serves only its last places.
    """
    drawn = random.sample(pool, min(places, len(pool)))
    outcomes = [(num, share / len(pool)) if random.random() < share else (None, 1 - share) for num in drawn]
    return [*[(None, 1.0)] * (places - len(drawn)), *outcomes]
