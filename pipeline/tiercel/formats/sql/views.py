"""Any table that Tiercel reads, as a view in DuckDB. Tiercel's own readers do the reading, so their rules hold."""

import re
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from tiercel import progress
from tiercel.formats import json_lines
from tiercel.formats.databases.interface import literal, quoted, write_parts
from tiercel.formats.files.source_file import SourceFile, reading
from tiercel.formats.raw import BadRow
from tiercel.formats.sql.text_types import TextType
from tiercel.formats.tables.bad_rows import BadRows
from tiercel.formats.tables.source import Source
from tiercel.values.arrow import as_mask, null_where
from tiercel.values.columns import Column, plain_name
from tiercel.values.parsing import single_values

_GLOB_SIGN = re.compile(r"[*?\[]")


@dataclass
class Views:
    """Makes the views of one query. What DuckDB cannot read in place is copied into `folder`."""

    connection: duckdb.DuckDBPyConnection
    folder: Path
    bad_rows: BadRows
    most_rows: int | None  # of each file that is copied
    in_place: list[str] = field(default_factory=list)

    def create(self, name: str, source: Source, ids: Iterable[str] = ()) -> None:
        """`ids` name the columns whose spelling has to stay."""
        types = {
            name: TextType.of(plain_name(name) in set(map(plain_name, ids)), source.options.csv.decimal)
            for name in source.names
        }
        with progress.step(f"Reading {Path(source.name).name}", len(source.files), "files") as advance:
            if source.format in ("csv", "excel", "tfrecord"):
                statement = self._of_text(source, types)
            else:
                statement = self._of_typed_files(source, types)
            advance(len(source.files))
        self.connection.execute(f"CREATE VIEW {quoted(name)} AS {statement}")

    def _of_text(self, source: Source, types: dict[str, TextType]) -> str:
        names = list({plain_name(name): name for name in reversed(source.names) if name}.values())[::-1]

        def tables() -> Iterator[pa.Table]:
            if source.format != "tfrecord":  # A file without rows still has its columns.
                yield pa.table({name: pa.nulls(0, pa.string()) for name in names})
            columns = {name: Column(name, "text", optional=source.format == "tfrecord") for name in names}
            stored = source.match(columns)
            for file in source.files:
                for batch in source.file_batches(file, columns, stored[file.path]):
                    self._set_aside(file, source, batch.malformed)
                    arrays = {name: _without_blanks(single_values(own)) for name, own in batch.columns.items()}
                    for name in (name for name, own in arrays.items() if own.type == pa.string()):
                        types[name].show(arrays[name])
                    yield pa.table({name: arrays[name] for name in names if name in arrays})

        files = _read_parquet(self._copied(tables()))
        typed = [name for name in names if types[name].name != "VARCHAR"]
        casts = ", ".join(f"CAST({quoted(name)} AS {types[name].name}) AS {quoted(name)}" for name in typed)
        return f"SELECT * {casts and f'REPLACE ({casts})'} FROM {files}"

    def _of_typed_files(self, source: Source, types: dict[str, TextType]) -> str:
        """Nested values stay nested. A Hive partition's values are text, and are typed as text is."""
        by_partition: dict[tuple[tuple[str, str | None], ...], list[SourceFile]] = defaultdict(list)
        for file in source.files[: self.most_rows and 100]:
            by_partition[tuple(file.partitions.items())].append(file)
            for name, value in file.partitions.items():
                types[name].show(pa.array([value], pa.string()))
        parts = []
        for partition, files in by_partition.items():
            values = {name: f"CAST({literal(own) if own else 'NULL'} AS {types[name].name})" for name, own in partition}
            scan = self._json(source, files) if source.format == "jsonl" else self._tables(source, files)
            others = f"COLUMNS(lambda name: name NOT IN ({', '.join(map(literal, values))}))" if values else "*"
            parts.append(f"SELECT {', '.join([others, *(f'{values[n]} AS {quoted(n)}' for n in values)])} FROM {scan}")
        return _union(parts)

    def _tables(self, source: Source, files: list[SourceFile]) -> str:
        if source.format == "parquet" and all(map(_can_be_read_in_place, files)):
            self.in_place += (paths := [str(Path(file.path).resolve()) for file in files])
            return _read_parquet(paths)

        def tables() -> Iterator[pa.Table]:
            for file in files:
                with reading(file.name):
                    yield from source.reader.tables(file)  # type: ignore[attr-defined]

        return _read_parquet(self._copied(tables()))

    def _json(self, source: Source, files: list[SourceFile]) -> str:
        """DuckDB would rewrite a UUID in lower case, and quote the text in a column of mixed types."""
        path, lines = Path(tempfile.mkdtemp(dir=self.folder)) / "rows.jsonl", 0
        with path.open("w", encoding="utf-8") as copy:
            for file in files:
                with reading(file.name):
                    for good, malformed in json_lines.checked_lines(file, source.options):
                        self._set_aside(file, source, malformed)
                        copy.writelines(f"{line}\n" for line in good)
                        if (lines := lines + len(good)) >= (self.most_rows or lines + 1):
                            break
        scan = f"read_json({literal(str(path))}, format = 'newline_delimited', hive_partitioning = false"
        guess = "sample_size = -1, dateformat = 'iso', timestampformat = 'iso', field_appearance_threshold = 0"
        found = self.connection.execute(f"DESCRIBE FROM {scan}, {guess}, map_inference_threshold = -1)").fetchall()
        as_text = r"\b(UUID|JSON|HUGEINT)\b(?=[\[,)]|$)"
        kinds = [f"{literal(name)}: {literal(re.sub(as_text, 'VARCHAR', kind))}" for name, kind, *_ in found]
        return f"{scan}, columns = {{{', '.join(kinds)}}})"

    def _copied(self, tables: Iterable[pa.Table]) -> list[Path]:
        def first_ones() -> Iterator[pa.Table]:
            rows = 0
            for table in tables:
                yield table
                if (rows := rows + len(table)) >= (self.most_rows or rows + 1):
                    return

        return write_parts(first_ones(), Path(tempfile.mkdtemp(dir=self.folder)))

    def _set_aside(self, file: SourceFile, source: Source, malformed: list[BadRow]) -> None:
        if not self.most_rows:  # A look at the first rows does not judge them.
            self.bad_rows.add(file.name, source.reader.ROW_WORD, malformed)


def _without_blanks(values: pa.Array) -> pa.Array:
    if values.type != pa.string():
        return values
    return null_where(values, as_mask(pc.equal(values, "")))


def _can_be_read_in_place(file: SourceFile) -> bool:
    return not file.remote and file.deleted_rows is None and not _GLOB_SIGN.search(str(Path(file.path).resolve()))


def _read_parquet(paths: Iterable[str | Path]) -> str:
    listed = ", ".join(literal(_GLOB_SIGN.sub(r"[\g<0>]", str(path))) for path in paths)
    return f"read_parquet([{listed}], union_by_name = true, hive_partitioning = false)"


def _union(parts: list[str]) -> str:
    """As a balanced tree, since DuckDB limits how deep a statement may be."""
    half = len(parts) // 2
    return f"({_union(parts[:half])}) UNION ALL BY NAME ({_union(parts[half:])})" if half else parts[0]
