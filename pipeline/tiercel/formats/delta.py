"""A Delta Lake table as the Parquet files of its live version, in the order in which they were written."""

from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from tiercel.errors import InputError
from tiercel.formats.files.remote import open_location
from tiercel.formats.files.source_file import SourceFile, is_url, reading
from tiercel.job.redaction import redact

LOG = "_delta_log"


def is_delta(path: str) -> bool:
    """Whether the path is a folder with a Delta log."""
    if not is_url(path):
        return (Path(path) / LOG).is_dir()
    if path.startswith("http") or "*" in path:
        return False
    with reading(path):
        storage, inside = open_location(path)
        return bool(storage.isdir(f"{inside.rstrip('/')}/{LOG}"))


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
    given = {"AWS_ACCESS_KEY_ID": "key", "AWS_SECRET_ACCESS_KEY": "secret"}
    options = {name: storage.storage_options[key] for name, key in given.items() if storage.storage_options.get(key)}
    return storage, root.rstrip("/"), options or None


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
