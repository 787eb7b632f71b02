"""Results as a table of a database. They wait in a file until they are whole, so that the transaction is short."""

import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tiercel.encoding.list_columns import as_lists, is_list, lengths_of, whole
from tiercel.formats.databases.replacing import OutputTable
from tiercel.values.arrow import matches

_INTEGER = r"^(0|-?[1-9]\d{0,18})$"


@contextmanager
def open_table_output(
    table: OutputTable, schema: pa.Schema, known_ids: Mapping[str, pa.Array]
) -> Iterator[Callable[[pa.Table], None]]:
    """Yields a function that appends rows. `known_ids` has, by column, all the ids that a bundle knows.

    A column of ids becomes one of integers if all of those are, and all that are written.
    """
    integers = {name for name, ids in known_ids.items() if name in schema.names and _are_integers(ids)}
    with tempfile.TemporaryDirectory(prefix="tiercel-output-") as folder:
        with pq.ParquetWriter(path := Path(folder, "rows.parquet"), schema) as writer:

            def write(rows: pa.Table) -> None:
                integers.intersection_update([name for name in integers if _are_integers(whole(rows[name]))])
                writer.write_table(rows)

            yield write
        stored = pa.schema({own.name: pa.int64() if own.name in integers else _stored_type(own.type) for own in schema})
        batches = (
            pa.record_batch(list(map(_stored, batch.columns, stored.types)), schema=stored)
            for batch in pq.ParquetFile(path).iter_batches()
        )
        table.replace(stored, batches)


def joined_by_bars(lists: pa.Array) -> pa.Array:
    """Each list as `a|b`."""
    return pc.binary_join(as_lists(lists.flatten().cast(pa.string()).fill_null(""), lengths_of(lists)), "|")


def _are_integers(ids: pa.Array) -> bool:
    try:
        return bool(matches(ids.drop_null(), _INTEGER).all()) and ids.cast(pa.int64()) is not None
    except pa.ArrowInvalid:  # too large
        return False


def _stored_type(kind: pa.DataType) -> pa.DataType:
    return pa.int64() if pa.types.is_integer(kind) else pa.float64() if pa.types.is_floating(kind) else pa.string()


def _stored(values: pa.Array, kind: pa.DataType) -> pa.Array:
    if pa.types.is_floating(kind):
        return pa.array(values.to_numpy(zero_copy_only=False).astype(np.float64), from_pandas=True)  # NaN is null.
    return joined_by_bars(values) if is_list(values) else values.cast(kind)
