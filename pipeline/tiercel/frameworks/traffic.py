"""How gradients are added up between workers, in either framework, and the bytes that it takes.

Dense gradients go by all-reduce. For a table, workers first swap the ids that they looked up, during the backward
pass. A row that one worker alone used has nothing to be added to it, and is sent once by all-gather. Rows that several
used go by all-reduce, in one copy. So what a worker receives is bounded by the global batch, however many there are.
"""

from collections.abc import Mapping, Sequence
from typing import Any


def table_groups(shapes: Mapping[int, Sequence[int]]) -> list[dict[int, range]]:
    """Tables of one width are exchanged as one. From each table's shape, each group's tables with their rows in it."""
    groups: dict[tuple[int, ...], dict[int, range]] = {}
    for position, (rows, *width) in sorted(shapes.items()):
        group = groups.setdefault(tuple(width), {})
        first = sum(map(len, group.values()))
        group[position] = range(first, first + rows)
    return list(groups.values())


def all_reduce_bytes(size: Any, workers: int) -> Any:
    """What each worker receives, and sends, when `size` bytes are added up over a ring."""
    return 2 * (workers - 1) / workers * size
