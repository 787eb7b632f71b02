"""The process that watches one worker. It runs as a script on the standard library alone, to stay small.

Sentinels share their workers' states through files. When no worker has moved for the time allowed, each saves its
worker's stack, one reports for all, and each kills its worker.
"""

import json
import os
import select
import signal
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

TICK_SECONDS = 0.25
GATHER_SECONDS = 3.0
REPORT = "stall.txt"
_STACK_LINES = 25


class Sentinel:
    """Watches the process `pid`. Its fault handler writes stacks to the descriptor `stack`."""

    def __init__(self, pid: int, rank: int, size: int, stall_seconds: float, stack: int) -> None:
        self._pid, self._rank, self._size, self._stack = pid, rank, size, stack
        self._state: dict[str, Any] = {"host": socket.gethostname(), "pid": pid, "beats": 0, "limit": stall_seconds}
        self._shared: dict[str, Any] = {}
        self._known: dict[int, dict[str, Any]] = {}
        self._folder: Path | None = None
        self._unread = b""

    def watch(self) -> None:
        """Counts its own ticks, not the clock, so that a suspended job or machine is not taken for a stall."""
        idle, beats = 0.0, 0
        while self._listen():
            states = self._states()
            total = sum(state["beats"] for state in states.values())
            idle, beats = (idle + TICK_SECONDS if total == beats else 0.0), total
            if idle > max(state["limit"] for state in states.values()) or any("stack" in s for s in states.values()):
                self._end_job()
                return
            time.sleep(TICK_SECONDS)

    def _listen(self) -> bool:
        """False once the worker is gone."""
        while select.select([0], [], [], 0)[0]:
            if not (received := os.read(0, 1 << 16)):
                return False
            *lines, self._unread = (self._unread + received).split(b"\n")
            for message in map(json.loads, lines):
                if "folder" in message:
                    self._folder = Path(message.pop("folder"))
                self._state.update(message, beats=self._state["beats"] + 1)
        return os.getppid() == self._pid

    def _states(self) -> dict[int, dict[str, Any]]:
        if self._folder:
            with suppress(OSError):  # A full disk must not stop the watch.
                self._share(self._folder)
            for rank in range(self._size):
                with suppress(OSError, ValueError):
                    self._known[rank] = json.loads((self._folder / f"rank-{rank}.json").read_text())
        return {**self._known, self._rank: self._state}

    def _share(self, folder: Path) -> None:
        if self._state != self._shared:
            staging = folder / f".rank-{self._rank}"
            staging.write_text(json.dumps(self._state))
            staging.replace(folder / f"rank-{self._rank}.json")
            self._shared = dict(self._state)

    def _end_job(self) -> None:
        with suppress(OSError):
            self._state["frozen"] = Path(f"/proc/{self._pid}/stat").read_text().rpartition(") ")[2][0] in "Tt"
        self._state["stack"] = self._take_stack()
        _wait_until(lambda: sum("stack" in state for state in self._states().values()) == self._size)
        states = self._states()
        if self._rank == min(rank for rank, state in states.items() if "stack" in state):
            report = self._describe(states)
            print(report, file=sys.stderr, flush=True)
            if self._folder:
                with suppress(OSError):
                    (self._folder / f".{REPORT}").write_text(report + "\n")
                    (self._folder / f".{REPORT}").replace(self._folder / REPORT)
        elif self._folder:
            written = self._folder / REPORT
            _wait_until(written.exists)
        with suppress(ProcessLookupError):
            os.kill(self._pid, signal.SIGKILL)

    def _take_stack(self) -> str:
        """The worker's fault handler writes it. A stopped worker has to run for that moment."""
        with suppress(ProcessLookupError):
            os.kill(self._pid, signal.SIGUSR1)
            os.kill(self._pid, signal.SIGCONT)
        _wait_until(lambda: os.fstat(self._stack).st_size > 0)
        time.sleep(0.1)
        return os.pread(self._stack, 1 << 20, 0).decode(errors="replace")

    def _describe(self, states: dict[int, dict[str, Any]]) -> str:
        limit = max(state["limit"] for state in states.values())
        lines = [f"error: no progress for {limit:g} s, so the job is ended. Run it again to resume."]
        for rank in range(self._size):
            if state := states.get(rank):
                sign = " [stopped by a signal]" if state.get("frozen") else "" if "stack" in state else " [no answer]"
                lines.append(f"  rank {rank} (process {state['pid']} on {state['host']}): {state.get('phase')}{sign}")
            else:
                lines.append(f"  rank {rank}: has not joined the job")
        lines.append("If a step can really take that long, raise training.stall_seconds.")
        for rank, state in sorted(states.items()):
            # Threads come newest first, so the main thread is last.
            main_thread = state.get("stack", "").strip().split("\n\n")[-1].splitlines()[1 : _STACK_LINES + 1]
            lines += [f"Stack of rank {rank}, most recent call first:", *main_thread] if main_thread else []
        return "\n".join(lines)


def _wait_until(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + GATHER_SECONDS
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)


if __name__ == "__main__":
    # Ctrl-C and SIGTERM reach the whole group; the worker needs watching while it saves its checkpoint.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    _pid, _rank, _size, _seconds, _stack = sys.argv[1:]
    Sentinel(int(_pid), int(_rank), int(_size), float(_seconds), int(_stack)).watch()
