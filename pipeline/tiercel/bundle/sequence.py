"""A bundle's transformer."""

import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from tiercel.bundle.network import Arrays, Network
from tiercel.signals.sequence import encode_timelines
from tiercel.store.timelines import Timelines

SETTINGS_FILE = "settings.json"


class SequenceNetwork(Network):
    """The saved transformer. It holds no embeddings, and `length` is how many of a user's latest events it reads.

    The graph takes `items` [rows, any length, dim], the events' item vectors with the latest last, and `present`
    [rows, that length], which is 0 for the padding before them and else 1. It gives `vector` [rows, dim].
    """

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.length: int = json.loads((folder / SETTINGS_FILE).read_text())["length"]

    def __call__(self, features: Mapping[str, np.ndarray]) -> Arrays:
        """A row is costly, so the batch is not padded to whole blocks."""
        results = self._run({key: features[name] for name, key in self._inputs.items()})
        return {name: results[key] for name, key in self.outputs.items()}

    def user_vectors(self, timelines: Timelines, item_vectors: np.ndarray) -> np.ndarray:
        """[users, dim], from `item_vectors` [items, dim]. A user without events has zeros."""
        return encode_timelines(lambda inputs: self(inputs)["vector"], timelines, item_vectors, self.length)


def write_settings(folder: Path, length: int) -> None:
    """What `SequenceNetwork` needs beside the graph."""
    (folder / SETTINGS_FILE).write_text(json.dumps({"length": length}, indent=1))
