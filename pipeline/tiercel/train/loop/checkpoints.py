"""Atomic, checksummed checkpoints of one model's training."""

import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tiercel.progress import say
from tiercel.store.arrays import open_array, save_array
from tiercel.store.manifest import checksums, read_manifest, write_manifest
from tiercel.store.mapped import Rows
from tiercel.store.publishing import publish_folder

KIND = "checkpoint"
VERSION = 1
SHARDS = "shards"
_KEPT = 2


class Checkpoint(NamedTuple):
    """Large arrays are mapped, and one that is None is among the `shards`."""

    state: dict[str, Any]
    arrays: Mapping[str, list[np.ndarray | None]]
    shards: Path


class Checkpoints:
    """`key` stands for everything that shapes the training; a checkpoint with another key is never used."""

    def __init__(self, folder: Path, key: str) -> None:
        self._folder, self._key = folder, key

    def save(
        self,
        state: Mapping[str, Any],
        arrays: Mapping[str, Sequence[Rows | None]],
        on_progress: Callable[[], None] = lambda: None,
        write_shards: Callable[[Path], None] | None = None,
    ) -> None:
        """Write a new checkpoint, and keep the one before it. `write_shards` is given the folder for those."""
        earlier = self._numbered()
        number = int(earlier[0].name) + 1 if earlier else 1
        with publish_folder(self._folder / f"{number:08}") as staging:
            if write_shards:
                write_shards(staging / SHARDS)
            for group, members in arrays.items():
                for position, array in enumerate(members):
                    if array is not None:
                        save_array(staging / f"{group}-{position}.npy", array, on_progress)
            counts = {group: len(members) for group, members in arrays.items()}
            details = {"state": state, "arrays": counts, "checksums": checksums(staging)}
            write_manifest(staging, KIND, VERSION, self._key, details)
        for folder in earlier[_KEPT - 1 :]:
            shutil.rmtree(folder, ignore_errors=True)

    def latest(self) -> Checkpoint | None:
        """The newest whole checkpoint with this key."""
        for folder in self._numbered():
            manifest = read_manifest(folder, KIND, VERSION)
            if manifest is not None and manifest["key"] != self._key:
                continue
            if manifest is None or checksums(folder) != manifest["checksums"]:
                say(f"Skipping the torn checkpoint {folder}")
                continue
            paths = {
                group: [folder / f"{group}-{n}.npy" for n in range(count)]
                for group, count in manifest["arrays"].items()
            }
            arrays = {group: [open_array(path) if path.exists() else None for path in paths[group]] for group in paths}
            return Checkpoint(manifest["state"], arrays, folder / SHARDS)
        return None

    def _numbered(self) -> list[Path]:
        """Newest first."""
        return sorted((path for path in self._folder.glob("[0-9]*") if path.name.isdigit()), reverse=True)
