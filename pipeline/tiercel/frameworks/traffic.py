"""How gradients are added up between workers, in either framework, and the bytes that it takes.

Dense gradients go by all-reduce. For a table, workers first swap the ids that they looked up, during the backward
pass. A row that one worker alone used has nothing to be added to it, and is sent once by all-gather. Rows that several
used go by all-reduce, in one copy. So what a worker receives is bounded by the global batch, however many there are.
"""

from typing import Any


def all_reduce_bytes(size: Any, workers: int) -> Any:
    """What each worker receives, and sends, when `size` bytes are added up over a ring."""
    return 2 * (workers - 1) / workers * size
