"""NumPy's file formats, written through Python's own files.

`np.save` reports a full disk with no error number, and not at all if only the file's last few kilobytes are lost.
"""

import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import BinaryIO

import numpy as np

_WRITE_BYTES = 1 << 26


def save_array(path: Path, array: np.ndarray, on_progress: Callable[[], None] = lambda: None) -> None:
    """As `np.save`, in C order. It refuses Python objects."""
    array = np.asarray(array, order="C")
    content = array.reshape(-1).view(np.uint8)
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(array))
        for start in range(0, len(content), _WRITE_BYTES):
            file.write(content[start : start + _WRITE_BYTES].data)
            on_progress()


def save_arrays(path: Path | BinaryIO, arrays: Mapping[str, np.ndarray], compression: int = zipfile.ZIP_STORED) -> None:
    """As `np.savez`, which after a failed write leaves its archive open, to fail again when it is collected."""
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)
