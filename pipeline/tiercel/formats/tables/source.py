"""A table's files, with their format and the columns that each of them holds."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from tiercel import progress
from tiercel.errors import InputError
from tiercel.formats.detection import format_of, reader_for, table_files
from tiercel.formats.excel import with_sheet
from tiercel.formats.files.source_file import SourceFile, reading
from tiercel.formats.parquet import constant
from tiercel.formats.raw import RawBatch
from tiercel.formats.sql.results import is_queried, result_of
from tiercel.formats.tables.unfolding import unfolded
from tiercel.job.redaction import redact
from tiercel.job.schema import Table
from tiercel.values.columns import Column, find_name, missing_column
from tiercel.values.limits import check_column_count
from tiercel.values.parsing import single_values
from tiercel.values.times import TimeRule, settle_rule


class Source:
    """Opening one reads only headers, unless it has a query. `expected` are names that they probably hold."""

    def __init__(self, path: str, options: Table | None, expected: Collection[str] = ()) -> None:
        self.name, self.options, self.bad_rows = redact(path), options or Table(), None
        if is_queried(path, self.options):
            result = result_of(path, self.options)
            self.name, self.files, self.bad_rows = result.files[0].name, result.files, result.bad_rows
            self.options = self.options.model_copy(update={"format": "parquet", "sheet": None})
        else:
            self.files = table_files(path, self.options)
        self.format = format_of(self.files, self.options)
        self.reader = reader_for(self.format)
        expected = expected or self.options.declared_columns
        if self.format == "excel":
            with reading(self.name):
                self.files = [with_sheet(file, self.options, expected) for file in self.files]
        elif self.options.sheet is not None:
            raise InputError(f"`sheet` is unused, as {self.name} is not a workbook. Remove it.")
        self._names = {file.path: self._names_in(file, expected) for file in self.files}

    @property
    def names(self) -> list[str]:
        """Each name that some file has."""
        return list(dict.fromkeys(name for names in self._names.values() for name in names))

    def match(self, columns: Mapping[str, Column]) -> dict[str, dict[str, str]]:
        """For each file's path, its own name for each wanted column that it has."""
        stored: dict[str, dict[str, str]] = {file.path: {} for file in self.files}
        lists = [column.name for column in columns.values() if column.kind == "position"]
        if unfold := getattr(self.options, "unfold", None):
            lists.append(unfold.column)
        for output, column in columns.items():
            lacking = []
            for file in self.files:
                if (name := self._find(column.name, file, lists)) is not None:
                    stored[file.path][output] = name
                elif self._names[file.path]:
                    lacking.append(file)
            if column.optional or not lacking:
                continue
            if not any(output in names for names in stored.values()):
                may_lack_header = self.format == "csv" and not self.options.csv.columns
                raise missing_column(column.name, self.names, self.name, may_lack_header)
            # Typed formats gain columns over time. Among text files, one with other columns is another table.
            if self.format in ("csv", "excel"):
                raise missing_column(column.name, self._names[lacking[0].path], lacking[0].name)
            progress.say(
                f"{len(lacking):,} files, such as {lacking[0].name}, have no {column.name!r}: it is null there"
            )
        return stored

    def batches(self, columns: Mapping[str, Column]) -> Iterator[RawBatch]:
        """The rows of all the files, not yet typed. A column that a file lacks is left out of its batches."""
        stored = self.match({output: replace(column, optional=True) for output, column in columns.items()})
        for file in self.files:
            yield from self.file_batches(file, columns, stored[file.path])

    def file_batches(
        self, file: SourceFile, columns: Mapping[str, Column], stored_as: Mapping[str, str]
    ) -> Iterator[RawBatch]:
        """One file's rows under the output names, unfolded, with the values of its Hive partition."""
        wanted = [name for name in dict.fromkeys(stored_as.values()) if name not in file.partitions]
        with reading(file.name):
            for batch in self.reader.batches(file, self.options, wanted) if self._names[file.path] else ():
                partitions = {name: constant(value, len(batch.numbers)) for name, value in file.partitions.items()}
                arrays = batch.columns | partitions
                renamed = {output: arrays[name] for output, name in stored_as.items()}
                yield from unfolded(replace(batch, columns=renamed), columns, stored_as)

    def time_rule(self, output: str, columns: Mapping[str, Column]) -> TimeRule:
        """How the times of one of the `columns` are read, in all the files."""
        batches = (batch for batch in self.batches(columns) if output in batch.columns)
        with reading(self.name):
            return settle_rule(columns[output].time, (single_values(batch.columns[output]) for batch in batches))

    def _find(self, wanted: str, file: SourceFile, lists: list[str]) -> str | None:
        """Once `items` is unfolded, `items.price` may be called `price`."""
        inside = [f"{outer}.{wanted}" for name in lists for outer in (name, name.rpartition(".")[0])]
        found = (find_name(name, self._names[file.path], file.name) for name in (wanted, *inside))
        return next((name for name in found if name is not None), None)

    def _names_in(self, file: SourceFile, expected: Collection[str]) -> list[str]:
        with reading(file.name):
            names = self.reader.names(file, self.options, expected)
        check_column_count(names, file.name)
        return [*names, *(name for name in file.partitions if name not in names)] if names else []
