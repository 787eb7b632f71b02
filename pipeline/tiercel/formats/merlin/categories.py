"""The ids behind a column's codes, from the `categories` folder that NVTabular's Categorify wrote."""

import posixpath
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tiercel.encoding.list_columns import whole
from tiercel.errors import InputError
from tiercel.formats.files.source_file import SourceFile, reading
from tiercel.formats.merlin.stored_schema import MerlinColumn, data_folder, storage_of
from tiercel.values.arrow import as_mask
from tiercel.values.codes import UNKNOWN, Codebook
from tiercel.values.parsing import id_text


def category_files(files: Sequence[SourceFile], column: MerlinColumn) -> list[str]:
    """Nearest first, and a saved workflow's copy before `./categories`, which the next workflow overwrites."""
    if not (column.categories and column.first_code):
        return []
    folder = data_folder(files)
    folders = (folder, posixpath.dirname(folder), posixpath.dirname(posixpath.dirname(folder)))
    name = posixpath.basename(column.categories)
    tails = (f"workflow/categories/{name}", f"categories/{name}")
    paths = [posixpath.join(above, tail) for above in folders for tail in tails]
    paths += [posixpath.normpath(posixpath.join(above, column.categories)) for above in folders]
    with reading(files[0].name):
        return [path for path in dict.fromkeys(paths) if storage_of(files).isfile(path)]


def codebook_for(files: Sequence[SourceFile], column: MerlinColumn) -> tuple[Codebook, str | None]:
    """With the file that gave the ids. Where there is none, each code is its own id."""
    codes = pa.array(np.arange(column.first_code, column.last_code + 1)).cast(pa.string())
    for path in category_files(files, column):
        with reading(path), storage_of(files).open(path) as stream:
            table = pq.ParquetFile(stream).read()
        first = _first_code(table)
        # A file of another size is another workflow's. One with no such column holds a cross of several.
        if (
            first + len(table) == column.last_code + 1
            and first >= column.first_code
            and column.domain in table.column_names
        ):
            return Codebook(_distinct_ids(table[column.domain], codes, path), column.first_code), path
    return Codebook(codes, column.first_code, str(UNKNOWN)), None


def _first_code(table: pa.Table) -> int:
    """Categorify keeps the codes as pandas' index, which is stored as a range or as a column. -1 if there is none."""
    indexes = (table.schema.pandas_metadata or {}).get("index_columns")
    if not indexes:
        return -1
    if isinstance(indexes[0], dict):
        return indexes[0]["start"]
    return table[indexes[0]][0].as_py() if len(table) else -1


def _distinct_ids(values: pa.ChunkedArray, codes: pa.Array, path: str) -> pa.Array:
    """Hash buckets have no id, and `7.0` beside `7` has none of its own: such codes are named by their number."""
    try:
        ids = pa.concat_arrays([pa.nulls(len(codes) - len(values), pa.string()), id_text(whole(values))])
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    is_first = as_mask(pc.equal(pc.index_in(ids, value_set=ids), pa.array(np.arange(len(ids), dtype=np.int32))))
    return pc.if_else(
        pa.array(is_first & as_mask(ids.is_valid())), ids, pc.binary_join_element_wise("<code ", codes, ">", "")
    )
