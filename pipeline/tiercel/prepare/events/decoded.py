"""Columns of the events that have been parsed once, kept on disk for the next pass."""

import shutil
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from tiercel.prepare.executors.task_files import write_tables
from tiercel.store.manifest import make_key

MOST_BYTES = 4 << 30
SHARE_OF_FREE_DISK = 1 / 8


class DecodedColumns:
    """The first columns to be read, while there is room. Every pass starts from the top, so none is evicted.

    Mapping a file costs far less than decoding Parquet again, and the kernel can take its pages back at any time.
    """

    def __init__(self, folder: Path, room: int | None = None) -> None:
        self._folder, self._lock = folder, threading.Lock()
        self._room = min(MOST_BYTES, shutil.disk_usage(folder).free * SHARE_OF_FREE_DISK) if room is None else room
        self._files: dict[tuple[int, str], Path] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return DecodedColumns, (self._folder, 0)  # A cluster's workers would write them over the network.

    def find(self, piece: int, names: Sequence[str]) -> dict[str, pa.ChunkedArray]:
        """Those of a piece's columns that are kept."""
        files = {name: file for name in names if (file := self._files.get((piece, name)))}
        tables = {file: pa.ipc.open_stream(pa.memory_map(str(file))).read_all() for file in set(files.values())}
        return {name: tables[file][name] for name, file in files.items()}

    def offer(self, piece: int, table: pa.Table) -> None:
        """Keep these columns of a piece, if they fit."""
        size = table.get_total_buffer_size()
        with self._lock:
            if size >= self._room:
                return
            self._room -= size
        path = self._folder / f"{make_key(piece, table.column_names)}.decoded"
        write_tables(path, iter([table]))
        self._files.update({(piece, name): path for name in table.column_names})
