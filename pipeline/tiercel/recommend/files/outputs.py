"""Writes results piece by piece, as CSV or Parquet by the file's ending. The file appears whole or not at all."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tiercel.bundle.contents import Bundle
from tiercel.encoding.list_columns import as_lists, is_list, whole
from tiercel.errors import InputError
from tiercel.formats.databases.replacing import OutputTable
from tiercel.progress import say
from tiercel.recommend.caller_columns import RESULT_IDS
from tiercel.recommend.files.table_output import joined_by_bars, open_table_output
from tiercel.store.publishing import publish_file
from tiercel.values.arrow import matches
from tiercel.values.parsing import shown

TABLE_ENDINGS = (".csv", ".csv.gz", ".parquet")
_NEEDS_QUOTES = '[",\r\n]|^ | $'
_FORMULA = r"^\s*[=+@-]"
# Such as -5, -Kd3x, +49 17 or @anna: ordinary ids, which can call nothing.
_SIGNED_WORD = r"^\s*[+@-]([\pL\pN_. -]*|[\d.]+[eE]\+\d+)$"


@dataclass(frozen=True)
class Output:
    """Where results go. Without `exact_ids`, a CSV cell that a spreadsheet would run is marked as text."""

    place: Path | OutputTable
    exact_ids: bool = False


def check_output(
    path: Path, bundle: Path, sources: Iterable[str | None], endings: tuple[str, ...] = TABLE_ENDINGS
) -> None:
    """Refuse a path that has another ending, is one of the `sources`, or lies inside the bundle."""
    if not path.name.lower().endswith(endings) or path.is_dir():
        raise InputError(f"Cannot write to {path}. Name a file that ends in {' or '.join(endings)}.")
    if any(source and path.resolve() == Path(source).resolve() for source in sources):
        raise InputError(f"{path} is also an input, which would be lost. Choose another --output.")
    if path.resolve().is_relative_to(bundle.resolve()):
        raise InputError(f"{path} is inside the bundle, which the next training replaces. Choose another --output.")


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """As `publish_file`, for a place that the user chose."""
    with ExitStack() as stack:
        try:
            staging = stack.enter_context(publish_file(path))
            staging.touch()
        except (PermissionError, FileExistsError, FileNotFoundError, NotADirectoryError) as error:
            raise InputError(f"Cannot write to {path}: {error.strerror}. Choose another --output.") from None
        yield staging


@contextmanager
def open_output(output: Output, schema: pa.Schema, bundle: Bundle) -> Iterator[Callable[[pa.Table], None]]:
    """Yields a function that appends rows."""
    if isinstance(output.place, OutputTable):
        known_ids = {RESULT_IDS[owner]: known.ids for owner, known in bundle.entities.items()}
        with open_table_output(output.place, schema, known_ids) as write:
            yield write
        return
    name = output.place.name.lower()
    with staged(output.place) as staging, ExitStack() as stack:
        if name.endswith(".parquet"):
            yield stack.enter_context(pq.ParquetWriter(staging, schema)).write_table
            return
        file = stack.enter_context(pa.output_stream(str(staging), "gzip" if name.endswith(".gz") else None))
        writer = _CsvWriter(file, output.exact_ids)
        writer.write(pa.table({column: [column] for column in schema.names}))
        yield writer.write
    if writer.formulas:
        say(
            f"A spreadsheet would run {writer.formulas:,} cells of {output.place} as formulas, "
            f"such as {writer.example}, so each has an apostrophe in front. "
            "For the ids as they are, add --exact-ids or write .parquet."
        )


class _CsvWriter:
    """Arrow's own writer quotes every string; here a field is quoted only where it has to be."""

    def __init__(self, file: pa.NativeFile, exact_ids: bool) -> None:
        self._file, self._exact_ids = file, exact_ids
        self.formulas, self.example = 0, ""

    def write(self, table: pa.Table) -> None:
        fields = [self._fields(whole(column)) for column in table.columns]
        lines = pc.binary_join_element_wise(pc.binary_join_element_wise(*fields, ","), "\n", "")
        self._file.write(pc.binary_join(as_lists(lines, np.array([len(lines)])), "")[0].as_buffer())

    def _fields(self, column: pa.Array) -> pa.Array:
        if is_list(column):
            column = joined_by_bars(column)
        text = column.cast(pa.string()).fill_null("")
        if column.type != pa.string() or not matches(text, f"{_FORMULA}|{_NEEDS_QUOTES}").any():
            return text
        formulas = matches(text, _FORMULA) & ~matches(text, _SIGNED_WORD)
        if formulas.any() and not self._exact_ids:
            self.formulas += int(formulas.sum())
            self.example = self.example or shown(text, int(formulas.argmax()))
            text = pc.if_else(formulas, pc.binary_join_element_wise("'", text, ""), text)
        quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
        return pc.if_else(matches(text, _NEEDS_QUOTES), quoted, text)
