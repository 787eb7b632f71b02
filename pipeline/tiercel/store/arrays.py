"""NumPy's file formats, written through Python's own files.

`np.save` reports a full disk with no error number, and not at all if only the file's last few kilobytes are lost.
"""

import struct
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Any, BinaryIO

import numpy as np

from tiercel.store.mapped import Rows, blocks, is_large

_ENTRY_HEADER = struct.Struct("<26xHH")  # It ends with the lengths of the name and of the extra field, which follow.


def save_array(path: Path, array: Rows, on_progress: Callable[[], None] = lambda: None) -> None:
    """As `np.save`, in C order. It refuses Python objects."""
    with path.open("wb") as file:
        _write(file, array, on_progress)


def open_array(path: Path) -> np.ndarray:
    """As `np.load`. A large array is mapped."""
    return np.load(path, mmap_mode="r" if is_large((path.stat().st_size // 4,)) else None)


def save_arrays(path: Path | BinaryIO, arrays: Mapping[str, Rows], compression: int = zipfile.ZIP_STORED) -> None:
    """As `np.savez`, which after a failed write leaves its archive open, to fail again when it is collected."""
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                _write(member, array, lambda: None)


def open_arrays(path: Path) -> dict[str, np.ndarray]:
    """The reverse, for an archive without compression. Large arrays are mapped where they lie in it."""
    arrays: dict[str, np.ndarray] = {}
    with zipfile.ZipFile(path) as archive, path.open("rb") as file:
        for entry in archive.infolist():
            file.seek(entry.header_offset)
            file.seek(sum(_ENTRY_HEADER.unpack(file.read(_ENTRY_HEADER.size))), 1)
            if is_large((entry.file_size // 4,)):
                np.lib.format.read_magic(file)
                shape, _, dtype = np.lib.format.read_array_header_1_0(file)
                arrays[entry.filename.removesuffix(".npy")] = np.memmap(path, dtype, "r", file.tell(), shape)
            else:
                arrays[entry.filename.removesuffix(".npy")] = np.lib.format.read_array(file)
    return arrays


def _write(file: IO[bytes], array: Any, on_progress: Callable[[], None]) -> None:
    array = array if hasattr(array, "shape") and array.shape else np.asarray(array)
    dtype = (array[:0] if array.shape else array).dtype
    header = {"descr": np.lib.format.dtype_to_descr(dtype), "fortran_order": False, "shape": tuple(array.shape)}
    np.lib.format.write_array_header_1_0(file, header)
    for _, block in blocks(array if array.shape else np.reshape(array, 1)):
        file.write(np.ascontiguousarray(block).reshape(-1).view(np.uint8).data)
        on_progress()
