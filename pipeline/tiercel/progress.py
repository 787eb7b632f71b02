"""What a run tells the person watching, on standard error: bars on a terminal, plain lines elsewhere."""

import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

PLAIN_LINE_SECONDS = 10.0
T = TypeVar("T")

_diversions: list[Callable[[str], object] | None] = []
_observers: list[Callable[[str], None]] = []
_display_taken = threading.Lock()
_shown = 0.0  # when something last was
_plain_step: "_PlainLines | None" = None  # the one under way


@contextmanager
def observed(observer: Callable[[str], None]) -> Iterator[None]:
    """Tell `observer` how far a step has got, so that whatever shows progress is also known not to have stalled."""
    _observers.append(observer)
    try:
        yield
    finally:
        _observers.remove(observer)


def divert(listener: Callable[[str], object] | None) -> None:
    """Send this process's lines elsewhere, or nowhere: of many workers, only one is heard."""
    _diversions.append(listener)


def say(text: str) -> None:
    """One line for the person watching."""
    _note_shown()
    if not _diversions:
        print(text, file=sys.stderr, flush=True)
    elif listener := _diversions[-1]:
        listener(text)


@contextmanager
def step(title: str, total: int, unit: str = "rows", done: int = 0) -> Iterator[Callable[[int], None]]:
    """Show a step of `total` units. Yields a thread-safe function that adds finished units.

    A step within another is not shown.
    """
    lock = threading.Lock()
    with ExitStack() as stack:
        show = None
        if _display_taken.acquire(blocking=False):
            stack.callback(_display_taken.release)
            show = stack.enter_context(_display(title, total, unit, done))

        def advance(units: int) -> None:
            nonlocal done
            with lock:
                done += units
                if show:
                    show(done)
                for observer in _observers:
                    observer(f"{done:,} of {total:,} {unit}")

        yield advance


def counted(
    title: str, pieces: Iterable[T], total: int, unit: str = "rows", size: Callable[[Any], int] = len
) -> Iterator[T]:
    """The pieces, as a step of `total` units. Each counts for its `size` once the caller has dealt with it."""
    with step(title, total, unit) as advance:
        for piece in pieces:
            yield piece
            advance(size(piece))


def one_by_one(title: str, pieces: Iterable[T], total: int) -> Iterator[T]:
    """As `counted`, where each piece is one part."""
    return counted(title, pieces, total, "parts", lambda _: 1)


@contextmanager
def waiting(title: Callable[[], str]) -> Iterator[None]:
    """Whenever nothing has been shown for a while, say how far the step has got, or else that work is still going."""
    started, done = time.monotonic(), threading.Event()

    def tell() -> None:
        while not done.wait(PLAIN_LINE_SECONDS / 10):
            if (now := time.monotonic()) - max(started, _shown) >= PLAIN_LINE_SECONDS:
                line = lines.next_line() if (lines := _plain_step) else None
                say(line or f"{title()}: still going, after {now - started:.0f} s in all")

    threading.Thread(target=tell, daemon=True).start()
    try:
        yield
    finally:
        done.set()


def _note_shown() -> None:
    global _shown
    _shown = time.monotonic()


@contextmanager
def _display(title: str, total: int, unit: str, first: int) -> Iterator[Callable[[int], None]]:
    """Yields a function that shows how many units are done."""
    global _plain_step
    if sys.stderr.isatty() and not _diversions:
        from rich.console import Console
        from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

        columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TextColumn(unit)
        with Progress(*columns, TimeRemainingColumn(), console=Console(stderr=True), transient=True) as bars:
            task = bars.add_task(title, total=total, completed=first)

            def show(done: int) -> None:
                bars.update(task, completed=done)
                _note_shown()

            yield show
    else:
        _plain_step = _PlainLines(title, total, unit, first)
        try:
            yield _plain_step.show
        finally:
            _plain_step = None


class _PlainLines:
    def __init__(self, title: str, total: int, unit: str, first: int) -> None:
        self._title, self._total, self._unit, self._first, self._done = title, total, unit, first, first
        self._started = self._printed = time.monotonic()

    def show(self, done: int) -> None:
        self._done = done
        if time.monotonic() - self._printed >= PLAIN_LINE_SECONDS and (line := self.next_line()):
            say(line)

    def next_line(self) -> str | None:
        """For the caller to say. There is none before the first unit, or after the last."""
        if not self._first < (done := self._done) < self._total:
            return None
        self._printed = time.monotonic()
        left = (self._printed - self._started) * (self._total - done) / (done - self._first)
        return f"{self._title}: {done:,} of {self._total:,} {self._unit}, {left:.0f} s left"
