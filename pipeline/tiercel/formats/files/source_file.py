"""The files behind a path, which may be a file, a folder, a glob or a URL."""

import glob
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote

import numpy as np

from tiercel.errors import InputError
from tiercel.job.redaction import redact

READ_AHEAD_BYTES = 2**21  # s3fs would fetch 50 MB for a look at a header
_NOT_DATA = re.compile(r"(?i)(readme|license)(\..*)?|schema\.pbtxt|manifest(\.json)?|.*(\.crc|\.md|\$folder\$)")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class SourceFile:
    path: str = field(repr=False)
    name: str  # for messages: it holds no credentials
    size: int
    version: str  # changes when the content does
    partitions: dict[str, str | None] = field(default_factory=dict)
    remote: Any = field(default=None, repr=False)  # an fsspec file system
    deleted_rows: np.ndarray | None = None  # from 0, where a Delta table has marked some

    def open(self) -> IO[bytes]:
        return (
            self.remote.open(self.path, "rb", block_size=READ_AHEAD_BYTES)
            if self.remote
            else Path(self.path).open("rb")
        )


def is_url(path: str) -> bool:
    return re.match(r"[A-Za-z][\w+.:-]+://", path) is not None


def find_files(path: str) -> list[SourceFile]:
    """The data files in their natural order (part-2 before part-10), without markers, checksums and empty files."""
    with reading(path):
        if is_url(path):
            from tiercel.formats.files.remote import remote_files

            files = remote_files(path)
        else:
            files = _local_files(path)
    if not any(file.size for file in files):
        state = "is empty" if files else "holds no data files" if Path(path).is_dir() else "was not found"
        raise InputError(f"{redact(path)} {state}. Give the path of a data file, a folder of them, a glob or a URL.")
    return sorted((file for file in files if file.size), key=lambda file: natural_order(file.path))


def natural_order(path: str) -> list[str | int]:
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", path))]


def is_data(relative: str) -> bool:
    parts = relative.strip("/").split("/")
    hidden = any(part.startswith((".", "_")) and "=" not in part for part in parts)
    return not hidden and not _NOT_DATA.fullmatch(parts[-1])


def hive_partitions(relative: str) -> dict[str, str | None]:
    pairs = (part.split("=", 1) for part in relative.split("/")[:-1] if "=" in part)
    return {unquote(key): None if value == _HIVE_NULL else unquote(value) for key, value in pairs}


def glob_root(pattern: str) -> str:
    """The folder above a pattern's first wildcard."""
    return re.split(r"[*?\[]", pattern)[0].rpartition("/")[0]


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Storage and format libraries each have errors of their own, and some of those quote the URL."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        reason = redact(getattr(error, "strerror", None) or str(error) or type(error).__name__).splitlines()[0][:300]
        remedy = "Check that it is whole and that you may read it"
        raise InputError(f"{redact(name)} cannot be read: {reason.rstrip('.')}. {remedy}.") from None


def _local_files(path: str) -> list[SourceFile]:
    if Path(path).is_file():
        return [_local_file(path, "")]
    if Path(path).exists() and not Path(path).is_dir():
        raise InputError(f"{path} is a pipe or a device, which can be read only once. Save the data to a file.")
    root, matches = (path, [path]) if Path(path).is_dir() else (glob_root(path), glob.glob(path, recursive=True))  # noqa: PTH207
    found = {name: os.path.relpath(name, root or ".") for match in matches for name in _walk(match)}
    return [_local_file(name, relative) for name, relative in found.items() if is_data(relative)]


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
