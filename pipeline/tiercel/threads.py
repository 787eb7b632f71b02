"""Spreading NumPy's and SciPy's work over the cores."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from threadpoolctl import threadpool_limits

from tiercel.hardware import usable_cores

MOST_THREADS = 16
_NAME = "tiercel-piece"
P = TypeVar("P")
R = TypeVar("R")


def in_threads(work: Callable[[P], R], pieces: Sequence[P]) -> Iterator[R]:
    """Each piece's result, in order. Few are made ahead of the caller, so memory is bounded and an error ends it soon.

    A thread for each piece spreads all of its work, where BLAS alone would spread the products. Work that is itself a
    piece starts no further threads.
    """
    threads = min(usable_cores(), MOST_THREADS, len(pieces)) if len(pieces) > 1 else 1
    if threads == 1 or threading.current_thread().name.startswith(_NAME):
        yield from map(work, pieces)
        return
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(threads, _NAME) as pool:
        begun: deque[Future[R]] = deque()
        for piece in pieces:
            begun.append(pool.submit(work, piece))
            if len(begun) > threads:
                yield begun.popleft().result()
        yield from (each.result() for each in begun)
