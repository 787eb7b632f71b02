"""Run a command, and measure it and all of its children from outside."""

import json
import platform
import resource
import shlex
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from tiercel.hardware import usable_cores

TIERCEL = Path(sys.executable).with_name("tiercel")
SAMPLE_SECONDS = 0.2


class CommandFailed(Exception):
    pass


@dataclass(frozen=True)
class Measurement:
    seconds: float
    cpu_seconds: float
    peak_mib: float
    output: str

    def costs(self) -> dict[str, float]:
        return {"seconds": self.seconds, "cpu_seconds": self.cpu_seconds, "peak_mib": self.peak_mib}

    def with_answer(self) -> dict[str, Any]:
        """The costs, and the JSON object that the command printed last."""
        return {**self.costs(), **json.loads(self.output.splitlines()[-1])}


def measure(*command: object, cwd: Path | None = None) -> Measurement:
    words, peaks, finished = [str(word) for word in command], [0], threading.Event()

    def watch(root: psutil.Process) -> None:
        while not finished.wait(SAMPLE_SECONDS):
            peaks.append(_memory_of(root))

    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        cpu_before, started = _cpu_of_children(), time.perf_counter()
        with subprocess.Popen(words, cwd=cwd, stdin=subprocess.DEVNULL, stdout=output, stderr=errors) as process:
            threading.Thread(target=watch, args=[psutil.Process(process.pid)], daemon=True).start()
        seconds = time.perf_counter() - started
        finished.set()
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            raise CommandFailed(f"{shlex.join(words)} ended with {process.returncode}:\n{errors.read()[-3000:]}")
        return Measurement(seconds, _cpu_of_children() - cpu_before, max(peaks) / 2**20, output.read())


def script(name: str) -> list[object]:
    """The command that runs another file of this folder."""
    return [sys.executable, Path(__file__).resolve().with_name(name)]


def describe_machine() -> str:
    """The processor, the memory and the Python."""
    names = [line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith("model name")]
    processor = names[0].partition(":")[2].strip() if names else platform.machine()
    memory = psutil.virtual_memory().total / 2**30
    return f"{usable_cores()} cores of {processor}, {memory:.0f} GiB, Python {platform.python_version()}"


def _cpu_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _memory_of(root: psutil.Process) -> int:
    """The tree's resident bytes now or, where more, one process's own peak, which samples alone would miss."""
    total = highest = 0
    with suppress(psutil.NoSuchProcess):
        for process in (root, *root.children(recursive=True)):
            with suppress(OSError, KeyError):  # it has just ended
                lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
                sizes = {line.split()[0]: int(line.split()[1]) * 1024 for line in lines if line.startswith("Vm")}
                total, highest = total + sizes["VmRSS:"], max(highest, sizes["VmHWM:"])
    return max(total, highest)
