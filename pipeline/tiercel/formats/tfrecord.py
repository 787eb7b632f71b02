"""TFRecord files of `tf.train.Example`, read without TensorFlow."""

import struct
from collections.abc import Collection, Iterator, Sequence
from functools import cache
from typing import Any

import google_crc32c
import pyarrow as pa
from google.protobuf import descriptor_pb2, message_factory
from google.protobuf.message import DecodeError

from tiercel.errors import InputError
from tiercel.formats.files.source_file import SourceFile
from tiercel.formats.files.streams import open_bytes
from tiercel.formats.raw import BadRow, RawBatch
from tiercel.job.schema import Table
from tiercel.values.columns import plain_name
from tiercel.values.limits import BLOCK_BYTES, MAX_LINE_BYTES, check_column_count

ROW_WORD = "record"
_HEADER = struct.Struct("<QI")  # the length and its checksum; the data and its checksum follow
_ELEMENT_TYPES = {"bytes_list": pa.binary(), "float_list": pa.float32(), "int64_list": pa.int64()}


def names(file: SourceFile, options: Table, expected: Collection[str]) -> list[str]:
    """The features of the first block, and of later ones for as long as an expected name has not turned up."""
    found: set[str] = set()
    wanted = {plain_name(name) for name in expected}
    for rows, _, _ in _blocks(file):
        found.update(*rows)
        check_column_count(found, file.name)
        if found and wanted <= {plain_name(name) for name in found}:
            break
    return sorted(found)


def batches(file: SourceFile, options: Table, wanted: Sequence[str]) -> Iterator[RawBatch]:
    """The `wanted` features, each as a list for every record."""
    for rows, numbers, malformed in _blocks(file):
        yield RawBatch({name: _column([row.get(name) for row in rows]) for name in wanted}, numbers, malformed)


def _column(features: list[Any]) -> pa.Array:
    kinds = [None if feature is None else feature.WhichOneof("kind") for feature in features]
    lists = [kind and getattr(feature, kind).value[:] for feature, kind in zip(features, kinds, strict=True)]
    filled = {kind for kind, values in zip(kinds, lists, strict=True) if kind and values}
    if len(filled) > 1:
        lists = [values and [v if isinstance(v, bytes) else repr(v).encode() for v in values] for values in lists]
    return pa.array(lists, pa.list_(_ELEMENT_TYPES[filled.pop()] if len(filled) == 1 else pa.binary()))


def _blocks(file: SourceFile) -> Iterator[tuple[list[Any], list[int], list[BadRow]]]:
    parse = _example_class().FromString
    rows, numbers, malformed, size = [], [], [], 0
    for number, (data, checksum) in enumerate(_records(file), 1):
        try:
            if _checksum(data) != checksum:
                raise DecodeError("its checksum is wrong")
            rows.append(parse(data).features.feature)
            numbers.append(number)
        except DecodeError as error:
            malformed.append(BadRow(number, f"not a whole tf.train.Example ({error}). Export it again", data.hex()))
        size += len(data) + _HEADER.size
        if size > BLOCK_BYTES:
            yield rows, numbers, malformed
            rows, numbers, malformed, size = [], [], [], 0
    yield rows, numbers, malformed


def _records(file: SourceFile) -> Iterator[tuple[bytes, int]]:
    with open_bytes(file) as stream:
        number = 0
        while header := stream.read(_HEADER.size):
            number += 1
            length, checksum = _HEADER.unpack(header.ljust(_HEADER.size, b"\0"))
            whole = checksum == _checksum(header[:8])
            if whole and length > MAX_LINE_BYTES:
                limit = f"{MAX_LINE_BYTES // 2**20} MiB"
                raise InputError(
                    f"{file.name}, record {number:,} is larger than {limit}, the limit. Export less of it."
                )
            if not whole or len(body := stream.read(length + 4)) < length + 4:
                raise InputError(f"{file.name}, record {number:,} is cut off or damaged. Export the file again.")
            yield body[:-4], int.from_bytes(body[-4:], "little")


def _checksum(data: bytes) -> int:
    """TFRecord rotates and offsets the CRC-32C."""
    crc = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


@cache
def _example_class() -> Any:
    """The wire layout of `tf.train.Example`, under a package name of our own."""
    field = descriptor_pb2.FieldDescriptorProto
    proto = descriptor_pb2.FileDescriptorProto(name="tiercel/example.proto", package="tiercel", syntax="proto3")
    feature = proto.message_type.add(name="Feature")
    feature.oneof_decl.add(name="kind")
    element_types = (field.TYPE_BYTES, field.TYPE_FLOAT, field.TYPE_INT64)
    for number, (name, element) in enumerate(zip(_ELEMENT_TYPES, element_types, strict=True), 1):
        values = proto.message_type.add(name=f"List{number}")
        values.field.add(name="value", number=1, type=element, label=field.LABEL_REPEATED)
        feature.field.add(name=name, number=number, type_name=f".tiercel.List{number}", oneof_index=0)
    features = proto.message_type.add(name="Features")
    entry = features.nested_type.add(name="FeatureEntry", options={"map_entry": True})
    entry.field.add(name="key", number=1, type=field.TYPE_STRING)
    entry.field.add(name="value", number=2, type_name=".tiercel.Feature")
    features.field.add(name="feature", number=1, type_name=".tiercel.Features.FeatureEntry", label=field.LABEL_REPEATED)
    proto.message_type.add(name="Example").field.add(name="features", number=1, type_name=".tiercel.Features")
    return message_factory.GetMessages([proto])["tiercel.Example"]
