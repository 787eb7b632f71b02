"""Trying what may crash or hang in a child process, and giving up a fast path that fails."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple

from tiercel.child_process import end_with_parent
from tiercel.progress import say

PATIENCE_SECONDS = 180.0
# Each runs its fast path on a few rows, and raises unless the result is the plain path's.
TRIALS = {
    "cudf": "tiercel.prepare.executors.cudf_trial:try_cudf",
    "triton": "tiercel.frameworks.starting:try_torch_step",
    "cuda_graph": "tiercel.frameworks.starting:try_torch_step",
}
WITHOUT = {
    "gpu": "training runs on the CPU",
    "cudf": "preprocessing runs on the CPU, without cuDF",
    "triton": "training runs several times slower without the Triton kernels, which need gcc and Python's headers",
    "cuda_graph": "training runs slower, without a CUDA graph",
    "gpu_search": "lists are searched on the CPU",
}


class Outcome(NamedTuple):
    """What a call returned, or in one line why it did not."""

    value: Any = None
    error: str = ""


def first_failure(*paths: str) -> dict[str, str]:
    """The first of these fast paths to fail its trial, with the reason. Each builds on the one before it."""
    outcomes = in_child([(TRIALS[path], path) for path in paths])
    return next(
        ({path: f"Its trial failed: {o.error}"} for path, o in zip(paths, outcomes, strict=True) if o.error), {}
    )


def give_up(fallbacks: dict[str, str], path: str, reason: str) -> None:
    """Say so in one line, and record it for metrics.json."""
    fallbacks[path] = reason
    say(f"warning: {WITHOUT[path]}. {reason}")


def one_line(error: BaseException) -> str:
    """An error's type, and the start of its message."""
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line[:300]}"


def in_child(calls: Sequence[tuple[str, str]], patience: float | None = None) -> Iterator[Outcome]:
    """Call each `module:function` with its argument, in an empty folder. After a crash, a new child takes the rest."""
    while calls:
        with tempfile.TemporaryDirectory(prefix="tiercel-trial-") as scratch:
            answers = Path(scratch, "answers.jsonl")
            answers.touch()
            ending = _run_child(calls, answers, patience or PATIENCE_SECONDS)
            outcomes = [Outcome(*json.loads(line)) for line in answers.read_text().splitlines()]
        yield from [*outcomes, Outcome(error=ending)][: len(calls)]
        calls = calls[len(outcomes) + 1 :]


def _run_child(calls: Sequence[tuple[str, str]], answers: Path, patience: float) -> str:
    """Returns how the child ended, which explains the first call that it left unanswered."""
    command, quiet = [sys.executable, "-m", __name__, str(answers), json.dumps(calls)], subprocess.DEVNULL
    try:
        code = subprocess.run(
            command,
            cwd=answers.parent,
            stdin=quiet,
            stdout=quiet,
            stderr=quiet,
            timeout=patience,
            preexec_fn=end_with_parent(),
        ).returncode
    except subprocess.TimeoutExpired:
        return f"it did not finish in {patience:g} s"
    return f"it ended the process: {signal.strsignal(-code) if code < 0 else f'status {code}'}"


def _answer(answers: Path, calls: list[list[str]]) -> None:
    with answers.open("a") as file:
        for place, argument in calls:
            try:
                outcome = Outcome(resolve_name(place)(argument))
            except Exception as error:
                outcome = Outcome(error=one_line(error))
            print(json.dumps(outcome), file=file, flush=True)
    os._exit(0)  # A library that has just failed may hang in its own shutdown.


if __name__ == "__main__":
    _answer(Path(sys.argv[1]), json.loads(sys.argv[2]))
