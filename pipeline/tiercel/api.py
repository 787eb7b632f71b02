"""Run a job from Python, in a child process, so that the caller's own stays free of TensorFlow, Merlin and Dask."""

import html
import json
import os
import re
import subprocess
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from tiercel.child_process import failure_of, tiercel_command
from tiercel.errors import InputError, disk_full
from tiercel.job.document import Document, as_yaml
from tiercel.job.paths import anchor_paths, path_places
from tiercel.job.redaction import redact
from tiercel.store.run_folder import RunFolder

_SPLITS = {"train", "valid", "test"}
_LINES_KEPT = 200
_SECONDS_TO_STOP = 60
_MAX_OVERRIDE_BYTES = 131_000  # Linux allows one argument 128 KiB.
_OVERRIDES_REMEDY = 'Give `{"ranking.epochs": 3}` or `["ranking.epochs=3"]`.'


@dataclass(frozen=True)
class RunResult:
    """A finished run: the content of metrics.json, and where its bundle and its report are."""

    metrics: dict[str, Any]
    bundle: Path
    report: Path

    def _repr_html_(self) -> str | None:
        """A notebook shows the report, in a frame that keeps its styles apart and lets nothing in it run."""
        if not self.report.is_file():
            return None
        page = html.escape(self.report.read_text("utf-8"))
        style = "width: 100%; height: 48rem; border: 0"
        return f'<iframe title="Tiercel report" sandbox="" style="{style}" srcdoc="{page}"></iframe>'


def run(
    job_path: str | PathLike[str] | Mapping[str, Any],
    run_dir: str | PathLike[str] | None = None,
    overrides: Mapping[str, Any] | Iterable[str] = (),
    *,
    quiet: bool = False,
    tables: Mapping[str, Any] | None = None,
) -> RunResult:
    """As `tiercel run`: preprocess and train, skipping what is up to date and resuming what was interrupted.

    `job_path` is a job file, or its content as a dict. `tables` has pandas, Polars or Arrow tables that stand for the
    paths of `events`, `users` and `items`. `overrides` is `{"ranking.epochs": 3}` or `["ranking.epochs=3"]`. Progress
    goes to standard error unless `quiet`. Raises InputError for a bad job or bad data, and TiercelError for any other
    failure.
    """
    if not isinstance(job_path, str | PathLike | Mapping):
        raise InputError(f"`job_path` is a {type(job_path).__name__}. Give the path of a job file, or a dict.")
    name = "job" if isinstance(job_path, Mapping) else Path(job_path).stem
    folder = RunFolder(Path("runs", name) if run_dir is None else Path(run_dir).expanduser())
    assignments = _assignments(overrides)
    document = _as_document(job_path, assignments) if isinstance(job_path, Mapping) else None
    files, table_assignments = _write_tables(folder, {} if tables is None else tables)
    if isinstance(job_path, Mapping):
        assert document is not None
        job, assignments = _write_job(folder, document, table_assignments)
    else:
        job, assignments = Path(job_path).expanduser().absolute(), [*assignments, *table_assignments]
    command = tiercel_command("run", str(job), f"--run-dir={folder.root}", *(f"--set={each}" for each in assignments))
    status, lines = _follow(command, quiet)
    if status:
        raise failure_of(status, [_in_callers_words(line, files, job if document else None) for line in lines])
    if files:
        from tiercel.store.given_inputs import remove_earlier_tables

        remove_earlier_tables(files)
    return RunResult(json.loads(folder.metrics.read_text()), folder.bundle, folder.report)


def _as_document(job: Mapping[str, Any], assignments: list[str]) -> Document:
    """Relative paths in a dict, and in its overrides, start from the current folder."""
    values = {str(key): json.loads(_as_json(f"The job's `{key}`", value)) for key, value in job.items()}
    document = Document(Path("The job"), values)
    for assignment in assignments:
        document.override(assignment)
    anchor_paths(document.values, Path.cwd())
    return document


