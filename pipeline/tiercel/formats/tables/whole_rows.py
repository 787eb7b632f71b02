"""Parquet files with all their columns as stored, under one schema: for copying, where no value rule applies."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from tiercel.errors import InputError
from tiercel.formats.files.source_file import SourceFile, reading
from tiercel.formats.parquet import constant, open_parquet, stored_tables
from tiercel.values.arrow import is_list, matches


class WholeRows:
    """The files' common `schema`, their `rows`, and about how many `bytes_per_row` they take."""

    def __init__(self, files: Sequence[SourceFile]) -> None:
        self._files = files
        self.rows = stored_bytes = 0
        fields: dict[str, pa.Field] = {}
        for file in files:
            with reading(file.name), file.open() as stream:
                parquet = open_parquet(stream)
                metadata, schema = parquet.metadata, parquet.schema_arrow
            self.rows += metadata.num_rows - (0 if file.deleted_rows is None else len(file.deleted_rows))
            stored_bytes += sum(metadata.row_group(group).total_byte_size for group in range(metadata.num_row_groups))
            for field in schema if metadata.num_rows else ():
                kind = _wider(fields.get(field.name, field).type, field.type)
                if kind is None:
                    raise InputError(
                        f"{file.name} stores {field.name!r} as {field.type}, and an earlier file as "
                        f"{fields[field.name].type}. Write all files with one type for it."
                    )
                fields[field.name] = field.with_type(kind).with_nullable(True)
        for key in dict.fromkeys(key for file in files for key in file.partitions):
            values = pa.array([file.partitions.get(key) for file in files], pa.string()).drop_null()
            whole = matches(values, r"^(0|-?[1-9]\d{0,17})$").all()
            fields.setdefault(key, pa.field(key, pa.int64() if whole else pa.string()))
        # pandas' notes on the old files' index would be wrong for the new ones, so no metadata is kept.
        self.schema = pa.schema(field for name, field in fields.items() if not name.startswith("__null_dask_index"))
        self.bytes_per_row = max(stored_bytes // max(self.rows, 1), 4 * len(fields))

    def tables(self) -> Iterator[pa.Table]:
        """All the live rows, in order."""
        for file in self._files:
            with reading(file.name):
                for table, _ in stored_tables(file):
                    yield pa.table([_column(table, field, file) for field in self.schema], schema=self.schema)


def _column(table: pa.Table, field: pa.Field, file: SourceFile) -> pa.Array | pa.ChunkedArray:
    if field.name in table.column_names:
        column = table[field.name]
        return column if column.type == field.type else column.cast(field.type)
    value = file.partitions.get(field.name)
    return pa.nulls(len(table), field.type) if value is None else constant(value, len(table)).cast(field.type)


def _wider(first: pa.DataType, second: pa.DataType) -> pa.DataType | None:
    """A type for the values of both. A value that it would change fails the cast later."""
    if first == second or pa.types.is_null(second):
        return first
    if pa.types.is_null(first):
        return second
    if pa.types.is_dictionary(first) or pa.types.is_dictionary(second):
        return _wider(*(kind.value_type if pa.types.is_dictionary(kind) else kind for kind in (first, second)))
    if is_list(first) and is_list(second):
        element = _wider(first.value_type, second.value_type)
        return None if element is None else pa.list_(element)
    if {first, second} == {pa.string(), pa.large_string()}:
        return pa.large_string()
    if pa.types.is_timestamp(first) and pa.types.is_timestamp(second) and first.tz == second.tz:
        return max(first, second, key=lambda kind: ("s", "ms", "us", "ns").index(kind.unit))
    if all(pa.types.is_integer(kind) or pa.types.is_floating(kind) for kind in (first, second)):
        return pa.from_numpy_dtype(np.promote_types(first.to_pandas_dtype(), second.to_pandas_dtype()))
    return None
