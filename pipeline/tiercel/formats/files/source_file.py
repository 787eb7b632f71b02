"""One data file, local or remote, and what its path says about it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote

import numpy as np

from tiercel import progress
from tiercel.errors import InputError
from tiercel.job.redaction import redact

READ_AHEAD_BYTES = 2**21  # s3fs would fetch 50 MB for a look at a header
_NOT_DATA = re.compile(
    r"(?i)(readme|license)(\..*)?|schema\.pbtxt|manifest(\.json)?|thumbs\.db|desktop\.ini|.*\$folder\$"
    r"|.*\.(crc|md|ya?ml|toml|py|pyc|ipynb|sh|sql|png|pdf)"
)
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_noticed: set[tuple["SourceFile", str]] = set()


@dataclass(frozen=True)
class SourceFile:
    """A file of a table. Two are equal if they are the same version of the same file."""

    path: str = field(repr=False)
    name: str  # for messages: it holds no credentials
    size: int
    version: str  # changes when the content does
    partitions: dict[str, str | None] = field(default_factory=dict, compare=False)
    remote: Any = field(default=None, repr=False, compare=False)  # an fsspec file system
    deleted_rows: np.ndarray | None = field(default=None, compare=False)  # from 0, where a Delta table marks some
    sheet: str | None = None  # of a workbook

    def open(self) -> IO[bytes]:
        """The bytes as they are stored."""
        if self.remote:
            return self.remote.open(self.path, "rb", block_size=READ_AHEAD_BYTES)
        return Path(self.path).open("rb")


def is_url(path: str) -> bool:
    """Whether the path begins with a scheme, such as `s3://`."""
    return re.match(r"[A-Za-z][\w+.:-]+://", path) is not None


def is_data(relative: str) -> bool:
    """False for the hidden files, markers, notes, scripts and job files that programs and people leave beside data."""
    parts = relative.strip("/").split("/")
    hidden = any(part.startswith((".", "_")) and "=" not in part for part in parts)
    return not hidden and not _NOT_DATA.fullmatch(parts[-1])


def hive_partitions(relative: str) -> dict[str, str | None]:
    """The columns that a file takes from folders named `key=value`."""
    pairs = (part.split("=", 1) for part in relative.split("/")[:-1] if "=" in part)
    return {unquote(key): None if value == _HIVE_NULL else unquote(value) for key, value in pairs}


def glob_root(pattern: str) -> str:
    """The folder above a pattern's first wildcard."""
    return re.split(r"[*?\[]", pattern)[0].rpartition("/")[0]


def notice(file: SourceFile, topic: str, text: str) -> None:
    """Say one thing about a file on each topic, however often the file is opened."""
    if (file, topic) not in _noticed:
        _noticed.add((file, topic))
        progress.say(f"{file.name} {text}")


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Turn any error of a storage or format library into an InputError that names the file, without credentials."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        message = getattr(error, "strerror", None) or str(error) or type(error).__name__
        reason = redact(message).splitlines()[0][:300].rstrip(".:")
        remedy = "Check that it is whole and that you may read it"
        raise InputError(f"{redact(name)} cannot be read: {reason}. {remedy}.") from None
