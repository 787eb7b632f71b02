"""Writes results piece by piece, as CSV or Parquet by the file's ending. The file appears whole or not at all."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tiercel.encoding.list_columns import as_lists, whole
from tiercel.errors import InputError
from tiercel.store.publishing import publish_file

TABLE_ENDINGS = (".csv", ".csv.gz", ".parquet")


def check_output(
    path: Path, bundle: Path, sources: Iterable[str | None], endings: tuple[str, ...] = TABLE_ENDINGS
) -> None:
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
def open_output(path: Path, schema: pa.Schema) -> Iterator[Callable[[pa.Table], None]]:
    name = path.name.lower()
    with staged(path) as staging, ExitStack() as stack:
        if name.endswith(".parquet"):
            yield stack.enter_context(pq.ParquetWriter(staging, schema)).write_table
        else:
            file = stack.enter_context(pa.output_stream(str(staging), "gzip" if name.endswith(".gz") else None))
            file.write(_csv_lines(pa.table({column: [column] for column in schema.names})))
            yield lambda table: file.write(_csv_lines(table))


def _csv_lines(table: pa.Table) -> pa.Buffer:
    """Arrow's own writer quotes every string; here a field is quoted only where it has to be."""
    fields = []
    for column in map(whole, table.columns):
        text = column.cast(pa.string()).fill_null("")
        if column.type == pa.string() and pc.any(awkward := pc.match_substring_regex(text, '[",\r\n]|^ | $')).as_py():
            quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
            text = pc.if_else(awkward, quoted, text)
        fields.append(text)
    lines = pc.binary_join_element_wise(pc.binary_join_element_wise(*fields, ","), "\n", "")
    return pc.binary_join(as_lists(lines, np.array([len(lines)])), "")[0].as_buffer()
