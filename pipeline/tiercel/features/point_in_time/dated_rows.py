"""The row of a table that is in force for a key at a moment."""

from functools import cached_property

import numpy as np
import pyarrow as pa

from tiercel.encoding.encoder import Encoder
from tiercel.encoding.keys import hash_ids
from tiercel.encoding.list_columns import whole
from tiercel.features.point_in_time.keyed_times import KeyedTimes
from tiercel.formats.tables.dated import END, KEY, START


class DatedRows:
    """`table` is as `read_dated` gives it. A place of -1 is no row, and has nulls."""

    def __init__(self, table: pa.Table) -> None:
        self.table = table.combine_chunks()
        self._starts, self._ends = table[START].to_numpy(), table[END].to_numpy()
        self._hashes: dict[str, np.ndarray] = {}
        self._encoded: dict[str, np.ndarray] | None = None

    def __reduce__(self) -> tuple[type, tuple[pa.Table]]:
        return DatedRows, (self.table,)

    def places(self, keys: np.ndarray, times: np.ndarray, or_first: bool = False) -> np.ndarray:
        """[rows]. With `or_first`, a key whose rows have all yet to begin gets its first."""
        ranks = self._index.ranks_of(keys)
        places = self._index.first_from(ranks, times + 1, slice(None)) - 1
        has_begun = (places >= 0) & (self._ranks[places] == ranks)
        found = np.where(has_begun & (times < self._ends[places]), places, -1)
        return np.where(~has_begun & (ranks >= 0), places + 1, found) if or_first else found

    def has(self, keys: np.ndarray) -> np.ndarray:
        """[rows]: whether the key has a row at any time."""
        return self._index.ranks_of(keys) >= 0

    def take(self, name: str, places: np.ndarray) -> pa.Array:
        """A column's raw values."""
        return whole(self.table[name]).take(pa.array(places, mask=places < 0))

    def keys(self, name: str, places: np.ndarray) -> np.ndarray:
        """A column of ids, as keys."""
        if name not in self._hashes:
            self._hashes[name] = np.append(hash_ids(whole(self.table[name])), np.uint64(0))
        return self._hashes[name][places]

    def encoded(self, encoder: Encoder, places: np.ndarray) -> dict[str, np.ndarray]:
        """The columns that are features. The whole table is encoded once."""
        if self._encoded is None:
            with_nulls = np.append(np.arange(len(self.table)), -1)
            names = [name for name in self.table.column_names if name in encoder.rules]
            self._encoded = encoder.encode(pa.table({name: self.take(name, with_nulls) for name in names}))
        return {name: values[places] for name, values in self._encoded.items()}

    @cached_property
    def _index(self) -> KeyedTimes:
        return KeyedTimes(self.table[KEY].to_numpy(), self._starts)

    @cached_property
    def _ranks(self) -> np.ndarray:
        return self._index.ranks
