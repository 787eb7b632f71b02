"""A few numbers for each event, on disk, in the order of the input. The wide columns are never copied."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

CHUNK = 1 << 20
DROPPED, TRAIN, VALID, TEST = -1, 0, 1, 2
_TYPES = {
    "split": np.int8,
    "time": np.int64,
    "users": np.int32,  # user_num
    "items": np.int32,  # item_num
    "label": np.bool_,  # "label 0", "label 1", ... for the binary labels
    "weight": np.float32,  # only where the job has kinds or weights, as is "target"
    "pair_weight": np.float32,
    "target": np.bool_,
    "session": np.uint64,  # a hash of its id; 0 for none
    "repeat": np.bool_,
    "order": np.int64,
    "lateness": np.int64,  # an event's place among its user's, on a scale that all users share
    "sorted": np.int64,  # "sorted time", "sorted lateness": the kept rows' values
    "history_items": np.int32,
    "history_start": np.int64,
    "history_count": np.int32,
    "history_offset": np.int32,
    "history_length": np.int16,
    "recent_labels": np.float32,  # "recent_labels 2", "recent_labels 8", ... by span
}


@dataclass(frozen=True)
class EventIndex:
    """Each access maps a column afresh, so its pages leave the process's memory with the array."""

    folder: Path
    rows: int

    def create(self, name: str, rows: int | None = None) -> None:
        """Space is taken now: on a full disk, a later write through the map would kill the process."""
        size = (self.rows if rows is None else rows) * self._type(name).itemsize
        with (self.folder / name).open("wb") as file:
            if size:
                os.posix_fallocate(file.fileno(), 0, size)

    def append(self, name: str, values: np.ndarray) -> int:
        """Returns the position of the first value added."""
        with (self.folder / name).open("ab") as file:
            position = file.tell() // self._type(name).itemsize
            file.write(values.astype(self._type(name)).data)
        return position

    def __contains__(self, name: str) -> bool:
        return (self.folder / name).exists()

    def __getitem__(self, name: str) -> np.ndarray:
        path = self.folder / name
        if path.stat().st_size == 0:
            return np.zeros(0, self._type(name))
        return np.memmap(path, self._type(name), "r+").view(np.ndarray)

    def positive(self, rows: np.ndarray | slice) -> np.ndarray:
        """Whether each teaches a liking: by its weight, or else by the first binary label. Without either, all do."""
        if "weight" in self:
            return self["weight"][rows] > 0
        return self["label 0"][rows] if "label 0" in self else np.ones(len(self["split"][rows]), bool)

    def target(self, rows: np.ndarray | slice) -> np.ndarray:
        """Whether lists are judged by each."""
        return self["target"][rows] if "target" in self else self.positive(rows)

    def chunks(self) -> Iterator[slice]:
        """All rows, dropped ones too, in slices that fit in memory."""
        return (slice(start, start + CHUNK) for start in range(0, self.rows, CHUNK))

    def kept(self) -> Iterator[np.ndarray]:
        """The numbers of the rows that are not dropped, a chunk at a time."""
        return (chunk.start + np.flatnonzero(self["split"][chunk] != DROPPED) for chunk in self.chunks())

    def count_by(self, name: str, size: int) -> np.ndarray:
        """How many kept rows have each value of a column."""
        return sum((np.bincount(self[name][rows], minlength=size) for rows in self.kept()), np.zeros(size, np.int64))

    def flush(self) -> None:
        """Make every column visible to other machines."""
        for path in self.folder.iterdir():
            with path.open("rb") as file:
                os.fsync(file.fileno())

    @staticmethod
    def _type(name: str) -> np.dtype:
        return np.dtype(_TYPES[name.split()[0]])
