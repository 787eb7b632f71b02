"""The known users or items: ids, encoded features and seen items, stored so that any row is at hand without a scan."""

import json
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tiercel.bundle.files import BundleFiles
from tiercel.encoding.list_columns import ranges
from tiercel.encoding.vocabulary import Vocabulary
from tiercel.search.exact import Pairs
from tiercel.store.arrays import save_array
from tiercel.store.processed import ID, SEEN, TITLE
from tiercel.store.timelines import TIMELINE_COLUMNS

_NAMES, _FEATURES, _SEEN_ITEMS, _SEEN_OFFSETS = "ids.parquet", "features.json", "seen_items.npy", "seen_offsets.npy"
_ROWS_AT_ONCE = 16_384


def write_entities(source: Path, folder: Path) -> int:
    """Rewrite preprocessing's table of users or items, out of core. Returns its row count."""
    folder.mkdir()
    table = pq.ParquetFile(source)
    columns, rows = table.schema_arrow.names, table.metadata.num_rows
    pq.write_table(table.read([name for name in (ID, TITLE) if name in columns]), folder / _NAMES)
    # Files are numbered, since a column's name may hold any character.
    names = [name for name in columns if name not in (ID, TITLE, SEEN, *TIMELINE_COLUMNS)]
    features = {name: f"feature-{number}.npy" for number, name in enumerate(names)}
    (folder / _FEATURES).write_text(json.dumps(features, indent=1))
    for name, file_name in features.items():
        with (folder / file_name).open("wb") as file:
            for batch in table.iter_batches(_ROWS_AT_ONCE, columns=[name]):
                _append(file, _dense(batch.column(0)), rows)
    if SEEN in columns:
        _write_seen(table, folder)
    return rows


def _write_seen(table: pq.ParquetFile, folder: Path) -> None:
    batches = table.iter_batches(_ROWS_AT_ONCE, columns=[SEEN])
    lengths = [batch.column(0).value_lengths().fill_null(0).to_numpy() for batch in batches]
    offsets = np.concatenate([[0], *lengths]).cumsum(dtype=np.int64)
    save_array(folder / _SEEN_OFFSETS, offsets)
    with (folder / _SEEN_ITEMS).open("wb") as file:
        for batch in table.iter_batches(_ROWS_AT_ONCE, columns=[SEEN]):
            _append(file, batch.column(0).flatten().to_numpy().astype(np.int32), int(offsets[-1]))


def _dense(column: pa.Array) -> np.ndarray:
    if column.type.num_fields:
        return column.flatten().to_numpy().reshape(len(column), -1)
    return column.to_numpy()


def _append(file: BinaryIO, part: np.ndarray, rows: int) -> None:
    if file.tell() == 0:
        header = {"descr": part.dtype.str, "fortran_order": False, "shape": (rows, *part.shape[1:])}
        np.lib.format.write_array_header_1_0(file, header)
    file.write(part.tobytes())


def _plain(ids: pa.Array) -> pa.Array:
    """A leading apostrophe goes too: it is how a CSV file keeps a cell as text."""
    return pc.utf8_ltrim(pc.utf8_lower(pc.utf8_trim_whitespace(ids)), "0'")


class Entities:
    """A bundle's users or its items. Row n of `ids`, `titles` and each of `features` describes num n."""

    def __init__(self, files: BundleFiles, folder: str) -> None:
        names = files.table(f"{folder}/{_NAMES}")
        self.ids: pa.Array = names[ID].cast(pa.string()).combine_chunks()
        self.titles: pa.ChunkedArray | None = names[TITLE] if TITLE in names.column_names else None
        self.features = {
            name: files.array(f"{folder}/{file_name}")
            for name, file_name in files.json(f"{folder}/{_FEATURES}").items()
        }
        has_seen = files.has(f"{folder}/{_SEEN_OFFSETS}")
        self._offsets = files.array(f"{folder}/{_SEEN_OFFSETS}") if has_seen else np.zeros(len(self) + 1, np.int64)
        self._seen = files.array(f"{folder}/{_SEEN_ITEMS}") if has_seen else np.empty(0, np.int32)

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(self.ids)

    def nums_of(self, ids: pa.Array) -> np.ndarray:
        """The position of each id, or -1."""
        return np.maximum(self._vocabulary.positions(ids), -1)

    def look_alikes(self, ids: pa.Array) -> np.ndarray:
        """For each id as text, the num of one that differs at most in leading zeros, case or outer spaces, or -1."""
        plain, nums = self._plain_spellings
        positions = plain.positions(_plain(ids))
        return np.where(positions >= 0, nums[np.maximum(positions, 0)], -1)

    @cached_property
    def _plain_spellings(self) -> tuple[Vocabulary, np.ndarray]:
        """The distinct ones, and the first num that has each."""
        plain = pc.dictionary_encode(_plain(self.ids))
        return Vocabulary(plain.dictionary), np.unique(plain.indices.to_numpy(), return_index=True)[1]

    def items_seen_by_any(self) -> np.ndarray:
        """The item_nums that some user has met."""
        return np.flatnonzero(np.bincount(self._seen))

    def activity(self) -> np.ndarray:
        """How many distinct items each user has met."""
        return np.diff(self._offsets)

    def seen(self, nums: np.ndarray) -> Pairs:
        """The items that each of these users has met, oldest first; none for a num of -1."""
        starts = self._offsets[nums]
        lengths = (self._offsets[nums + 1] - starts) * (nums >= 0)
        rows = np.arange(len(nums)).repeat(lengths)
        return rows, self._seen[ranges(starts, lengths)]
