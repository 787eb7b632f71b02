"""Outputs are written beside their place and swapped in, so a kill or a full disk leaves the last good one whole."""

import ctypes
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import psutil

from tiercel import progress
from tiercel.store import ownership

_AT_CURRENT_FOLDER = -100
_RENAME_EXCHANGE = 2


@contextmanager
def publish_folder(target: Path, foreign_files: Callable[[Path], list[Path]] | None = None) -> Iterator[Path]:
    """Yields an empty folder, which replaces `target` if the block ends well.

    Callers refuse a target that is not theirs before they start. A file that the user adds while the block runs is
    found by `foreign_files`, which by default knows a run folder's outputs by name, and is kept.
    """
    with _staging(target) as (staging, place):
        recover(place)
        staging.mkdir()
        yield staging
        for path in (*staging.rglob("*"), staging):
            _flush(path)
        _rescue(foreign_files(place) if foreign_files else ownership.foreign_files(place, target.name), place)
        if not place.exists():
            staging.rename(place)
        elif not _exchange(staging, place):
            _remove(set_aside(place))
            place.rename(set_aside(place))
            staging.rename(place)
            _remove(set_aside(place))


@contextmanager
def publish_file(target: Path) -> Iterator[Path]:
    """Yields a path to write, which replaces `target` if the block ends well."""
    with _staging(target) as (staging, place):
        yield staging
        _flush(staging)
        staging.replace(place)


@contextmanager
def flushing(files: Iterable[Path]) -> Iterator[None]:
    """Write finished files out to the disk while the block runs, so that publishing has less to wait for."""
    with ThreadPoolExecutor(1) as pool:
        flushed = pool.map(_flush, files)
        yield
        list(flushed)  # The kernel reports a failed write only once.


@contextmanager
def scratch_file(beside: Path) -> Iterator[Path]:
    """Yields a path to write, for a file whose name depends on its content. It goes when the block ends."""
    with _staging(beside) as (staging, _):
        yield staging


def recover(target: Path) -> None:
    """Put back a folder that a kill left set aside, which can happen only where the swap takes two steps."""
    if not target.exists() and set_aside(target).exists():
        set_aside(target).rename(target)


def remove_leftovers(place: Path) -> None:
    """Remove what killed runs were writing for `place`."""
    for path in place.parent.glob(".*.partial-tiercel-*"):
        name = re.fullmatch(rf"\.{re.escape(place.name)}\.partial-tiercel-([0-9]{{1,9}})", path.name)
        if name and not path.is_symlink() and not _is_another_live_process(int(name[1])):
            _remove(path)


@contextmanager
def _staging(target: Path) -> Iterator[tuple[Path, Path]]:
    place = target.resolve()
    place.parent.mkdir(parents=True, exist_ok=True)
    remove_leftovers(place)
    staging = place.with_name(f".{place.name}.partial-tiercel-{os.getpid()}")
    try:
        yield staging, place
        _flush(place.parent)
    finally:
        _remove(staging)


def _rescue(files: list[Path], place: Path) -> None:
    """Failing now would lose the run's work, so the user's files move to a new folder beside `place`."""
    if not files:
        return
    kept = Path(tempfile.mkdtemp(prefix=f"{place.name}-kept-", dir=place.parent))
    for path in files:
        new_path = kept / path.relative_to(place.parent)
        new_path.parent.mkdir(parents=True, exist_ok=True)
        path.rename(new_path)
    progress.say(f"warning: Tiercel did not write {files[0]}. Such files were moved to {kept}.")


def _is_another_live_process(pid: int) -> bool:
    return pid != os.getpid() and psutil.pid_exists(pid)


def set_aside(place: Path) -> Path:
    """Where the old folder waits during a swap that takes two steps."""
    return place.with_name(f".{place.name}.previous")


def _exchange(first: Path, second: Path) -> bool:
    """Swap two paths in one step. False where the file system cannot, as on NFS."""
    swap = getattr(ctypes.CDLL(None), "renameat2", None)
    arguments = _AT_CURRENT_FOLDER, bytes(first), _AT_CURRENT_FOLDER, bytes(second), _RENAME_EXCHANGE
    return swap is not None and swap(*arguments) == 0


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
