"""Ctrl-C and SIGTERM wait for the end of a step, so that a checkpoint can be taken."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_SIGNALS = (signal.SIGINT, signal.SIGTERM)

# A Ray worker trains outside the main thread, where signals do not arrive; its driver asks through this instead.
stop_requested = threading.Event()


def interrupt_on_signals() -> None:
    """Both raise KeyboardInterrupt, even in a shell's background job, which starts with SIGINT ignored."""
    for number in _SIGNALS:
        signal.signal(number, signal.default_int_handler)


@contextmanager
def deferred_signals() -> Iterator[None]:
    """A second Ctrl-C ends the process at once. Launchers repeat SIGTERM by themselves, so that one never does."""

    def request_stop(number: int, frame: Any) -> None:
        stop_requested.set()
        if number == signal.SIGINT:
            signal.signal(number, signal.SIG_DFL)

    in_main_thread = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, request_stop) for number in _SIGNALS if in_main_thread}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
