"""Filling, logs, scaling and buckets. A null, NaN, infinity or number too big for float32 counts as missing."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tiercel.encoding.list_columns import is_list, lengths_of, pad_rows
from tiercel.encoding.vocabulary import NULL, UNKNOWN
from tiercel.errors import InputError

FIRST_QUANTILE_CODE = UNKNOWN + 1
_LARGEST = float(np.finfo(np.float32).max)
# No training row can be this many deviations out, and a later outlier cannot overflow a model.
_MAX_DEVIATIONS = 1e6


def as_floats(column: pa.Array) -> np.ndarray:
    """float64, with NaN for null."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_temporal(column.type):
        column = column.view(pa.int64() if column.type.bit_width == 64 else pa.int32())
    return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def is_present(values: np.ndarray) -> np.ndarray:
    """True where a value is not missing."""
    return np.abs(values) <= _LARGEST


def all_present(values: np.ndarray) -> bool:
    """Makes no temporary array. A NaN fails both comparisons."""
    return bool(values.max(initial=0) <= _LARGEST and values.min(initial=0) >= -_LARGEST)


def lacks_only_nulls(column: pa.Array) -> bool:
    """A quick test that a float64 column has no NaN, infinity or huge number. It may say no to one that has none."""
    if column.type != pa.float64() or len(column) == 0:
        return False
    return all_present(np.frombuffer(column.buffers()[1], np.float64, len(column), column.offset * 8))


def fill_missing(values: np.ndarray, fill: float) -> np.ndarray:
    """The same array if nothing is missing, and otherwise a copy."""
    return values if all_present(values) else np.where(is_present(values), values, fill)


def signed_log(values: np.ndarray) -> np.ndarray:
    """float32 log(1 + |x|), with the sign of x. Missing values become 0."""
    values = fill_missing(values, 0).astype(np.float32)
    size = np.abs(values)
    rounded = size + np.float32(1)
    # `log1p` is several times slower than `log`; the second term restores what the sum rounded away.
    return np.copysign(np.log(rounded) + (size - (rounded - np.float32(1))) / rounded, values)


def standardise(values: np.ndarray, mean: float, deviation: float) -> np.ndarray:
    """Missing values become 0, which is the mean."""
    scaled = np.subtract(fill_missing(values, mean), mean, dtype=np.float64)
    scaled /= deviation or 1.0
    return bounded(scaled)


def bounded(deviations: np.ndarray) -> np.ndarray:
    """Standardised values, clipped so that no outlier can overflow a model."""
    return np.clip(deviations, -_MAX_DEVIATIONS, _MAX_DEVIATIONS)


def quantile_codes(values: np.ndarray, boundaries: Sequence[float]) -> np.ndarray:
    """Codes laid out as a vocabulary's are. A value equal to a boundary belongs to the bucket above it."""
    codes = FIRST_QUANTILE_CODE + np.searchsorted(boundaries, values, side="right")
    return np.where(is_present(values), codes, NULL).astype(np.int32)


def dense_vectors(lists: pa.Array, width: int, name: str) -> np.ndarray:
    """float32 [rows, width]. A null or empty vector, and any missing element, becomes zero."""
    lengths = lengths_of(lists)
    if len(wrong := lengths[(lengths != width) & (lengths != 0)]):
        raise InputError(
            f"The vector column {name} has {width} numbers in a row, but one row has {wrong[0]}. "
            "Give every row the same length, or leave the row's vector empty."
        )
    elements = as_floats(lists.flatten()) if is_list(lists) else np.zeros(0)
    return pad_rows(fill_missing(elements, 0).astype(np.float32), lengths, width)
