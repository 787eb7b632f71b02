"""The files behind a path, which may be a file, a folder, a glob or a URL."""

import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path

from tiercel.errors import InputError
from tiercel.formats.files.remote import remote_files
from tiercel.formats.files.source_file import SourceFile, glob_root, hive_partitions, is_data, is_url, notice, reading
from tiercel.job.document import read_document
from tiercel.job.redaction import redact
from tiercel.job.schema import Job
from tiercel.store.manifest import MANIFEST, read_json_object
from tiercel.store.ownership import is_our_lock

# Editors' backups and locks, and files that are still being written or downloaded.
_BACKUP = re.compile(
    r"(?i)(~|\.(bak|bk|bkp|backup|old|orig|save)([-_.]?\d[-\d_]*)?|\.(swp|tmp|temp|part|partial|crdownload|_copying_))$"
    r"|/(~\$[^/]*|#[^/]*#)$"
)
_JOB_BYTES = 2**14


def find_files(path: str) -> list[SourceFile]:
    """The data files in their natural order (part-2 before part-10), without markers, backups and empty files."""
    with reading(path):
        files = remote_files(path) if is_url(path) else _local_files(path)
    filled = [file for file in files if file.size]
    if not filled:
        state = "is empty" if files else "holds no data files" if Path(path).is_dir() else "was not found"
        raise InputError(f"{redact(path)} {state}. Give the path of a data file, a folder of them, a glob or a URL.")
    return _without_backups(sorted(filled, key=_natural_order))


def _natural_order(file: SourceFile) -> list[str | int]:
    parts = re.split(r"([0-9]+)", file.path)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def _without_backups(files: list[SourceFile]) -> list[SourceFile]:
    """Where every file looks like a backup, they were asked for."""
    backups = {file for file in files if _BACKUP.search(file.path)}
    if len(backups) == len(files):
        return files
    for file in filter(backups.__contains__, files):
        notice(file, "backup", "is not read: it is named as a backup or an unfinished file. If it is data, rename it.")
    return [file for file in files if file not in backups]


def _local_files(path: str) -> list[SourceFile]:
    if Path(path).is_file():
        return [_local_file(path, "")]
    if Path(path).is_dir():
        root, matches = path, [path]
    elif Path(path).exists():
        raise InputError(f"{path} is a pipe or a device, which can be read only once. Save the data to a file.")
    else:
        root, matches = glob_root(path), glob.glob(path, recursive=True)  # noqa: PTH207
    found = {name: os.path.relpath(name, root or ".") for match in matches for name in _walk(match)}
    found = {name: relative for name, relative in found.items() if is_data(relative) and not _is_job_file(Path(name))}
    folders = {folder for relative in found.values() for folder in Path(relative).parents[:-1]}
    outputs = {folder for folder in folders if _is_our_output(Path(root, folder))}
    inputs = [name for name in found if outputs.isdisjoint(Path(found[name]).parents)]
    return [_local_file(name, found[name]) for name in inputs or found]


def _is_job_file(path: Path) -> bool:
    """One that is not named as YAML."""
    if path.suffix not in ("", ".json", ".txt") or not path.is_file() or path.stat().st_size > _JOB_BYTES:
        return False
    if b"version" not in path.read_bytes():  # Parsing is slow.
        return False
    try:
        return {"version", "events"} <= read_document(path).values.keys() <= Job.model_fields.keys()
    except InputError:
        return False


def _is_our_output(folder: Path) -> bool:
    """A run folder or a bundle, which lies among the data if the job is run from there."""
    lock = folder / ".lock"
    is_run = is_our_lock(lock) and lock.stat().st_size > 0
    return is_run or read_json_object(folder / MANIFEST).get("kind") in ("bundle", "processed")


def _walk(path: str) -> Iterator[str]:
    if not Path(path).is_dir():
        yield path
        return
    for child in Path(path).iterdir():
        if is_data(child.name):
            yield from _walk(str(child))


def _local_file(path: str, relative: str) -> SourceFile:
    status = Path(path).stat()
    return SourceFile(path, path, status.st_size, str(status.st_mtime_ns), hive_partitions(relative))
