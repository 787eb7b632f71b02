"""Runs `tiercel` commands in forked children, with a fault at a chosen point, and damages files."""

import errno
import os
import random
import resource
import select
import signal
import sys
import threading
import time
import traceback
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

AREAS = {"processed": "preprocess", "checkpoints": "train", "bundle": "train", "other": "train"}
SIGNALS = {"kill": signal.SIGKILL, "terminate": signal.SIGTERM, "interrupt": signal.SIGINT}
STOPS = ("pause", "freeze")  # A pause ends after a moment, and a freeze never does.
WRITE_ERRORS = {"no space": errno.ENOSPC, "disk error": errno.EIO, "read-only": errno.EROFS}
KINDS = (*SIGNALS, *STOPS, *WRITE_ERRORS, "short write")
DAMAGES = ("truncate", "flip", "delete", "empty")

HANG_SECONDS = 300
_CHANGES = ("os.rename", "os.remove", "os.mkdir", "shutil.rmtree")
_NOTE = "soak: "


@dataclass(frozen=True)
class Fault:
    """Strikes at the `number`th change to the files of an area of the run folder."""

    kind: str
    area: str
    number: int
    delay: float  # of a signal, so that it can land in the arithmetic after that change
    size: int  # that no file can grow past, after a short write


@dataclass(frozen=True)
class Outcome:
    status: int  # below 0 for a signal
    output: str
    struck: bool
    changes: Counter[str]  # by area
    hung: bool  # or left a process behind


def run(arguments: list[str], folder: Path, fault: Fault | None = None) -> Outcome:
    """The child inherits this process's imports, which take longer than a small job does."""
    reading, writing = os.pipe()
    sys.stdout.flush()
    if (child := os.fork()) == 0:
        os.setsid()
        os.dup2(writing, 1)
        os.dup2(writing, 2)
        _run_here(arguments, folder, fault)
    os.close(writing)
    received, deadline, hung = b"", time.monotonic() + HANG_SECONDS, False
    # The pipe closes when the child and all that it started have ended.
    while not (hung := time.monotonic() > deadline):
        if select.select([reading], [], [], 1.0)[0]:
            if not (more := os.read(reading, 1 << 16)):
                break
            received += more
        elif fault and fault.kind == "pause":
            os.kill(child, signal.SIGCONT)
    with suppress(ProcessLookupError):
        os.killpg(child, signal.SIGKILL if hung else 0)
    os.close(reading)
    lines = received.decode(errors="replace").splitlines()
    notes = Counter(line.partition(_NOTE)[2] for line in lines if _NOTE in line)
    output = "\n".join(filter(None, (line.partition(_NOTE)[0] for line in lines)))
    return Outcome(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), output, notes.pop("struck", 0) > 0, notes, hung)


def _run_here(arguments: list[str], folder: Path, fault: Fault | None) -> NoReturn:
    from tiercel.cli.main import main

    seen: Counter[str] = Counter()

    def on_event(event: str, details: tuple) -> None:
        writes = event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR)
        if (writes or event in _CHANGES) and (path := str(details[0])).startswith(f"{folder}/"):
            area = next((area for area in AREAS if area in path.removeprefix(str(folder))), "other")
            seen[area] += 1
            if fault is None:
                os.write(2, f"{_NOTE}{area}\n".encode())
            elif (area, seen[area]) == (fault.area, fault.number):
                _strike(fault, path)

    signal.signal(signal.SIGINT, signal.default_int_handler)  # as on a terminal
    sys.addaudithook(on_event)
    sys.argv, status = ["tiercel", *arguments], 1
    try:
        main()
    except SystemExit as ended:
        status = int(ended.code or 0)
    except BaseException:
        traceback.print_exc()
    sys.stderr.flush()
    os._exit(status)


def _strike(fault: Fault, path: str) -> None:
    def now() -> None:
        os.write(2, f"{_NOTE}struck\n".encode())
        if fault.kind in WRITE_ERRORS:
            raise OSError(WRITE_ERRORS[fault.kind], os.strerror(WRITE_ERRORS[fault.kind]), path)
        if fault.kind == "short write":  # The kernel's own failure, which reaches libraries that are not Python.
            resource.setrlimit(resource.RLIMIT_FSIZE, (fault.size, fault.size))
        else:
            os.kill(os.getpid(), SIGNALS.get(fault.kind, signal.SIGSTOP))

    if fault.delay and fault.kind in (*SIGNALS, "pause"):
        threading.Timer(fault.delay, now).start()
    else:
        now()


def damage(path: Path, how: str, rng: random.Random) -> None:
    """One of `DAMAGES`."""
    content = bytearray(path.read_bytes())
    place = rng.randrange(len(content))
    if how == "delete":
        path.unlink()
    elif how == "flip":
        content[place] ^= 1 << rng.randrange(8)
        path.write_bytes(content)
    else:
        path.write_bytes(content[: place if how == "truncate" else 0])
