"""How often each id occurs, counted piece by piece. An id is its text, so 7 and "7" are one id."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tiercel.encoding.hashing import hash_strings


def distinct(ids: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The ids as a short list of texts, and each id's place in it. A null's place is one past the end."""
    if ids.null_count == len(ids):
        return pa.array([], pa.string()), np.zeros(len(ids), np.int32)
    if not pa.types.is_dictionary(ids.type):
        ids = pc.dictionary_encode(ids)
    texts, places = ids.dictionary, ids.indices
    if len(texts) > len(places):
        used = pc.dictionary_encode(places)
        texts, places = texts.take(used.dictionary), used.indices
    if places.null_count:
        places = places.cast(pa.int32()).fill_null(len(texts))
    return texts.cast(pa.string()), places.to_numpy()


def _distinct_by_hash(texts: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """As `distinct`, for texts with no null. Where most are distinct, a table of their hashes is quicker."""
    places, hashes = pd.factorize(hash_strings(texts))
    examples = np.empty(len(hashes), np.int64)
    examples[places] = np.arange(len(places))
    found = texts.take(examples)
    return (found, places) if found.take(places).equals(texts) else distinct(texts)


@dataclass(frozen=True)
class Counts:
    """Distinct ids as text, each with how often it occurs."""

    texts: pa.Array
    counts: np.ndarray

    @classmethod
    def of(cls, ids: pa.Array) -> "Counts":
        """Nulls are not counted."""
        texts, places = distinct(ids)
        counts = np.bincount(places, minlength=len(texts) + 1)[:-1]
        present = (counts > 0) & texts.is_valid().to_numpy(zero_copy_only=False)
        return cls(texts, counts) if present.all() else cls(texts.filter(pa.array(present)), counts[present])

    @classmethod
    def merge(cls, parts: Sequence["Counts"]) -> "Counts":
        """The counts of several pieces added up."""
        texts, places = _distinct_by_hash(pa.concat_arrays([part.texts for part in parts]))
        counts = np.bincount(places, np.concatenate([part.counts for part in parts]), len(texts))
        return cls(texts, counts.astype(np.int64))

    def commonest(self, min_count: int = 1, limit: int | None = None) -> pa.Array:
        """By falling count, and by text among equals, so that the order of the rows does not matter."""
        table = pa.table({"text": self.texts, "count": self.counts}).filter(pa.array(self.counts >= min_count))
        order = pc.sort_indices(table, sort_keys=[("count", "descending"), ("text", "ascending")])
        return table["text"].combine_chunks().take(order[:limit]) if len(table) else self.texts[:0]
