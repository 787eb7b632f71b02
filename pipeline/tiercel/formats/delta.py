"""A Delta Lake table as the Parquet files of its live version, in the order in which they were written."""

from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import numpy as np

from tiercel.errors import InputError
from tiercel.formats.files.listing import SourceFile, is_url, reading
from tiercel.job.redaction import redact

LOG = "_delta_log"


def is_delta(path: str) -> bool:
    if not is_url(path):
        return (Path(path) / LOG).is_dir()
    if path.startswith("http") or "*" in path:
        return False
    from tiercel.formats.files.remote import open_location

    with reading(path):
        storage, inside = open_location(path)
        return bool(storage.isdir(f"{inside.rstrip('/')}/{LOG}"))


def live_files(path: str) -> list[SourceFile]:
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
        actions = table.get_add_actions(flatten=True)
        keys = table.metadata().partition_columns
        fields = ("modification_time", "path", "size_bytes", *(f"partition.{key}" for key in keys))
        rows = zip(*(actions[field].to_pylist() for field in fields), strict=True) if actions.num_rows else ()
        files = []
        for _, stored, size, *values in sorted(rows, key=lambda row: row[:2]):
            if "://" in stored or stored.startswith(("/", "file:")):
                raise InputError(f"{name} is a shallow clone, whose files lie elsewhere. Export it as Parquet.")
            partitions = {key: None if value is None else str(value) for key, value in zip(keys, values, strict=True)}
            tail = unquote(stored)
            files.append(SourceFile(f"{root}/{tail}", f"{name}/{tail}", size, "", partitions, storage))
        if not files:
            raise InputError(f"{name} has no rows in its live version, {table.version()}. Name a table that has some.")
        return _with_deletions(files, table) if "deletionVectors" in (table.protocol().reader_features or ()) else files


def _location(path: str) -> tuple[Any, str, dict[str, str] | None]:
    if not is_url(path):
        return None, path.rstrip("/"), None
    from tiercel.formats.files.remote import open_location

    storage, root = open_location(path)
    given = {"AWS_ACCESS_KEY_ID": "key", "AWS_SECRET_ACCESS_KEY": "secret"}
    options = {name: value for name, key in given.items() if (value := storage.storage_options.get(key))}
    return storage, root.rstrip("/"), options or None


def _with_deletions(files: list[SourceFile], table: Any) -> list[SourceFile]:
    """A deletion vector marks rows as deleted and leaves their file as it was."""
    deleted = {}
    for batch in table.deletion_vectors():
        for row, uri in enumerate(batch["filepath"].to_pylist()):
            kept = np.array(batch["selection_vector"][row].as_py(), bool)
            deleted[Path(unquote(urlsplit(uri).path)).name] = np.flatnonzero(~kept)
    version = str(table.version())
    return [
        replace(file, deleted_rows=deleted[name], version=version)
        if (name := Path(file.path).name) in deleted
        else file
        for file in files
    ]
