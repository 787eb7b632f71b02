"""ORC files, a stripe at a time."""

from collections.abc import Collection, Iterator, Sequence

import pyarrow as pa
import pyarrow.orc

from tiercel.formats.files.source_file import SourceFile
from tiercel.formats.nested import flat_batches, flat_names, outer_names
from tiercel.formats.raw import RawBatch
from tiercel.job.schema import Table
from tiercel.values.limits import PIECE_ROWS

ROW_WORD = "row"


def names(file: SourceFile, options: Table, expected: Collection[str]) -> list[str]:
    """The file's columns."""
    with file.open() as stream:
        return list(flat_names(pyarrow.orc.ORCFile(stream).schema))


def batches(file: SourceFile, options: Table, wanted: Sequence[str]) -> Iterator[RawBatch]:
    """The `wanted` columns in their stored types."""
    return flat_batches(tables(file, wanted), wanted)


def tables(file: SourceFile, wanted: Sequence[str] = ()) -> Iterator[pa.Table]:
    """The rows as they are stored, with all columns unless some are `wanted`."""
    with file.open() as stream:
        orc = pyarrow.orc.ORCFile(stream)
        yield orc.schema.empty_table()
        for stripe in range(orc.nstripes):
            rows = pa.Table.from_batches([orc.read_stripe(stripe, outer_names(orc.schema.names, wanted) or None)])
            yield from (rows.slice(start, PIECE_ROWS) for start in range(0, len(rows), PIECE_ROWS))
