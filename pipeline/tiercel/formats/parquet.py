"""Parquet files: as pieces that are read in place, or as a stream of batches."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tiercel.formats.files.source_file import SourceFile, reading
from tiercel.formats.nested import flat_names, flattened, in_lists_like
from tiercel.formats.raw import RawBatch
from tiercel.job.schema import Table
from tiercel.values.arrow import is_list
from tiercel.values.columns import Column
from tiercel.values.ids import uuid_text
from tiercel.values.limits import PIECE_ROWS, PIECE_VALUES
from tiercel.values.parsing import convert
from tiercel.values.times import TimeRule

ROW_WORD = "row"


@dataclass(frozen=True)
class Piece:
    """Consecutive row groups of one local file."""

    path: str
    row_groups: tuple[int, ...]
    first_row: int
    rows: int
    columns: Mapping[str, Column]  # by output name
    stored_as: Mapping[str, str]  # output name to the file's name; a column that it lacks is left out
    partitions: Mapping[str, str | None] = field(default_factory=dict)
    time_rules: Mapping[str, TimeRule] = field(default_factory=dict)
    typed: bool = False  # we wrote the file, after applying the value rules
    name: str = ""  # for messages, if that is not its path

    def read(self, names: Sequence[str] | None = None) -> pa.Table:
        """The named columns, or all, under the value rules."""
        names = list(self.columns if names is None else names)
        stored = {self.stored_as[name] for name in names if name in self.stored_as} - set(self.partitions)
        ids = {self.stored_as.get(name) for name in names if self.columns[name].kind in ("id", "id_list")}
        with reading(self.path):
            metadata = pq.read_metadata(self.path)
            leaves = [metadata.schema.column(index) for index in leaf_indices(metadata, stored & ids)]
            words = [leaf.path for leaf in leaves if leaf.logical_type.type == "STRING"]
            with open_parquet(self.path, metadata=metadata, read_dictionary=words) as file:
                # One group at a time: Arrow cannot read lists of dictionaries across groups.
                groups = [file.read_row_group(group, sorted(stored), use_threads=False) for group in self.row_groups]
        raw = _flat_columns(pa.concat_tables(groups), stored, metadata)
        return pa.table({name: self._typed(name, raw) for name in names})

    def _typed(self, name: str, raw: Mapping[str, pa.Array]) -> pa.Array:
        stored = self.stored_as.get(name, "")
        if self.typed:
            return raw[stored]
        array = raw[stored] if stored in raw else constant(self.partitions.get(stored), self.rows)
        return convert(array, self.columns[name], self.name or self.path, self.first_row, self.time_rules.get(name))


def constant(value: str | None, rows: int) -> pa.Array:
    """A column that repeats one value."""
    return pa.nulls(rows) if value is None else pa.repeat(value, rows)


def names(file: SourceFile, options: Table, expected: Collection[str]) -> list[str]:
    """The file's columns. A nested field is `outer.inner`, in a struct or in a list of structs."""
    with file.open() as stream:
        return list(flat_names(open_parquet(stream).schema_arrow))


def batches(file: SourceFile, options: Table, wanted: Sequence[str]) -> Iterator[RawBatch]:
    """The `wanted` columns in their stored types."""
    with file.open() as stream:
        parquet = open_parquet(stream)
        metadata, stored_in = parquet.metadata, flat_names(parquet.schema_arrow)
    for table, numbers in stored_tables(file, list(dict.fromkeys(stored_in[name] for name in wanted))):
        yield RawBatch(_flat_columns(table, wanted, metadata), numbers.tolist())


def tables(file: SourceFile) -> Iterator[pa.Table]:
    """The live rows as they are stored."""
    with file.open() as stream:
        yield open_parquet(stream).schema_arrow.empty_table()
    yield from (table for table, _ in stored_tables(file))


