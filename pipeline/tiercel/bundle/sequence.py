"""A bundle's sequence encoder: from users' timelines to their vectors."""

import json
from collections.abc import Callable
from pathlib import Path

import numpy as np

from tiercel.bundle.network import Arrays, Network
from tiercel.store.timelines import Timelines

SETTINGS_FILE = "settings.json"
EVENTS_AT_ONCE = 4_096


class SequenceNetwork(Network):
    """The saved transformer. It holds no embeddings, and `length` is how many of a user's latest events it reads.

    The graph takes `items` [rows, any length, dim], the events' item vectors with the latest last, and `present`
    [rows, that length], which is 0 for the padding before them and else 1. It gives `vector` [rows, dim].
    """

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.length: int = json.loads((folder / SETTINGS_FILE).read_text())["length"]

    def user_vectors(self, timelines: Timelines, item_vectors: np.ndarray) -> np.ndarray:
        """[users, dim], from `item_vectors` [items, dim]. A user without events has zeros."""
        return encode_timelines(self._run, timelines, item_vectors, self.length)


def write_settings(folder: Path, length: int) -> None:
    """What `SequenceNetwork` needs beside the graph."""
    (folder / SETTINGS_FILE).write_text(json.dumps({"length": length}, indent=1))


def encode_timelines(
    network: Callable[[Arrays], Arrays], timelines: Timelines, item_vectors: np.ndarray, length: int
) -> np.ndarray:
    """[users, dim], from each user's latest `length` events. Users with about as many events are run together."""
    vectors = np.zeros((len(timelines), item_vectors.shape[1]), np.float32)
    active = np.flatnonzero(timelines.lengths)
    widths = np.minimum(2 ** np.ceil(np.log2(timelines.lengths[active])).astype(np.int64), length)
    for width in np.unique(widths).tolist():
        alike, rows = active[widths == width], max(EVENTS_AT_ONCE // width, 1)
        for start in range(0, len(alike), rows):
            users = alike[start : start + rows]
            events = timelines.bounds[users + 1, None] - width + np.arange(width)
            firsts = timelines.bounds[users, None]
            items = np.asarray(item_vectors[timelines.item_nums[np.maximum(events, firsts)]], np.float32)
            vectors[users] = network({"items": items, "present": (events >= firsts).astype(np.int32)})["vector"]
    return vectors
