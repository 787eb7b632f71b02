"""Atomic, checksummed checkpoints of one model's training."""

import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tiercel.progress import say
from tiercel.store.arrays import save_array
from tiercel.store.manifest import checksums, read_manifest, write_manifest
from tiercel.store.publishing import publish_folder

KIND = "checkpoint"
VERSION = 1
_KEPT = 2

Arrays = Mapping[str, list[np.ndarray]]


class Checkpoints:
    """`key` stands for everything that shapes the training; a checkpoint with another key is never used."""

    def __init__(self, folder: Path, key: str) -> None:
        self._folder, self._key = folder, key

    def save(self, state: Mapping[str, Any], arrays: Arrays, on_progress: Callable[[], None] = lambda: None) -> None:
        """Write a new checkpoint, and keep the one before it."""
        earlier = self._numbered()
        number = int(earlier[0].name) + 1 if earlier else 1
        with publish_folder(self._folder / f"{number:08}") as staging:
            for group, members in arrays.items():
                for position, array in enumerate(members):
                    save_array(staging / f"{group}-{position}.npy", array, on_progress)
            counts = {group: len(members) for group, members in arrays.items()}
            details = {"state": state, "arrays": counts, "checksums": checksums(staging)}
            write_manifest(staging, KIND, VERSION, self._key, details)
        for folder in earlier[_KEPT - 1 :]:
            shutil.rmtree(folder, ignore_errors=True)

    def latest(self) -> tuple[dict[str, Any], Arrays] | None:
        """The newest whole checkpoint with this key, as its state and arrays."""
        for folder in self._numbered():
            manifest = read_manifest(folder, KIND, VERSION)
            if manifest is not None and manifest["key"] != self._key:
                continue
            if manifest is None or checksums(folder) != manifest["checksums"]:
                say(f"Skipping the torn checkpoint {folder}")
                continue
            return manifest["state"], {
                group: [np.load(folder / f"{group}-{position}.npy") for position in range(count)]
                for group, count in manifest["arrays"].items()
            }
        return None

    def _numbered(self) -> list[Path]:
        """Newest first."""
        return sorted((path for path in self._folder.glob("[0-9]*") if path.name.isdigit()), reverse=True)
