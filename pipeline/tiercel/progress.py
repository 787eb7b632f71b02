"""What a run tells the person watching, on standard error: bars on a terminal, plain lines elsewhere."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

PLAIN_LINE_SECONDS = 10.0

_diversions: list[Callable[[str], object] | None] = []
_observers: list[Callable[[], None]] = []


@contextmanager
def observed(observer: Callable[[], None]) -> Iterator[None]:
    """Call `observer` whenever a step gets on, so that whatever shows progress is also known not to have stalled."""
    _observers.append(observer)
    try:
        yield
    finally:
        _observers.remove(observer)


def divert(listener: Callable[[str], object] | None) -> None:
    """Send this process's lines elsewhere, or nowhere: of many workers, only one is heard."""
    _diversions.append(listener)


def say(text: str) -> None:
    if not _diversions:
        print(text, file=sys.stderr, flush=True)
    elif listener := _diversions[-1]:
        listener(text)


@contextmanager
def step(title: str, total: int, unit: str = "rows", done: int = 0) -> Iterator[Callable[[int], None]]:
    """Show a step of `total` units. Yields a thread-safe function that adds finished units."""
    with _display(title, total, unit, done) as show:

        def advance(units: int) -> None:
            show(units)
            for observer in _observers:
                observer()

        yield advance


@contextmanager
def _display(title: str, total: int, unit: str, done: int) -> Iterator[Callable[[int], None]]:
    if sys.stderr.isatty() and not _diversions:
        from rich.console import Console
        from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

        columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TextColumn(unit)
        with Progress(*columns, TimeRemainingColumn(), console=Console(stderr=True), transient=True) as bars:
            task = bars.add_task(title, total=total, completed=done)
            yield lambda units: bars.advance(task, units)
    else:
        yield _PlainLines(title, total, unit, done).advance


class _PlainLines:
    def __init__(self, title: str, total: int, unit: str, done: int) -> None:
        self._title, self._total, self._unit = title, total, unit
        self._first = self._done = done
        self._started = self._printed = time.monotonic()
        self._lock = threading.Lock()

    def advance(self, units: int) -> None:
        with self._lock:
            self._done += units
            now = time.monotonic()
            if now - self._printed >= PLAIN_LINE_SECONDS and self._first < self._done < self._total:
                self._printed = now
                left = (now - self._started) * (self._total - self._done) / (self._done - self._first)
                say(f"{self._title}: {self._done:,} of {self._total:,} {self._unit}, {left:.0f} s left")
