"""A table's files, with their format and the columns that each of them holds."""

from collections.abc import Collection, Iterator, Mapping

import pyarrow as pa

from tiercel import progress
from tiercel.formats.detection import format_of, reader_for, table_files
from tiercel.formats.files.listing import SourceFile, reading
from tiercel.formats.parquet import constant
from tiercel.formats.raw import RawBatch
from tiercel.job.features import KINDS
from tiercel.job.redaction import redact
from tiercel.job.schema import Entity, Events, Table
from tiercel.values.columns import Column, find_name, missing_column
from tiercel.values.limits import check_column_count
from tiercel.values.parsing import single_values
from tiercel.values.times import TimeRule, settle_rule


class Source:
    def __init__(self, path: str, options: Table | None, expected: Collection[str] = ()) -> None:
        self.name = redact(path)
        self.options = options or Table()
        self.files = table_files(path, self.options)
        self.format = format_of(self.files, self.options)
        self.reader = reader_for(self.format)
        expected = expected or _declared_names(self.options)
        self._names = {file.path: self._names_in(file, expected) for file in self.files}

    @property
    def names(self) -> list[str]:
        """Each name that some file has."""
        return list(dict.fromkeys(name for names in self._names.values() for name in names))

    def match(self, columns: Mapping[str, Column]) -> dict[str, dict[str, str]]:
        """For each file's path, its own name for each wanted column that it has."""
        stored: dict[str, dict[str, str]] = {file.path: {} for file in self.files}
        for output, column in columns.items():
            lacking = []
            for file in self.files:
                if (name := find_name(column.name, self._names[file.path], file.name)) is not None:
                    stored[file.path][output] = name
                elif self._names[file.path]:
                    lacking.append(file)
            if column.optional or not lacking:
                continue
            if not any(output in names for names in stored.values()):
                raise missing_column(
                    column.name, self.names, self.name, self.format == "csv" and not self.options.csv.columns
                )
            # Typed formats gain columns over time. Among text files, one with other columns is another table.
            if self.format == "csv":
                raise missing_column(column.name, self._names[lacking[0].path], lacking[0].name)
            progress.say(
                f"{len(lacking):,} files, such as {lacking[0].name}, have no {column.name!r}: it is null there"
            )
        return stored

    def raw_batches(self, file: SourceFile, stored_as: Mapping[str, str]) -> Iterator[RawBatch]:
        """The file's rows under the output names, with the values of its Hive partition."""
        wanted = [name for name in dict.fromkeys(stored_as.values()) if name not in file.partitions]
        with reading(file.name):
            for batch in self.reader.batches(file, self.options, wanted) if self._names[file.path] else ():
                rows = len(batch.numbers)
                columns = {
                    output: constant(file.partitions[name], rows) if name in file.partitions else batch.columns[name]
                    for output, name in stored_as.items()
                }
                yield RawBatch(columns, batch.numbers, batch.malformed)

    def time_rule(self, output: str, column: Column, stored: Mapping[str, Mapping[str, str]]) -> TimeRule:
        def arrays() -> Iterator[pa.Array]:
            for file in self.files:
                if output in stored[file.path]:
                    yield from (
                        single_values(batch.columns[output]) for batch in self.raw_batches(file, stored[file.path])
                    )

        with reading(self.name):
            return settle_rule(column.time, arrays())

    def _names_in(self, file: SourceFile, expected: Collection[str]) -> list[str]:
        with reading(file.name):
            names = self.reader.names(file, self.options, expected)
        check_column_count(names, file.name)
        return [*names, *(name for name in file.partitions if name not in names)] if names else []


def _declared_names(options: Table) -> list[str]:
    names = [name for kind in KINDS for name in getattr(options, kind)]
    if isinstance(options, Entity):
        names.append(options.id)
    if isinstance(options, Events):
        names += [part.column for part in (options.time, *options.label) if part]
    return names
