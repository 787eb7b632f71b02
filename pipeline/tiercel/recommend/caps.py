"""`at_most`: a list holds only so many items with one value of a column."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from tiercel.bundle.attributes import Values

_FIRST_DEPTH, _GROWTH = 100, 8
_RESULTS_AT_ONCE = 1 << 20

Ranked = tuple[np.ndarray, np.ndarray]  # item_nums and scores, [rows, depth] each, ending in -1 where there are no more


@dataclass(frozen=True)
class Cap:
    """An item without a value is not limited, and one with several counts for each."""

    values: Values
    limit: int

    def most_items(self, allowed: np.ndarray | None) -> int:
        """No list of the `allowed` item_nums is longer than this."""
        values, is_open = self.values, np.full(self.values.items, allowed is None)
        if allowed is not None:
            is_open[allowed] = True
        counts = np.bincount(values.codes[is_open[values.item_nums]])
        is_open[values.item_nums] = False
        return int(np.minimum(counts, self.limit).sum() + is_open.sum())


def within_caps(
    ranked: Callable[[np.ndarray, int], Ranked], rows: int, k: int, caps: Sequence[Cap], allowed: np.ndarray | None
) -> Ranked:
    """Goes down each row's ranking, and skips an item that would break a cap.

    `ranked` gives the rankings of some rows to some depth. Those that fall short of `k` are asked for again, deeper.
    """
    nums, scores = np.full((rows, k), -1, np.int32), np.full((rows, k), -np.inf, np.float32)
    items, wanted = caps[0].values.items, k
    longest = cache(lambda: min(cap.most_items(allowed) for cap in caps))  # It reads the whole catalogue.
    pending, depth = list(range(rows)), min(max(_FIRST_DEPTH, 2 * k), items)
    while pending:
        asked, pending, step = pending, [], max(_RESULTS_AT_ONCE // depth, 1)
        for start in range(0, len(asked), step):
            part = asked[start : start + step]
            for row, own_nums, own_scores in zip(part, *ranked(np.array(part), depth), strict=True):
                places = places_kept(own_nums[own_nums >= 0].tolist(), caps, wanted)
                nums[row, : len(places)], scores[row, : len(places)] = own_nums[places], own_scores[places]
                if len(places) < wanted:
                    wanted = min(k, longest())
                if len(places) < wanted and own_nums[-1] >= 0 and depth < items:
                    pending.append(row)
        depth = min(depth * _GROWTH, items)
    return nums, scores


def places_kept(item_nums: list[int], caps: Sequence[Cap], wanted: int) -> list[int]:
    """The first `wanted` places of a ranking whose items break no cap."""
    places: list[int] = []
    tallies = [(cap.values.by_item, cap.limit, Counter[int]()) for cap in caps]
    for place, num in enumerate(item_nums):
        if len(places) == wanted:
            break
        if not any(counts[code] >= limit for codes, limit, counts in tallies for code in codes[num]):
            places.append(place)
            for codes, _, counts in tallies:
                counts.update(codes[num])
    return places
