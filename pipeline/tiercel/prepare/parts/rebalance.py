"""Any Parquet data set rewritten as balanced parts, in the same order and with its values untouched."""

import json
from collections.abc import Sequence
from pathlib import Path

import pyarrow.parquet as pq

from tiercel import progress
from tiercel.errors import InputError
from tiercel.formats.detection import format_of, table_files
from tiercel.formats.files.listing import SourceFile
from tiercel.formats.merlin.stored_schema import schema_files
from tiercel.formats.tables.whole_rows import WholeRows
from tiercel.job.redaction import redact
from tiercel.job.schema import Table
from tiercel.prepare.parts.balancing import (
    default_part_count,
    default_row_group_size,
    even_sizes,
    regrouped,
    sizes_within,
)
from tiercel.store.manifest import read_json_object
from tiercel.store.ownership import files_except
from tiercel.store.processed import part_name
from tiercel.store.publishing import publish_folder, set_aside

# Parquet readers pass over names that begin with an underscore.
MARKER = "_tiercel_balance.json"


def rebalance(source: str, target: Path, parts: int | None = None, row_group_size: int | None = None) -> list[int]:
    """Returns the parts' row counts."""
    files = table_files(source, Table())
    if (found := format_of(files, Table())) != "parquet":
        raise InputError(f"{redact(source)} holds {found}, not Parquet. `tiercel preprocess` reads other formats.")
    _check_target(target, files)
    data = WholeRows(files)
    parts = parts or default_part_count(data.rows)
    if parts > data.rows:
        raise InputError(f"{redact(source)} has {data.rows:,} rows, too few for {parts:,} parts. Lower `--parts`.")
    sizes = even_sizes(data.rows, parts)
    plan = [sizes_within(size, row_group_size or default_row_group_size(data.bytes_per_row)) for size in sizes]
    groups = regrouped(data.tables(), [size for part in plan for size in part])
    with publish_folder(target, _foreign_files) as folder, progress.step("Balancing", data.rows) as advance:
        for number, part in enumerate(plan):
            with pq.ParquetWriter(folder / part_name(number), data.schema) as writer:
                for size in part:
                    writer.write_table(next(groups), size)
                    advance(size)
        for name, content in schema_files(files).items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_bytes(content)
        (folder / MARKER).write_text(json.dumps({"format_version": 1, "files": _contents(folder)}, indent=1))
    return sizes


def _contents(folder: Path) -> list[str]:
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if not path.is_dir())


def _check_target(target: Path, files: Sequence[SourceFile]) -> None:
    place = target.resolve()
    if any(not file.remote and place in Path(file.path).resolve().parents for file in files):
        raise InputError(f"{target} holds the input, which would be lost. Name another folder.")
    if target.exists() and not target.is_dir():
        raise InputError(f"{target} is a file. Name a new folder.")
    for folder in (target, set_aside(place)):
        if others := _foreign_files(folder):
            name = others[0].relative_to(folder)
            raise InputError(f"{folder} holds {name}, which `tiercel balance` did not write. Name a new folder.")


def _foreign_files(folder: Path) -> list[Path]:
    listed = read_json_object(folder / MARKER).get("files")
    ours = {MARKER, *map(str, listed)} if isinstance(listed, list) else set()
    return files_except(folder, ours.__contains__)
