"""Avro container files, which fastavro decodes."""

from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from typing import Any

import fastavro
import pyarrow as pa

from tiercel.errors import InputError
from tiercel.formats.files.source_file import SourceFile
from tiercel.formats.nested import flat_batches, flat_names, outer_names
from tiercel.formats.raw import RawBatch
from tiercel.job.schema import Table

ROW_WORD = "record"
_RECORDS_AT_ONCE = 32_768
_TYPES = {"boolean": pa.bool_(), "int": pa.int64(), "long": pa.int64(), "float": pa.float32(), "double": pa.float64()}
_TYPES |= {"bytes": pa.binary(), "fixed": pa.binary(), "date": pa.date32(), "timestamp": pa.timestamp("us")}


def names(file: SourceFile, options: Table, expected: Collection[str]) -> list[str]:
    """The fields of the file's records."""
    return list(flat_names(next(tables(file)).schema))


def batches(file: SourceFile, options: Table, wanted: Sequence[str]) -> Iterator[RawBatch]:
    """The `wanted` fields in their stored types."""
    return flat_batches(tables(file, wanted), wanted)


def tables(file: SourceFile, wanted: Sequence[str] = ()) -> Iterator[pa.Table]:
    """The records, with all fields unless some are `wanted`."""
    with file.open() as stream:
        records: Any = fastavro.reader(stream)
        record = _arrow_type(records.writer_schema, {})
        if not pa.types.is_struct(record):
            raise InputError(f"{file.name} holds single values, and not records with named fields. Export it again.")
        kept = outer_names((field.name for field in record), wanted)
        schema = pa.schema(field for field in record if field.name in kept or not kept)
        yield schema.empty_table()
        while rows := list(islice(records, _RECORDS_AT_ONCE)):
            yield pa.table([_column([row[own.name] for row in rows], own.type) for own in schema], schema=schema)


def _arrow_type(schema: Any, named: dict[str, pa.DataType]) -> pa.DataType:
    """What Arrow has no type for is text: an enum, a UUID, a union of several types, or a record inside itself."""
    if isinstance(schema, list):
        kinds = {_arrow_type(own, named) for own in schema if own != "null"}
        return kinds.pop() if len(kinds) == 1 else pa.string()
    if isinstance(schema, str):
        return named.get(schema.rpartition(".")[2]) or _TYPES.get(schema, pa.string())
    if schema["type"] == "record":
        kind = pa.struct({field["name"]: _arrow_type(field["type"], named) for field in schema["fields"]})
        return named.setdefault(schema["name"].rpartition(".")[2], kind)
    if schema["type"] == "array":
        return pa.list_(_arrow_type(schema["items"], named))
    if schema["type"] == "map":
        return pa.map_(pa.string(), _arrow_type(schema["values"], named))
    logical = schema.get("logicalType", "").removeprefix("local-")
    if logical in ("decimal", "uuid") or logical.startswith("time-"):
        return pa.string()
    is_decoded = logical in ("date", "timestamp-millis", "timestamp-micros")
    return _TYPES[logical.partition("-")[0]] if is_decoded else _arrow_type(schema["type"], named)


def _column(values: list[Any], kind: pa.DataType) -> pa.Array:
    try:
        return pa.array(values, kind)
    except (pa.ArrowException, TypeError):
        return pa.array([_fitted(value, kind) for value in values], kind)


def _fitted(value: Any, kind: pa.DataType) -> Any:
    if value is None:
        return None
    if pa.types.is_struct(kind):
        return {field.name: _fitted(value[field.name], field.type) for field in kind}
    if pa.types.is_map(kind):
        return [(key, _fitted(own, kind.item_type)) for key, own in value.items()]
    if pa.types.is_list(kind):
        return [_fitted(element, kind.value_type) for element in value]
    return str(value) if kind == pa.string() else value
