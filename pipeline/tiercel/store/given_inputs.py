"""`inputs/` in a run folder: the data frames and the job that `tiercel.run` was given, as files.

Each file carries a digest of its content. So an unchanged frame leaves the run up to date, and a file that
Tiercel did not write, or that was edited since, is never replaced or removed.
"""

import hashlib
import re
from collections.abc import Collection
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tiercel.errors import InputError
from tiercel.store.manifest import sha256_of
from tiercel.store.publishing import publish_file, scratch_file

_ROW_GROUP_ROWS = 131_072
_DIGITS = 16
_JOB_HEADING = "# Written by tiercel.run, which replaces it. Digest: {}\n"


def write_table(folder: Path, stem: str, table: pa.Table, name: str) -> Path:
    """Returns the file, which is left untouched if it is there already. Messages call the table `name`."""
    with scratch_file(folder / stem) as staging:
        try:
            pq.write_table(table, staging, row_group_size=_ROW_GROUP_ROWS, version="2.6")
        except (pa.ArrowNotImplementedError, pa.ArrowInvalid) as error:
            raise InputError(f"{name} has a column that Parquet cannot hold: {error}. Drop that column.") from None
        path = folder / f"{stem}-{sha256_of(staging)[:_DIGITS]}.parquet"
        if not _is_our_table(path):
            with publish_file(path) as final:
                staging.replace(final)
    return path


def write_job(folder: Path, text: str) -> Path:
    """Returns the job file."""
    path = folder / "job.yaml"
    if path.exists() or path.is_symlink():
        content = path.read_text("utf-8", "replace") if path.is_file() and not path.is_symlink() else ""
        if content != _with_heading(content.partition("\n")[2]):
            raise InputError(f"Tiercel did not write {path} as it is, and would replace it. Move it.")
    with publish_file(path) as staging:
        staging.write_text(_with_heading(text), "utf-8")
    return path


def remove_earlier_tables(current: Collection[Path]) -> None:
    """Remove the copies that these files have replaced."""
    for path in current:
        stem = path.stem.rpartition("-")[0]
        for other in path.parent.glob(f"{stem}-*.parquet"):
            if other not in current and re.fullmatch(rf"{stem}-\w{{{_DIGITS}}}", other.stem) and _is_our_table(other):
                other.unlink()


def _is_our_table(path: Path) -> bool:
    return path.is_file() and not path.is_symlink() and path.stem.endswith(sha256_of(path)[:_DIGITS])


def _with_heading(text: str) -> str:
    return _JOB_HEADING.format(hashlib.sha256(text.encode()).hexdigest()[:_DIGITS]) + text