def stored_tables(file: SourceFile, wanted: list[str] | None = None) -> Iterator[tuple[pa.Table, np.ndarray]]:
    """The file's live rows and their numbers, in tables of bounded size however large its row groups are."""
    with file.open() as stream:
        parquet = open_parquet(stream, buffer_size=2**20)
        metadata, row = parquet.metadata, 1
        leaves = list(range(metadata.num_columns)) if wanted is None else leaf_indices(metadata, wanted)
        for group in range(metadata.num_row_groups):
            rows, values = _group_size(metadata, group, leaves)
            size = max(1, min(PIECE_ROWS, rows * PIECE_VALUES // max(2 * values, 1)))
            for batch in parquet.iter_batches(size, [group], wanted, use_threads=False) if rows else ():
                table, numbers = pa.Table.from_batches([batch]), np.arange(row, row + len(batch))
                row += len(batch)
                if file.deleted_rows is not None:
                    live = ~np.isin(numbers - 1, file.deleted_rows)
                    table, numbers = table.filter(pa.array(live)), numbers[live]
                yield table, numbers


def plan_pieces(path: str, wanted: Collection[str]) -> list[tuple[tuple[int, ...], int, int]] | None:
    """Each piece's row groups, first row and row count. None if the file cannot be read in place."""
    metadata = pq.read_metadata(path)
    stored_in = flat_names(metadata.schema.to_arrow_schema())
    if any(stored_in.get(name, name) != name for name in wanted):
        return None
    leaves = leaf_indices(metadata, wanted)
    plans: list[tuple[tuple[int, ...], int, int]] = []
    row, held = 1, 0
    for group in range(metadata.num_row_groups):
        rows, values = _group_size(metadata, group, leaves)
        if rows > PIECE_ROWS or values > PIECE_VALUES:
            return None
        if plans and rows and plans[-1][2] + rows <= PIECE_ROWS and held + values <= PIECE_VALUES:
            groups, first, count = plans[-1]
            plans[-1], held = ((*groups, group), first, count + rows), held + values
        elif rows:
            plans.append(((group,), row, rows))
            held = values
        row += rows
    return plans


def leaf_indices(metadata: pq.FileMetaData, wanted: Collection[str | None]) -> list[int]:
    """The physical columns that hold the `wanted` ones."""
    wanted = set(wanted)
    paths = (metadata.schema.column(index).path for index in range(metadata.num_columns))
    return [index for index, path in enumerate(paths) if not wanted.isdisjoint(_with_parents(path))]


def _with_parents(name: str) -> Iterator[str]:
    """`a`, `a.b` and `a.b.c`, for `a.b.c`."""
    return accumulate(name.split("."), "{}.{}".format)


def open_parquet(source: str | IO[bytes], **options: object) -> pq.ParquetFile:
    """Spark's INT96 times are read as microseconds: nanoseconds overflow outside the years 1677 to 2262."""
    return pq.ParquetFile(source, coerce_int96_timestamp_unit="us", **options)


def _group_size(metadata: pq.FileMetaData, group: int, leaves: list[int]) -> tuple[int, int]:
    """Rows, and values: long text counts as one value for every 16 bytes."""
    details = metadata.row_group(group)
    chunks = [details.column(leaf) for leaf in leaves]
    return details.num_rows, sum(max(chunk.num_values, chunk.total_uncompressed_size // 16) for chunk in chunks)


def _flat_columns(table: pa.Table, wanted: Collection[str], metadata: pq.FileMetaData) -> dict[str, pa.Array]:
    columns = flattened(table)
    leaves = (metadata.schema.column(index) for index in range(metadata.num_columns))
    with_uuids = {next(_with_parents(leaf.path)) for leaf in leaves if leaf.logical_type.type == "UUID"}
    return {name: _uuid_text(columns[name]) if name.split(".")[0] in with_uuids else columns[name] for name in wanted}


def _uuid_text(array: pa.Array) -> pa.Array:
    if is_list(array.type):
        return in_lists_like(array, _uuid_text(array.flatten()))
    stored = array.storage if isinstance(array, pa.ExtensionArray) else array
    if stored.type != pa.binary(16):
        return array
    return uuid_text(stored)