def _write_tables(folder: RunFolder, tables: Mapping[str, Any]) -> tuple[dict[Path, str], list[str]]:
    """The files with what the caller calls each, and the overrides that make the job read them."""
    if not isinstance(tables, Mapping):
        raise InputError(f'`tables` is a {type(tables).__name__}. Give a dict, such as `{{"events": frame}}`.')
    if not tables:
        return {}, []
    from tiercel.store.frames import as_arrow
    from tiercel.store.given_inputs import write_table

    given: dict[tuple[str, ...], Any] = {}
    for key, table in tables.items():
        if key not in ("events", "users", "items"):
            raise InputError(f"`tables` has the key {key!r:.60}. Its keys are events, users and items.")
        if key == "events" and isinstance(table, Mapping) and "train" in table and set(table) <= _SPLITS:
            given |= {(key, split): part for split, part in table.items()}
        else:
            given[key,] = table
    names = {keys: "tables" + "".join(f'["{key}"]' for key in keys) for keys in given}
    given = {keys: as_arrow(table, names[keys]) for keys, table in given.items()}
    with _writing_inputs(folder):
        paths = {keys: write_table(folder.inputs, "-".join(keys), table, names[keys]) for keys, table in given.items()}
    assignments = [f"{key}.{reset}" for key in tables for reset in ("path=null", "format=parquet", "sheet=null")]
    for (key, *split), path in paths.items():
        assignments.append(f"{'.'.join([key, 'path', *split])}={_as_json('The run folder', path)}")
    return {path: names[keys] for keys, path in paths.items()}, assignments


def _write_job(folder: RunFolder, document: Document, assignments: list[str]) -> tuple[Path, list[str]]:
    """The job file, and overrides for the URLs that hold credentials, which are kept off the disk."""
    from tiercel.store.given_inputs import write_job

    for assignment in assignments:
        document.override(assignment)
    secrets = []
    for dotted_key, holder, key in path_places(document.values):
        if redact(holder[key]) != holder[key]:
            secrets.append(f"{dotted_key}={_as_json(dotted_key, holder[key])}")
            holder[key] = redact(holder[key])
    with _writing_inputs(folder):
        return write_job(folder.inputs, as_yaml(document.values)), secrets


@contextmanager
def _writing_inputs(folder: RunFolder) -> Iterator[None]:
    try:
        with folder.lock():
            yield
    except OSError as error:
        refusal = InputError(f"Cannot write to {folder.inputs}: {error.strerror}. Choose another `run_dir`.")
        raise disk_full(error) or refusal from None


def _in_callers_words(line: str, tables: dict[Path, str], job: Path | None) -> str:
    """The caller gave a dict and frames, and never saw the files that stand for them."""
    for path, name in tables.items():
        line = line.replace(os.path.normpath(path), name).replace(path.name, name)
    return re.sub(rf"{re.escape(str(job))}(, line \d+)?", "The job", line) if job else line


def _assignments(overrides: Mapping[str, Any] | Iterable[str]) -> list[str]:
    """As `--set` takes them."""
    if isinstance(overrides, Mapping):
        assignments = [f"{key}={_as_json(f'The override {key}', value)}" for key, value in overrides.items()]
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


def _as_json(subject: str, value: Any) -> str:
    def plain(part: Any) -> Any:
        if _is_table(part):
            raise InputError(
                f"{subject} {'is' if part is value else 'holds'} a {type(part).__name__}. Give it in `tables`, or "
                "write it with `to_parquet` and give the file's path."
            )
        if isinstance(part, Mapping):
            return dict(part)
        if isinstance(part, set | frozenset):
            return sorted(part, key=str)
        return part.tolist() if hasattr(part, "tolist") else str(part)  # NumPy's numbers, and paths

    try:
        return json.dumps(value, default=plain, ensure_ascii=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"{subject} is not something that a job file can hold: {error}.") from None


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
