"""A worker's side of the watchdog: it says what it is doing, and that it is getting on."""

import faulthandler
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from tiercel import progress
from tiercel.train.watchdog import sentinel

# Importing a framework and tracing a graph show no progress, and are slow on a busy machine.
PATIENT_SECONDS = 180.0
_BEAT_SECONDS = 0.2


class Heartbeat:
    """Tells the watchdog which phase a worker is in, and that it is making progress."""

    def __init__(self, pipe: int | None = None, stall_seconds: float = 0.0) -> None:
        """Without a pipe, nobody is listening."""
        self._pipe, self._stall_seconds = pipe, stall_seconds
        self.phase, self._limit, self._sent = "", stall_seconds, 0.0
        self._patience = PATIENT_SECONDS

    def allow(self, seconds: float) -> None:
        """Give patient phases this long from now on, the current one included."""
        self._patience = seconds
        self.enter(self.phase, patient=True)

    def enter(self, phase: str, patient: bool = False) -> None:
        """Begin a phase. A patient one cannot show progress, and gets longer."""
        self.phase = phase
        self._limit = max(self._stall_seconds, self._patience) if patient else self._stall_seconds
        self._sent = 0.0
        self.beat()

    def beat(self, detail: str = "") -> None:
        """Say that the phase is making progress."""
        if (now := time.monotonic()) - self._sent >= _BEAT_SECONDS:
            self._sent = now
            self._send({"phase": f"{self.phase}, {detail}" if detail else self.phase, "limit": self._limit})

    def join(self, folder: Path) -> None:
        """From now on, progress by any worker that has joined this folder counts for all."""
        self._send({"folder": str(folder)})

    def _send(self, message: dict[str, Any]) -> None:
        if self._pipe is not None:
            with suppress(BlockingIOError, BrokenPipeError):
                os.write(self._pipe, json.dumps(message).encode() + b"\n")


@contextmanager
def watched(rank: int, size: int, stall_seconds: float) -> Iterator[Heartbeat]:
    """Watch this process from another, which still acts when this one is frozen or holds the interpreter's lock."""
    with tempfile.TemporaryFile() as stack:
        faulthandler.register(signal.SIGUSR1, stack, all_threads=True)
        arguments = map(str, (os.getpid(), rank, size, stall_seconds, stack.fileno()))
        command = [sys.executable, "-I", "-S", sentinel.__file__, *arguments]
        watcher = subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[stack.fileno()])
        assert watcher.stdin is not None
        os.set_blocking(watcher.stdin.fileno(), False)
        try:
            heartbeat = Heartbeat(watcher.stdin.fileno(), stall_seconds)
            heartbeat.enter("starting", patient=True)
            with progress.observed(heartbeat.beat):
                yield heartbeat
        finally:
            watcher.kill()
            watcher.wait()
            watcher.stdin.close()
            faulthandler.unregister(signal.SIGUSR1)
