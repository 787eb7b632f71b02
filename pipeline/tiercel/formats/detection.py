"""Which format a path holds. The content decides, not the file's ending."""

import importlib
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Protocol, cast

from tiercel.errors import InputError
from tiercel.formats.delta import is_delta, live_files
from tiercel.formats.files.listing import SourceFile, find_files, reading
from tiercel.formats.files.streams import open_bytes, text_blocks
from tiercel.formats.raw import RawBatch
from tiercel.job.schema import Table

_MODULES = {"csv": "csv.delimited", "jsonl": "json_lines", "parquet": "parquet", "tfrecord": "tfrecord"}
_NOT_READ = {
    rb"PK\x03\x04": "a zip archive or a workbook. Unpack it, or save it as CSV",
    rb"\xd0\xcf\x11\xe0": "an Excel workbook. Save it as CSV",
    rb"Obj\x01|ORC[\x00-\x1f]|ARROW1": "an Avro, ORC or Arrow file. Export it as Parquet",
    rb"SQLite format 3": "a database. Export the table as Parquet or CSV",
    rb"(?i)\s*<(!doctype|html|\?xml)": "a web page or XML, perhaps from a failed download. Fetch the data again",
    rb"version https://git-lfs": "a Git LFS pointer. Run `git lfs pull`",
}
# An array, or objects after a comment, count too: the JSON reader says best what is wrong with them.
_JSON_START = rb'((#|//|```).*\n)*\s*((\[\s*)?\{\s*("[^"]*"\s*:|\})|[\[{]\s*$)'


class Reader(Protocol):
    """What each format's module provides."""

    ROW_WORD: str

    def names(self, file: SourceFile, options: Table, expected: Collection[str]) -> list[str]: ...

    def batches(self, file: SourceFile, options: Table, wanted: Sequence[str]) -> Iterator[RawBatch]: ...


def reader_for(format_name: str) -> Reader:
    return cast(Reader, importlib.import_module(f"tiercel.formats.{_MODULES[format_name]}"))


def table_files(path: str, options: Table) -> list[SourceFile]:
    if options.format == "delta" or (options.format in (None, "parquet") and is_delta(path)):
        return live_files(path)
    return find_files(path)


def format_of(files: Sequence[SourceFile], options: Table) -> str:
    if options.format:
        return options.format if options.format in _MODULES else "parquet"
    examples = {found: file.name for file in reversed(files) if (found := _sniff(file, options))}
    if len(examples) > 1:
        kinds = " and ".join(f"{name} is {found}" for found, name in sorted(examples.items()))
        raise InputError(f"A table's files must have one format, but {kinds}. Choose with a glob, such as `*.parquet`.")
    return next(iter(examples), "csv")


def _sniff(file: SourceFile, options: Table) -> str | None:
    with reading(file.name):
        with open_bytes(file) as stream:
            start = stream.read(64)
        if not start:
            return None
        if re.match(rb"PAR1[\x00-\x1f]", start):
            return "parquet"
        if re.match(rb"(?s).{4}\0\0\0\0.{4}(\n|\xd8\xea\x82\xa2)", start):  # a length, its checksum, an Example
            return "tfrecord"
        if what := next((what for magic, what in _NOT_READ.items() if re.match(magic, start)), None):
            raise InputError(f"{file.name} is {what}.")
        text = next((block for _, block in text_blocks(file, options.csv.encoding, 2**12) if block.strip()), b"")
    return "jsonl" if re.match(_JSON_START, text) else "csv"
