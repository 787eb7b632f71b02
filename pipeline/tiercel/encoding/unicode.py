"""One spelling for text that Unicode can store in several ways."""

import unicodedata

import numpy as np
import pyarrow as pa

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
