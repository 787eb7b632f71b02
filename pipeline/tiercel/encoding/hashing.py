"""Hashes that are the same in every process and on every machine. Bundles rely on them: never change them."""

import numpy as np
import pyarrow as pa

_WORD = 8
_BLOCK = 1 << 15  # numbers that stay in the cache between passes


def mix(numbers: np.ndarray, seed: int = 0) -> np.ndarray:
    """Scramble 64-bit integers, one to one (the SplitMix64 finaliser)."""
    mixed = numbers.astype(np.uint64, order="C")
    mixed += np.uint64((seed + 1) * 0x9E3779B97F4A7C15 % 2**64)
    flat = mixed.reshape(-1)
    for start in range(0, len(flat), _BLOCK):
        block = flat[start : start + _BLOCK]
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            block ^= block >> np.uint64(shift)
            block *= np.uint64(factor)
        block ^= block >> np.uint64(31)
    return mixed


def hash_strings(strings: pa.Array) -> np.ndarray:
    """One uint64 for each string, from its UTF-8 bytes taken eight at a time."""
    if len(strings) == 0:
        return np.zeros(0, np.uint64)
    _, offset_buffer, text = strings.buffers()
    width = np.int64 if pa.types.is_large_string(strings.type) else np.int32
    offsets = np.frombuffer(offset_buffer, width, strings.offset + len(strings) + 1)[strings.offset :]
    padded = np.zeros(offsets[-1] - offsets[0] + _WORD, np.uint8)
    padded[:-_WORD] = np.frombuffer(text or b"", np.uint8)[offsets[0] : offsets[-1]]
    word_at: np.ndarray = np.ndarray((len(padded) - _WORD + 1,), "<u8", padded, strides=(1,))
    masks = np.array([2 ** (8 * count) - 1 for count in range(_WORD + 1)], np.uint64)

    starts, left = offsets[:-1] - offsets[0], np.diff(offsets)
    hashes = mix(mix(left) ^ (word_at[starts] & masks[np.minimum(left, _WORD)]))
    rows = np.arange(len(strings))
    while (longer := left > _WORD).any():
        rows, starts, left = rows[longer], starts[longer] + _WORD, left[longer] - _WORD
        hashes[rows] = mix(hashes[rows] ^ (word_at[starts] & masks[np.minimum(left, _WORD)]))
    return hashes
