"""Files that cannot be read in place, typed once and kept as local Parquet."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tiercel.formats.files.source_file import SourceFile
from tiercel.formats.parquet import Piece
from tiercel.formats.raw import BadRow, RawBatch
from tiercel.formats.tables.bad_rows import BadRows
from tiercel.formats.tables.source import Source
from tiercel.values.columns import Column
from tiercel.values.limits import PIECE_ROWS, PIECE_VALUES
from tiercel.values.numbers import decimal_marks, raises_doubt
from tiercel.values.parsing import complaint, parse
from tiercel.values.times import TimeRule

PIECE_BYTES = 4 * PIECE_VALUES


class Converter:
    """Packs rows into pieces as they come, so that many small files make few pieces."""

    def __init__(
        self, source: Source, columns: Mapping[str, Column], rules: Mapping[str, TimeRule], folder: Path
    ) -> None:
        self.bad_rows = source.bad_rows or BadRows(source.options.max_bad_rows, folder / "bad-rows.jsonl")
        self._source, self._columns, self._rules, self._folder = source, columns, rules, folder
        self._held: list[pa.Table] = []
        self._held_rows = self._held_bytes = self._written = 0

    def convert(self, file: SourceFile, stored_as: Mapping[str, str]) -> Iterator[Piece]:
        """Type a file's rows, and yield each piece that they fill."""
        decimal: str | None = self._source.options.csv.decimal
        for batch in self._source.file_batches(file, self._columns, stored_as):
            decimal = decimal or self._proven_decimal(batch)
            table = self._typed(file, batch, decimal)
            for start in range(0, table.num_rows, PIECE_ROWS):
                part = table.slice(start, PIECE_ROWS)
                full = self._held_rows + part.num_rows > PIECE_ROWS or self._held_bytes + part.nbytes > PIECE_BYTES
                if self._held and (full or part.schema != self._held[0].schema):
                    yield from self.flush()
                self._held.append(part)
                self._held_rows += part.num_rows
                self._held_bytes += part.nbytes

    def flush(self) -> Iterator[Piece]:
        """The rows that are still held, as a piece."""
        if not self._held:
            return
        table = pa.concat_tables(self._held).combine_chunks()
        path = self._folder / f"{self._written:06}.parquet"
        stored_as = {name: f"c{position}" for position, name in enumerate(self._columns)}
        pq.write_table(table.rename_columns(list(stored_as.values())), path, len(table), write_statistics=False)
        self._held, self._held_rows, self._held_bytes, self._written = [], 0, 0, self._written + 1
        yield Piece(str(path), (0,), 1, len(table), self._columns, stored_as, typed=True)

    def _proven_decimal(self, batch: RawBatch) -> str | None:
        """One column's `2,5` settles another's `1,234`, except in a workbook, whose numeric cells have a point."""
        if self._source.format == "excel":
            return None
        texts = [
            array
            for name, array in batch.columns.items()
            if self._columns[name].kind == "number" and array.type == pa.string()
        ]
        if not any(raises_doubt(text) for text in texts):
            return None
        marks = set().union(*(decimal_marks(text) for text in texts))
        return marks.pop() if len(marks) == 1 else None

    def _typed(self, file: SourceFile, batch: RawBatch, decimal: str | None) -> pa.Table:
        rows = len(batch.numbers)
        arrays, problems = {}, dict[int, str]()
        for name, column in self._columns.items():
            raw = batch.columns[name] if name in batch.columns else pa.nulls(rows)
            parsed = parse(raw, replace(column, decimal=decimal), file.name, self._rules.get(name))
            arrays[name] = parsed.values
            if parsed.bad is not None:
                for row in np.flatnonzero(parsed.bad)[: self._source.options.max_bad_rows + 1].tolist():
                    problems.setdefault(row, complaint(raw, row, column, parsed))
        # The elements of an unfolded list share their row's number, and each of them counts.
        unreadable = [BadRow(batch.numbers[row], text, self._row_text(batch, row)) for row, text in problems.items()]
        self.bad_rows.add(file.name, self._source.reader.ROW_WORD, [*batch.malformed, *unreadable])
        table = pa.table(arrays)
        return table.take(np.delete(np.arange(rows), list(problems))) if problems else table

    def _row_text(self, batch: RawBatch, row: int) -> str:
        values = {self._columns[name].name: array[row].as_py() for name, array in batch.columns.items()}
        return json.dumps(values, default=str, ensure_ascii=False)
