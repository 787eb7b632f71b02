"""Run a job from Python, in a child process, so that the caller's own stays free of TensorFlow, Merlin and Dask."""

import json
import signal
import subprocess
import sys
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from tiercel.errors import InputError, TiercelError
from tiercel.store.run_folder import RunFolder

_ERROR_PREFIX = "error: "
_LINES_KEPT = 200
_LINES_SHOWN = 30
_SECONDS_TO_STOP = 60
_MAX_OVERRIDE_BYTES = 131_000  # Linux allows one argument 128 KiB.
_OVERRIDES_REMEDY = 'Give `{"ranking.epochs": 3}` or `["ranking.epochs=3"]`.'


@dataclass(frozen=True)
class RunResult:
    """A finished run: the content of metrics.json, and where its bundle and its report are."""

    metrics: dict[str, Any]
    bundle: Path
    report: Path


def run(
    job_path: str | PathLike[str],
    run_dir: str | PathLike[str] | None = None,
    overrides: Mapping[str, Any] | Iterable[str] = (),
    *,
    quiet: bool = False,
) -> RunResult:
    """As `tiercel run`: preprocess and train, skipping what is up to date and resuming what was interrupted.

    `overrides` is `{"ranking.epochs": 3}` or `["ranking.epochs=3"]`. Progress goes to standard error unless `quiet`.
    Raises InputError for a bad job or bad data, and TiercelError for any other failure.
    """
    if not isinstance(job_path, str | PathLike):
        raise InputError(f"`job_path` is a {type(job_path).__name__}. Give the path of a job file.")
    job = Path(job_path).expanduser().absolute()
    folder = RunFolder(Path("runs", job.stem) if run_dir is None else Path(run_dir).expanduser())
    command = [sys.executable, "-m", "tiercel", "run", str(job), f"--run-dir={folder.root}"]
    status, lines = _follow([*command, *(f"--set={assignment}" for assignment in _assignments(overrides))], quiet)
    if status:
        raise (InputError if status == InputError.exit_code else TiercelError)(_reason(status, lines))
    return RunResult(json.loads(folder.metrics.read_text()), folder.bundle, folder.report)


def _assignments(overrides: Mapping[str, Any] | Iterable[str]) -> list[str]:
    """As `--set` takes them."""
    if isinstance(overrides, Mapping):
        assignments = [f"{key}={_as_json(key, value)}" for key, value in overrides.items()]
    elif isinstance(overrides, str):
        assignments = [overrides]
    elif isinstance(overrides, Iterable) and not _is_table(overrides):
        assignments = list(overrides)
    else:
        raise InputError(f"`overrides` is a {type(overrides).__name__}. {_OVERRIDES_REMEDY}")
    for assignment in assignments:
        if not isinstance(assignment, str) or "\0" in assignment:
            raise InputError(f"`overrides` holds {assignment!r:.60}. {_OVERRIDES_REMEDY}")
        if len(assignment.encode(errors="replace")) > _MAX_OVERRIDE_BYTES:
            key = assignment.partition("=")[0]
            raise InputError(f"The override {key:.60} is over {_MAX_OVERRIDE_BYTES:,} bytes. Put it in the job file.")
    return assignments


def _as_json(key: str, value: Any) -> str:
    def plain(part: Any) -> Any:
        if _is_table(part):
            raise InputError(
                f"The override {key} is a {type(part).__name__}, and a job reads tables only from files. "
                "Write it with `to_parquet`, and give the file's path."
            )
        return part.tolist() if hasattr(part, "tolist") else str(part)  # NumPy's numbers, and paths

    try:
        return json.dumps(value, default=plain, ensure_ascii=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"The override {key} is not something that a job file can hold: {error}.") from None


def _is_table(value: Any) -> bool:
    """Of pandas, Arrow, Polars, Dask or Spark, none of which is imported for this."""
    return hasattr(value, "columns") or hasattr(value, "schema")


def _follow(command: list[str], quiet: bool) -> tuple[int, list[str]]:
    """The command's exit status and last lines."""
    lines: deque[str] = deque(maxlen=_LINES_KEPT)
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    ) as child:
        try:
            for line in child.stdout or ():
                lines.append(line)
                if not quiet:
                    print(line, end="", file=sys.stderr, flush=True)
        except BaseException:
            # A notebook's interrupt reaches only this process. On SIGTERM the child saves a checkpoint and ends.
            child.terminate()
            try:
                child.communicate(timeout=_SECONDS_TO_STOP)
            finally:
                child.kill()
            raise
    return child.returncode, list(lines)


def _reason(status: int, lines: list[str]) -> str:
    starts = [number for number, line in enumerate(lines) if line.startswith(_ERROR_PREFIX)]
    if starts:
        return "".join(lines[starts[-1] :]).removeprefix(_ERROR_PREFIX).strip()
    ending = f"was killed ({signal.strsignal(-status)})" if status < 0 else f"ended with status {status}"
    return f"The run {ending}. Its last lines:\n{''.join(lines[-_LINES_SHOWN:])}".strip()
