"""Parquet files as a list of blocks of bounded size, whatever their row groups are."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from dask.utils import natural_sort_key

from tiercel.errors import InputError
from tiercel.loader.arrays import RAGGED, Column, to_column
from tiercel.loader.schedule import Span

BLOCK_ROWS = 65_536
_ASSUMED_RAGGED_LENGTH = 32


def parquet_files(folder: Path) -> list[Path]:
    """In the order in which Merlin reads them, without schemas and other side files."""
    files = [file for file in folder.rglob("*") if file.suffix in (".parquet", ".parq", ".pq") and file.is_file()]
    visible = [file for file in files if not any(part[0] in "._" for part in file.relative_to(folder).parts)]
    return sorted(visible, key=lambda file: natural_sort_key(str(file)))


@dataclass(frozen=True)
class Block:
    """Up to BLOCK_ROWS rows of one row group."""

    file: Path
    row_group: int
    position: int  # among the blocks of its row group
    rows: int  # that pass the filter


class Parts:
    """`widths` gives the columns to read, as `to_column` takes them; `where` keeps rows whose columns equal it."""

    def __init__(
        self, files: Sequence[Path], widths: Mapping[str, int | None], where: Mapping[str, int] | None = None
    ) -> None:
        self.widths, self._where = dict(widths), dict(where or {})
        self._footers = {file: self._footer(file) for file in files}
        self.blocks = [
            Block(file, group, position, min(BLOCK_ROWS, footer.row_group(group).num_rows - start))
            for file, footer in self._footers.items()
            for group in range(footer.num_row_groups)
            for position, start in enumerate(range(0, footer.row_group(group).num_rows, BLOCK_ROWS))
        ]
        if self._where:
            kept = self._tables(self.blocks, [])
            self.blocks = [replace(block, rows=len(table)) for block, table in zip(self.blocks, kept, strict=True)]

    @property
    def bytes_per_row(self) -> int:
        """An estimate, for sizing a window."""
        return 4 * sum(_ASSUMED_RAGGED_LENGTH if width == RAGGED else width or 1 for width in self.widths.values())

    def read(self, spans: Sequence[Span], mapper: Callable[..., Iterable[Any]] = map) -> dict[str, list[Column]]:
        """Each column's pieces for spans that are in file order. `mapper` may spread the row groups over threads."""

        def row_group_of(span: Span) -> tuple[Path, int]:
            return self.blocks[span.block].file, self.blocks[span.block].row_group

        by_row_group = list(mapper(self._read_row_group, [list(own) for _, own in groupby(spans, row_group_of)]))
        return {name: [piece for pieces in by_row_group for piece in pieces[name]] for name in self.widths}

    def _read_row_group(self, spans: Sequence[Span]) -> dict[str, list[Column]]:
        pieces: dict[str, list[Column]] = {name: [] for name in self.widths}
        blocks = [self.blocks[span.block] for span in spans]
        for span, block, table in zip(spans, blocks, self._tables(blocks, list(self.widths)), strict=True):
            rows, file = table.slice(span.start, span.stop - span.start), str(block.file)
            for name, width in self.widths.items():
                pieces[name] += [to_column(chunk, width, f"{file}: the column {name}") for chunk in rows[name].chunks]
        return pieces

    def _footer(self, file: Path) -> pq.FileMetaData:
        try:
            footer = pq.read_metadata(file)
        except pa.ArrowInvalid:
            raise InputError(f"{file} is not a whole Parquet file. Write it again.") from None
        missing = {*self.widths, *self._where} - set(footer.schema.to_arrow_schema().names)
        if missing and footer.num_rows:
            raise InputError(f"{file} lacks the column {min(missing)}, which its schema lists. Write it again.")
        return footer

    def _tables(self, blocks: Sequence[Block], names: list[str]) -> Iterator[pa.Table]:
        """Each block's rows, passing once through a row group however many of its blocks are wanted."""
        for (file, row_group), wanted in groupby(blocks, lambda block: (block.file, block.row_group)):
            tables = self._row_group(file, row_group, list(dict.fromkeys([*names, *self._where])))
            position = -1
            for block in wanted:
                while position < block.position:
                    position, table = position + 1, next(tables)
                yield self._filtered(table)

    def _row_group(self, file: Path, row_group: int, names: list[str]) -> Iterator[pa.Table]:
        footer = self._footers[file]
        if footer.row_group(row_group).num_rows <= BLOCK_ROWS:
            yield pq.ParquetFile(file, metadata=footer, memory_map=True).read_row_group(row_group, names)
            return
        reader = pq.ParquetFile(file, metadata=footer, buffer_size=1 << 20)
        for batch in reader.iter_batches(BLOCK_ROWS, [row_group], names):
            yield pa.Table.from_batches([batch])

    def _filtered(self, table: pa.Table) -> pa.Table:
        if not self._where:
            return table
        tests = [pc.equal(table[name], value).to_numpy() for name, value in self._where.items()]
        return table.filter(np.logical_and.reduce(tests))
