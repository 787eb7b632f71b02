"""Balanced Parquet parts: how many there are, which rows each takes, and how they are written."""

import math
import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.parquet as pq

from tiercel.prepare.executors.task_files import replacing

if TYPE_CHECKING:
    from merlin.schema import Schema

PART_ROWS = 1 << 20
ROW_GROUP_ROWS = 1 << 16
ROW_GROUP_BYTES = 16 << 20


@dataclass(frozen=True)
class PieceSpan:
    """Rows `start` to `stop` of those that piece number `piece` offers."""

    piece: int
    start: int
    stop: int

    @property
    def rows(self) -> int:
        """How many there are."""
        return self.stop - self.start


def default_part_count(rows: int) -> int:
    """An even number, so that two cores finish together. It never depends on the machine."""
    return 1 if rows < 2 * ROW_GROUP_ROWS else 2 * max(round(rows / PART_ROWS / 2), 1)


def default_row_group_size(bytes_per_row: int) -> int:
    """The most rows in a row group: fewer where they are wide."""
    return max(min(ROW_GROUP_ROWS, ROW_GROUP_BYTES // max(bytes_per_row, 1)), 1)


def even_sizes(rows: int, count: int) -> list[int]:
    """`count` sizes that add up to `rows` and differ by at most one."""
    return [rows // count + (number < rows % count) for number in range(count)]


def sizes_within(rows: int, limit: int) -> list[int]:
    """The fewest even sizes of at most `limit` that add up to `rows`."""
    return even_sizes(rows, math.ceil(rows / limit))


def plan_parts(piece_rows: Sequence[int], count: int) -> list[list[PieceSpan]]:
    """Deal the pieces' rows, in order, into `count` parts whose sizes differ by at most one."""
    parts, piece, start = [], 0, 0
    for wanted in even_sizes(sum(piece_rows), count):
        spans = []
        while wanted:
            if taken := min(wanted, piece_rows[piece] - start):
                spans.append(PieceSpan(piece, start, start + taken))
                start, wanted = start + taken, wanted - taken
            else:
                piece, start = piece + 1, 0
        parts.append(spans)
    return parts


def write_part(path: Path, tables: Iterable[pa.Table], rows: int, row_group_size: int, scratch: Path) -> None:
    """Write `rows` rows in even row groups."""
    groups = regrouped(iter(tables), sizes_within(rows, row_group_size))
    first = next(groups)
    with replacing(path, scratch) as partial, open_writer(partial, first.schema) as writer:
        writer.write_table(first, row_group_size)
        for group in groups:
            writer.write_table(group, row_group_size)


def open_writer(path: Path, schema: pa.Schema) -> pq.ParquetWriter:
    """Plain values: codes compress poorly, and decoding them would cost every epoch more than reading them."""
    return pq.ParquetWriter(path, schema, compression="none", use_dictionary=False, write_statistics=False)


def write_merlin_schema(folder: Path, schema: "Schema", copies: Iterable[Path] = ()) -> None:
    """In the two places where stock Merlin writes it. That is slow, so further folders get copies."""
    from merlin.schema.io.tensorflow_metadata import TensorflowMetadata

    metadata = TensorflowMetadata.from_merlin_schema(schema)
    (folder / ".merlin").mkdir(parents=True, exist_ok=True)
    metadata.to_proto_text_file(str(folder))
    metadata.to_json_file(str(folder / ".merlin"))
    for other in copies:
        shutil.copytree(folder / ".merlin", other / ".merlin", dirs_exist_ok=True)
        shutil.copy(folder / "schema.pbtxt", other)


def regrouped(tables: Iterator[pa.Table], sizes: Sequence[int]) -> Iterator[pa.Table]:
    """The same rows in the same order, as tables of these sizes."""
    held = next(tables)
    for size in sizes:
        while len(held) < size:
            held = pa.concat_tables([held, next(tables)]) if len(held) else next(tables)
        yield held.slice(0, size)
        held = held.slice(size)


def without_nulls(table: pa.Table) -> pa.Table:
    """Declares that no column has a null, which spares Parquet a flag for every value."""
    return pa.Table.from_arrays(table.columns, schema=pa.schema([field.with_nullable(False) for field in table.schema]))
