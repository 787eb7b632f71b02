"""Ids to codes, in NVTabular's layout: 0 padding, 1 null, 2 unknown (or hash buckets), then the known ids."""

import threading
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tiercel.encoding.counting import distinct
from tiercel.encoding.hashing import hash_strings
from tiercel.encoding.list_columns import whole
from tiercel.encoding.unicode import composed

PADDING, NULL, UNKNOWN = 0, 1, 2


class Vocabulary:
    """`values` holds the known ids as text, in code order, from `first_code` up."""

    def __init__(self, values: pa.Array, buckets: int = 1) -> None:
        self.values = values
        self.buckets = buckets
        self.first_code = UNKNOWN + buckets
        self.size = self.first_code + len(values)
        self._keys = values  # once the index is built, in the Unicode form in which ids are looked up
        self._index: pd.Index | None = None
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Vocabulary, (self.values, self.buckets)

    @classmethod
    def read(cls, path: Path, buckets: int) -> "Vocabulary":
        """From a file that `write` made."""
        with pq.ParquetFile(path) as file:
            return cls(whole(file.read()["value"]), buckets)

    def write(self, path: Path) -> None:
        """The known ids as one Parquet column. The number of buckets is not stored."""
        pq.write_table(pa.table({"value": self.values}), path, use_dictionary=False)

    def encode(self, ids: pa.Array) -> np.ndarray:
        """int32 codes for integer, string or dictionary ids."""
        texts, places = distinct(ids)
        texts = composed(texts)
        hashes = hash_strings(texts)
        positions = self._positions(texts, hashes)
        codes = np.full(len(texts) + 1, NULL, np.int32)
        unknown = UNKNOWN if self.buckets == 1 else UNKNOWN + (hashes % np.uint64(self.buckets)).astype(np.int64)
        codes[:-1] = np.where(positions >= 0, positions + self.first_code, unknown)
        if texts.null_count:
            codes[:-1][texts.is_null().to_numpy(zero_copy_only=False)] = NULL
        # NumPy would first widen the places to 64 bits, which takes five times as long as this.
        return pc.take(codes, places).to_numpy(zero_copy_only=False, writable=True)

    def positions(self, ids: pa.Array) -> np.ndarray:
        """Each id's place in `values`, or a negative number where it is null or unknown."""
        return self.encode(ids) - np.int32(self.first_code)

    def _positions(self, texts: pa.Array, hashes: np.ndarray) -> np.ndarray:
        if len(self.values) == 0:
            return np.full(len(texts), -1)
        index = self._hash_index()
        if not index.is_unique:  # two known ids share a key, or all 64 bits: take the slow, exact way
            return pc.index_in(texts, value_set=self._keys).fill_null(-1).to_numpy()
        positions = index.get_indexer(hashes.view(np.int64))
        same = pc.equal(self._keys.take(pa.array(np.maximum(positions, 0))), texts).fill_null(False)
        return np.where(same.to_numpy(zero_copy_only=False), positions, -1)

    def _hash_index(self) -> pd.Index:
        """Arrow would rebuild its hash table for every look-up; pandas keeps one, but builds it without a lock."""
        with self._lock:
            if self._index is None:
                if (keys := composed(self.values)) is not self.values:  # A stored vocabulary may hold both forms.
                    self._keys = pc.if_else(pc.is_in(keys, value_set=self.values), self.values, keys)
                self._index = pd.Index(hash_strings(self._keys).view(np.int64))
                self._index.get_indexer_for(np.zeros(1, np.int64))
            return self._index
