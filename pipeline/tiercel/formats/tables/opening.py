"""Any input as typed pieces of bounded size."""

import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa

from tiercel import progress
from tiercel.formats.files.source_file import reading
from tiercel.formats.parquet import Piece, plan_pieces
from tiercel.formats.tables.conversion import Converter
from tiercel.formats.tables.source import Source
from tiercel.job.schema import Table
from tiercel.values.columns import Column

__all__ = ["OpenTable", "Piece", "column_names", "open_table"]


@dataclass(frozen=True)
class OpenTable:
    """A table that can be read again and again, a piece at a time."""

    pieces: list[Piece]  # in file order
    bad_rows: int = 0
    bad_rows_file: Path | None = None  # JSON Lines, under the scratch folder

    @property
    def rows(self) -> int:
        """Without the bad ones."""
        return sum(piece.rows for piece in self.pieces)

    def batches(self) -> Iterator[pa.Table]:
        """Each piece's rows."""
        return (piece.read() for piece in self.pieces)


def column_names(path: str, options: Table | None) -> list[str]:
    """As the files spell them; `columns.find_name` says which of them a job's name means."""
    return Source(path, options).names


def open_table(path: str, columns: Mapping[str, Column], options: Table | None, scratch: Path) -> OpenTable:
    """`columns` is keyed by output name. Local Parquet is read in place; the rest is converted under `scratch`."""
    source = Source(path, options, [column.name for column in columns.values()])
    columns = {name: replace(column, decimal=source.options.csv.decimal) for name, column in columns.items()}
    stored = source.match(columns)
    rules = {name: source.time_rule(name, columns) for name, column in columns.items() if column.kind == "time"}
    scratch.mkdir(parents=True, exist_ok=True)
    converter = Converter(source, columns, rules, Path(tempfile.mkdtemp(prefix="source-", dir=scratch)).resolve())
    pieces: list[Piece] = []
    with progress.step(f"Reading {Path(source.name).name}", len(source.files), "files") as advance:
        for file in source.files:
            stored_as, plans = stored[file.path], None
            unfolds = any(columns[name].kind == "position" for name in stored_as)
            keeps_its_rows = file.deleted_rows is None and not source.options.max_bad_rows and not unfolds
            if source.format == "parquet" and keeps_its_rows and not file.remote:
                with reading(file.name):
                    plans = plan_pieces(file.path, stored_as.values())
            if plans is None:
                pieces += converter.convert(file, stored_as)
            else:
                pieces += converter.flush()
                details = columns, stored_as, file.partitions, rules
                pieces += [Piece(file.path, *plan, *details, name=file.name) for plan in plans]  # type: ignore[arg-type]
            advance(1)
    pieces += converter.flush()
    bad_rows = converter.bad_rows
    return OpenTable(pieces, bad_rows.count, bad_rows.file if bad_rows.count else None)
