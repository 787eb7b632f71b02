"""Outputs are written beside their place and swapped in, so a kill or a full disk leaves the last good one whole."""

import ctypes
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

_AT_CURRENT_FOLDER = -100
_RENAME_EXCHANGE = 2


@contextmanager
def publish_folder(target: Path) -> Iterator[Path]:
    """Yields an empty folder, which replaces `target` if the block ends well."""
    with _staging(target) as (staging, place):
        staging.mkdir()
        yield staging
        for path in (*staging.rglob("*"), staging):
            _flush(path)
        if not place.exists():
            staging.rename(place)
        elif not _exchange(staging, place):
            _remove(_set_aside(place))
            place.rename(_set_aside(place))
            staging.rename(place)
            _remove(_set_aside(place))


@contextmanager
def publish_file(target: Path) -> Iterator[Path]:
    """Yields a path to write, which replaces `target` if the block ends well."""
    with _staging(target) as (staging, place):
        yield staging
        _flush(staging)
        staging.replace(place)


def recover(target: Path) -> None:
    """Put back a folder that a kill left set aside, which can happen only where the swap takes two steps."""
    if not target.exists() and _set_aside(target).exists():
        _set_aside(target).rename(target)


@contextmanager
def _staging(target: Path) -> Iterator[tuple[Path, Path]]:
    place = target.resolve()
    place.parent.mkdir(parents=True, exist_ok=True)
    recover(place)
    prefix = f".{place.name}.partial-"
    for leftover in place.parent.iterdir():
        writer = leftover.name.removeprefix(prefix)
        if leftover.name.startswith(prefix) and writer.isdigit() and not _is_another_live_process(int(writer)):
            _remove(leftover)
    staging = place.with_name(f"{prefix}{os.getpid()}")
    try:
        yield staging, place
        _flush(place.parent)
    finally:
        _remove(staging)


def _is_another_live_process(pid: int) -> bool:
    return pid != os.getpid() and psutil.pid_exists(pid)


def _set_aside(place: Path) -> Path:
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
