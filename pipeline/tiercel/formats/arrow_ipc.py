"""Arrow's file format, which is also called Feather, and its stream format."""

from collections.abc import Collection, Iterator, Sequence

import pyarrow as pa

from tiercel.formats.files.source_file import SourceFile
from tiercel.formats.nested import flat_batches, flat_names
from tiercel.formats.raw import RawBatch
from tiercel.job.schema import Table
from tiercel.values.limits import PIECE_ROWS

ROW_WORD = "row"


def names(file: SourceFile, options: Table, expected: Collection[str]) -> list[str]:
    """The file's columns."""
    return list(flat_names(next(tables(file)).schema))


def batches(file: SourceFile, options: Table, wanted: Sequence[str]) -> Iterator[RawBatch]:
    """The `wanted` columns in their stored types."""
    return flat_batches(tables(file), wanted)


def tables(file: SourceFile) -> Iterator[pa.Table]:
    """The rows as they are stored."""
    with file.open() as stream:
        is_file = stream.read(6) == b"ARROW1"
        stream.seek(0)
        reader = pa.ipc.open_file(stream) if is_file else pa.ipc.open_stream(stream)
        yield reader.schema.empty_table()
        for batch in map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader:
            batch.validate(full=True)  # The format has no checksums, and a wrong offset would crash the process.
            rows = pa.Table.from_batches([batch])
            yield from (rows.slice(start, PIECE_ROWS) for start in range(0, len(rows), PIECE_ROWS))
