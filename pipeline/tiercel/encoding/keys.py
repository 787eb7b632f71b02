"""Ids, and several of them together, as 64-bit keys. A null has the key 0."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tiercel.encoding.counting import distinct
from tiercel.encoding.hashing import hash_strings, mix


def hash_ids(ids: pa.Array) -> np.ndarray:
    """[rows] uint64, from each id's text."""
    texts, places = distinct(ids)
    return np.append(hash_strings(texts), np.uint64(0))[places]


def combine(columns: Sequence[np.ndarray]) -> np.ndarray:
    """[rows] uint64, from columns of 64-bit integers, in their order."""
    digests = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        digests = mix(digests ^ column.view(np.uint64))
    return digests


def joint_key(keys: Sequence[np.ndarray]) -> np.ndarray:
    """[rows] uint64: one key for several, which is null where any of them is."""
    return keys[0] if len(keys) == 1 else combine(keys) * np.all(keys, axis=0)
