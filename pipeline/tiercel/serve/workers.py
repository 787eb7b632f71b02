"""`--workers`: several processes that accept from one socket, and map the same copies of a bundle's files."""

import multiprocessing
import signal
import socket
import tempfile
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path

from tiercel.child_process import end_with_parent
from tiercel.errors import TiercelError, explain
from tiercel.progress import say

# Given the socket, a folder for the copies, and a function to call with the bundle's digest once it is ready.
Serve = Callable[[socket.socket, Path | None, Callable[[str], None]], None]
_SECONDS_TO_STOP = 25


def run_workers(serve: Serve, count: int, listener: socket.socket, announce: Callable[[str], None]) -> None:
    """Until a signal comes. A worker that dies is replaced, and one that cannot start ends the server."""
    workers: list[BaseProcess] = []
    signal.signal(signal.SIGTERM, _stop)
    with tempfile.TemporaryDirectory(prefix="tiercel-serve-") as copies:

        def start() -> Connection:
            reading, writing = multiprocessing.Pipe(duplex=False)
            workers.append(
                multiprocessing.get_context("spawn").Process(
                    target=_work, args=(serve, listener, Path(copies), writing)
                )
            )
            workers[-1].start()
            writing.close()
            return reading

        try:
            pipes = [start() for _ in range(count)]
            announce(list(map(_ready, pipes)).pop())
            while wait([worker.sentinel for worker in workers]):
                for worker in [worker for worker in workers if not worker.is_alive()]:
                    workers.remove(worker)
                    say(f"warning: A worker ended with status {worker.exitcode}. Starting another.")
                    _replace(start, len(workers))
        except KeyboardInterrupt:
            pass
        finally:
            for worker in workers:
                worker.terminate()
            for worker in workers:
                worker.join(_SECONDS_TO_STOP)
                worker.kill()


def _stop(*_: object) -> None:
    """Only the first SIGTERM counts. Another would end the wait for the workers, and them with it."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise KeyboardInterrupt


def _replace(start: Callable[[], Connection], others: int) -> None:
    """The others go on serving even if the new one cannot, as when the bundle's folder is damaged."""
    try:
        _ready(start())
    except TiercelError as error:
        if not others:
            raise
        say(f"warning: {error}")
        wait([], 5)


def _ready(pipe: Connection) -> str:
    try:
        outcome = pipe.recv()
    except EOFError:
        raise TiercelError("A worker ended before it was ready. If nothing killed it, memory ran out.") from None
    if isinstance(outcome, TiercelError):
        raise outcome
    return outcome


def _work(serve: Serve, listener: socket.socket, copies: Path, pipe: Connection) -> None:
    end_with_parent()()
    try:
        serve(listener, copies, pipe.send)
    except KeyboardInterrupt:
        pass
    except Exception as error:
        if (explained := explain(error)) is None:
            raise
        pipe.send(explained)
