"""Which format a path holds. The content decides, not the file's ending."""

import importlib
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Protocol, cast

from tiercel.errors import InputError
from tiercel.formats.delta import LOG, is_delta, live_files, part_by_table
from tiercel.formats.excel import is_workbook
from tiercel.formats.files.copies import without_copies
from tiercel.formats.files.listing import find_files
from tiercel.formats.files.source_file import SourceFile, reading
from tiercel.formats.files.streams import open_bytes, text_blocks
from tiercel.formats.raw import RawBatch
from tiercel.job.redaction import redact
from tiercel.job.schema import Table

_FM = "format, whose numbered features do not say which is the user or the item. Give the table that it was made from"
_MODULES = {
    "arrow": "arrow_ipc",
    "avro": "avro",
    "csv": "csv.delimited",
    "excel": "excel",
    "jsonl": "json_lines",
    "orc": "orc",
    "parquet": "parquet",
    "tfrecord": "tfrecord",
}
_FIRST_BYTES = {
    "parquet": rb"PAR1[\x00-\x1f]",
    "orc": rb"(?s)ORC.{0,12}[\x00-\x08]|ORC\n\x0b",
    "avro": rb"Obj\x01",
    "arrow": rb"ARROW1\0\0|\xff\xff\xff\xff",
}
_NOT_READ = {
    b"|".join([rb"PAR1[\x00-\x1f]|Obj\x01|ARROW1\0|PK\x03\x04|\xd0\xcf\x11\xe0", rb"ORC[\x00-\x08]"]): (
        "a binary table, a workbook or an archive, compressed again. Unpack it"
    ),
    rb"FEA1": "in the first version of Feather. Save it as version 2, or as Parquet",
    rb"(?s).{257}ustar[ \0]": "a tar archive. Unpack it",
    rb"SQLite format 3": "a database. Name it by itself under `database`, with a `query`",
    rb"[-+]?[\d.]+([ \t]+(?!\d\d?:\d\d:\d\d\s)\d+:\d+:[-+\d.eE]+){2}": f"in libffm's {_FM}",
    rb"(#.*\n)*[-+]?[\d.]+([ \t]+(qid|\d+):[-+\d.eE]+){2,}[ \t]*(#|\r?\n|\d*:?$)": f"in libfm's or libsvm's {_FM}",
    rb"(?i)\s*<(!doctype|html|\?xml)": "a web page or XML, perhaps from a failed download. Fetch the data again",
    rb"version https://git-lfs": "a Git LFS pointer. Run `git lfs pull`",
}
# An array, or objects after a comment, count too: the JSON reader says best what is wrong with them.
_JSON_START = rb'((#|//|```).*\n)*\s*((\[\s*)?\{\s*("[^"]*"\s*:|\})|[\[{]\s*$)'


class Reader(Protocol):
    """What each format's module provides."""

    ROW_WORD: str

    def names(self, file: SourceFile, options: Table, expected: Collection[str]) -> list[str]:
        """The file's columns. `expected` are names that it probably has."""

    def batches(self, file: SourceFile, options: Table, wanted: Sequence[str]) -> Iterator[RawBatch]:
        """The `wanted` columns of all its rows, in batches of bounded size."""


def reader_for(format_name: str) -> Reader:
    """The format's module, imported on first use."""
    return cast(Reader, importlib.import_module(f"tiercel.formats.{_MODULES[format_name]}"))


def table_files(path: str, options: Table) -> list[SourceFile]:
    """The files that hold a table's rows, in reading order."""
    if options.format in (None, "parquet", "delta") and is_delta(path):
        return live_files(path)
    live, others = part_by_table(path, find_files(path))
    if options.format == "delta" and not live:
        raise InputError(f"{redact(path)} is no Delta table: it has no {LOG} folder. Correct the path, or `format`.")
    return live + without_copies(others)


def format_of(files: Sequence[SourceFile], options: Table) -> str:
    """The reader that the files need: the job's `format`, or what their first bytes show."""
    if options.format:
        return options.format if options.format in _MODULES else "parquet"
    sniffed = [(_sniff(file, options), file.name) for file in reversed(files)]
    examples = {found: name for found, name in sniffed if found}
    if len(examples) > 1:
        kinds = " and ".join(f"{name} is {found}" for found, name in sorted(examples.items()))
        raise InputError(f"A table's files must have one format, but {kinds}. Choose with a glob, such as `*.parquet`.")
    return next(iter(examples), "csv")


def _sniff(file: SourceFile, options: Table) -> str | None:
    with reading(file.name):
        with file.open() as stream:
            start = stream.read(16)
        if found := next((name for name, magic in _FIRST_BYTES.items() if re.match(magic, start)), None):
            return found
        if is_workbook(file):
            return "excel"
        with open_bytes(file) as stream:
            start = stream.read(8192)
        if not start:
            return None
        if re.match(rb"(?s).{4}\0\0\0\0.{4}(\n|\xd8\xea\x82\xa2)", start):  # a length, its checksum, an Example
            return "tfrecord"
        for magic, what in _NOT_READ.items():
            if re.match(magic, start):
                raise InputError(f"{file.name} is {what}.")
        text = next((block for _, block in text_blocks(file, options.csv.encoding, 2**12) if block.strip()), b"")
    return "jsonl" if re.match(_JSON_START, text) else "csv"
