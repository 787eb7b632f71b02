"""A Delta Lake table as the Parquet files of its live version, in the order in which they were written."""

import os
import re
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote, urlsplit

import numpy as np

from tiercel.errors import InputError
from tiercel.formats.files.remote import open_location
from tiercel.formats.files.source_file import SourceFile, is_url, reading
from tiercel.job.redaction import redact

LOG = "_delta_log"


def is_delta(path: str) -> bool:
    """Whether the path is a folder with a Delta log."""
    if not is_url(path):
        return _has_log(None, path)
    if path.startswith("http") or "*" in path:
        return False
    with reading(path):
        return _has_log(*open_location(path))


def _has_log(storage: Any, folder: str) -> bool:
    """Whoever may read a file need not be allowed to list the folders around it."""
    log = f"{folder.rstrip('/')}/{LOG}"
    try:
        return bool(storage.isdir(log)) if storage else Path(log).is_dir()
    except PermissionError:
        return False


def part_by_table(path: str, files: list[SourceFile]) -> tuple[list[SourceFile], list[SourceFile]]:
    """Of the `files` that `path` names: the live ones of any Delta tables around them, and those of no table.

    A table keeps the files that it has removed until a vacuum, so only its log can tell its rows.
    """
    if path.startswith(("http://", "https://")) or not files:
        return [], files
    storage = files[0].remote

    @cache
    def table_around(folder: PurePosixPath) -> PurePosixPath | None:
        if folder == folder.parent:
            return None
        is_worth_asking = storage is None or "=" not in folder.name  # A request for each partition would be slow.
        return folder if is_worth_asking and _has_log(storage, str(folder)) else table_around(folder.parent)

    def place(file: SourceFile) -> PurePosixPath:
        return PurePosixPath(file.path if storage else os.path.realpath(file.path))

    with reading(path):
        tables = {file: table_around(place(file).parent) for file in files if file.path.endswith(".parquet")}
    named = {place(file) for file, table in tables.items() if table}
    start = re.match(r"[^/]*//([^:/@]*:[^@]*@)?", path) if storage else None
    roots = [f"{start[0] if start else ''}{table}" for table in dict.fromkeys(tables.values()) if table]
    live = [file for root in roots for file in live_files(root) if place(file) in named]
    others = [file for file in files if not tables.get(file)]
    if not live and not others:
        raise InputError(
            f"{redact(path)} is inside the Delta table {redact(roots[0])}, and holds none of its live rows. "
            "Name the table, or a partition that it has."
        )
    return live, others


def live_files(path: str) -> list[SourceFile]:
    """The files of the latest version, each with its partition values and its deleted rows."""
    try:
        from deltalake import DeltaTable
    except ImportError:
        remedy = 'In the checkout, run: pip install ".[delta]"'
        raise InputError(f"{redact(path)} is a Delta Lake table, which needs an extra. {remedy}") from None
    name = redact(path).rstrip("/")
    with reading(path):
        storage, root, options = _location(path)
        table = DeltaTable(name, storage_options=options)
        if table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
            raise InputError(f"{name} uses Delta's column mapping, which is not read. Export it as Parquet.")
        added = _added_files(table)
        if not added:
            raise InputError(f"{name} has no rows in its live version, {table.version()}. Name a table that has some.")
        if any("://" in stored or stored.startswith(("/", "file:")) for stored, _, _ in added):
            raise InputError(f"{name} is a shallow clone, whose files lie elsewhere. Export it as Parquet.")
        deleted = _deleted_rows(table, {unquote(stored) for stored, _, _ in added})
        files = []
        for stored, size, partition in added:
            tail = unquote(stored)
            version = str(table.version()) if tail in deleted else ""
            values = {key: _partition_text(value) for key, value in partition.items()}
            files.append(
                SourceFile(f"{root}/{tail}", f"{name}/{tail}", size, version, values, storage, deleted.get(tail))
            )
        return files


def _location(path: str) -> tuple[Any, str, dict[str, str] | None]:
    if not is_url(path):
        return None, path.rstrip("/"), None
    storage, root = open_location(path)
    return storage, root.rstrip("/"), _s3_options(storage) if "s3" in storage.protocol else None


def _s3_options(storage: Any) -> dict[str, str]:
    """The Delta library has a client of its own, which is given the endpoint and the credentials that s3fs found."""
    from fsspec.asyn import sync

    endpoint, region = storage.s3.meta.endpoint_url, storage.s3.meta.region_name
    options = {"AWS_REGION": None if region in ("aws-global", "us-east-1") else region}  # Those may be only defaults.
    if not urlsplit(endpoint).netloc.endswith(".amazonaws.com"):
        options = {"AWS_ENDPOINT_URL": endpoint, "AWS_REGION": options["AWS_REGION"] or "us-east-1"}
        options["AWS_ALLOW_HTTP"] = str(endpoint.startswith("http://")).lower()
    if storage.anon:
        options["AWS_SKIP_SIGNATURE"] = "true"
    else:
        found = sync(storage.loop, storage.s3._get_credentials().get_frozen_credentials)
        options |= {"AWS_ACCESS_KEY_ID": found.access_key, "AWS_SECRET_ACCESS_KEY": found.secret_key}
        options["AWS_SESSION_TOKEN"] = found.token
    return {name: value for name, value in options.items() if value}


def _added_files(table: Any) -> list[tuple[str, int, dict[str, Any]]]:
    """Each file's path as the log spells it, its size and its partition values, oldest first."""
    actions = table.get_add_actions(flatten=False)  # flattening fails where only some files have a deletion vector
    if actions.num_rows == 0:
        return []
    times, paths, sizes = (actions[field].to_pylist() for field in ("modification_time", "path", "size_bytes"))
    partitions = actions["partition"].to_pylist() if table.metadata().partition_columns else [{}] * len(paths)
    order = sorted(range(len(paths)), key=lambda row: (times[row], paths[row]))
    return [(paths[row], sizes[row], partitions[row]) for row in order]


def _partition_text(value: Any) -> str | None:
    """As the same value reads from a Parquet column."""
    if value is None:
        return None
    return str(value).lower() if isinstance(value, bool) else str(value)


def _deleted_rows(table: Any, live: set[str]) -> dict[str, np.ndarray]:
    """By path inside the table. A deletion vector marks rows as deleted and leaves their file as it was."""
    if "deletionVectors" not in (table.protocol().reader_features or ()):
        return {}
    deleted = {}
    for batch in table.deletion_vectors():
        for row, uri in enumerate(batch["filepath"].to_pylist()):
            parts = unquote(uri).split("/")
            endings = ("/".join(parts[start:]) for start in range(len(parts)))  # the longest first
            tail = next((ending for ending in endings if ending in live), None)
            if tail is None:
                raise ValueError(f"a deletion vector names {uri}, which is not one of its files")
            kept = np.array(batch["selection_vector"][row].as_py(), bool)
            deleted[tail] = np.flatnonzero(~kept)
    return deleted
