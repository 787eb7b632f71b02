"""From an address to a connection."""

import importlib
import os
from pathlib import Path
from stat import S_ISREG

from tiercel.errors import InputError
from tiercel.formats.databases.interface import Database
from tiercel.job.paths import DATABASE_FILE
from tiercel.job.redaction import redact

_POSTGRESQL = "postgresql.PostgreSql"
_KINDS = {"postgresql": _POSTGRESQL, "postgres": _POSTGRESQL, "sqlite": "sqlite.Sqlite", "duckdb": "duck.DuckDbFile"}
_kept_open: dict[tuple[int, int], int] = {}  # descriptors, by device and inode


def is_database(address: str) -> bool:
    """By its scheme, or by the first bytes of the file that it names."""
    return _scheme(address) in _KINDS or _kind_of_file(address) is not None


def connect(address: str, writable: bool = False, must_exist: bool = False) -> Database:
    """A plain path is SQLite, unless the file there is DuckDB's. Only a `writable` file is created."""
    scheme = _scheme(address) or _kind_of_file(address) or "sqlite"
    if scheme not in _KINDS:
        raise InputError(
            f"{redact(address)} is no database that Tiercel knows. Give a URL that begins with postgresql://, "
            "sqlite:/// or duckdb:///, or export the data as Parquet."
        )
    if must_exist and _KINDS[scheme] != _POSTGRESQL:
        file_of(address, must_exist)
    module, name = _KINDS[scheme].split(".")
    return getattr(importlib.import_module(f"tiercel.formats.databases.{module}"), name)(address, writable)


def file_of(address: str, must_exist: bool) -> Path:
    """As in SQLAlchemy, `sqlite:///a.db` is a relative path and `sqlite:////a.db` an absolute one."""
    path = Path(DATABASE_FILE.sub("", address)).expanduser().absolute()
    if "://" in DATABASE_FILE.sub("", address) or not (path.is_file() if must_exist else path.parent.is_dir()):
        raise InputError(
            f"The database {redact(address)} was not found. Correct its path: after `{_scheme(address) or 'sqlite'}:` "
            "come three slashes for a relative one, and four for an absolute one."
        )
    return path


def _scheme(address: str) -> str:
    """`postgresql+psycopg2` names another program's driver too."""
    return address.partition("://")[0].partition("+")[0].lower() if "://" in address else ""


def _kind_of_file(path: str) -> str | None:
    """By its first bytes. A database's file then stays open for good.

    To close any descriptor of a file ends all of this process's POSIX locks on it, an open connection's too. Another
    process would then write under that connection, or delete the write-ahead log that holds its commits.
    """
    try:
        status = Path(path).stat()
        if not (S_ISREG(status.st_mode) and status.st_size):
            return None
        descriptor = _kept_open.get((status.st_dev, status.st_ino)) or os.open(path, os.O_RDONLY)
        start = os.pread(descriptor, 16, 0)
    except (OSError, ValueError):
        return None
    kind = "sqlite" if start == b"SQLite format 3\0" else "duckdb" if start[8:12] == b"DUCK" and 0 in start else None
    if kind:
        status = os.fstat(descriptor)
        _kept_open[status.st_dev, status.st_ino] = descriptor
    elif descriptor not in _kept_open.values():
        os.close(descriptor)
    return kind
