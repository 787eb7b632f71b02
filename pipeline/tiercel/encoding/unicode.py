"""Text that Unicode can store in several ways, or that only looks alike."""

import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_FIRST_BYTE_OF_MARKS = 0xCC  # In UTF-8, all below U+0300 is composed already.


def composed(text: pa.Array) -> pa.Array:
    """Strings in Unicode's NFC, where `é` is one character. Returns the very same array if they all are."""
    data = text.buffers()[2]
    if data is None or np.frombuffer(data, np.uint8).max(initial=0) < _FIRST_BYTE_OF_MARKS:
        return text
    coded = text.dictionary_encode()
    words = coded.dictionary.to_pylist()
    normal = [unicodedata.normalize("NFC", word) for word in words]  # Arrow's utf8_normalize does not compose.
    return text if normal == words else pa.array(normal, text.type).take(coded.indices)


def look_alikes(values: pa.Array) -> list[tuple[str, str]]:
    """Pairs among distinct strings that differ only in case, in width, in outer spaces or in a final full stop."""
    if not pc.any(pc.match_substring_regex(values, r"[^ -@\[-~]|^ |[ .]$")).as_py():
        return []  # as with most ids
    firsts: dict[str, str] = {}
    pairs = []
    for value in values.to_pylist():
        first = firsts.setdefault(unicodedata.normalize("NFKC", value).casefold().strip().rstrip(".\u3002"), value)
        if first != value:
            pairs.append((first, value))
    return pairs
