"""A few numbers for each event, on disk, in the order of the input. The wide columns are never copied."""

import shutil
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from tiercel.prepare.executors.scheduling import Threads
from tiercel.prepare.executors.task_files import map_array, replacing, write_array

T = TypeVar("T")
Columns = Mapping[str, np.ndarray]

CHUNK = 1 << 18  # A chunk takes pieces until it has so many rows.
DROPPED, TRAIN, VALID, TEST = -1, 0, 1, 2
KEPT = TRAIN, VALID, TEST
_TYPES = {
    "split": np.int8,
    "time": np.int64,
    "users": np.int32,  # user_num
    "items": np.int32,  # item_num
    "label": np.bool_,  # "label 0", "label 1", ... for the binary labels
    "known": np.bool_,  # "known 0", ...: whether that label is not null
    "sample_weight": np.float32,
    "too_old": np.bool_,  # dropped by `events.window`
    # See `point_in_time.backfill`.
    "joined": np.int32,
    "aggregate": np.float32,
    "context": np.uint64,
    "key": np.uint64,
    "amount": np.float64,
    "weight": np.float32,  # only where the job has event types or weights, as is "target"
    "pair_weight": np.float32,
    "target": np.bool_,
    "session": np.uint64,  # a hash of its id; 0 for none
    "repeat": np.bool_,
    "lateness": np.int64,  # an event's place among its user's, on a scale that all users share
    "draw": np.int64,  # a seeded hash of the event, for a random split
    "window": np.int32,  # "window history start", ...: of a derived list, by its role
    "vector": np.float32,  # "vector streak 0", ...: of a derived vector
    # These are stored whole.
    "sorted": np.int64,  # "sorted time", "sorted draw", ...: the kept rows' values
    "window_items": np.int32,
    "window_blocks": np.int64,  # where each block of users starts in "window_items"
}


def type_of(name: str) -> np.dtype:
    """How a column is stored."""
    return np.dtype(_TYPES[name.split()[0]])


@dataclass(frozen=True)
class Events:
    """Some events. Each of their columns is read when it is asked for."""

    size: int
    names: Collection[str]
    read: Callable[[str], np.ndarray]

    def __len__(self) -> int:
        return self.size

    def __contains__(self, name: str) -> bool:
        return name in self.names

    def __getitem__(self, name: str) -> np.ndarray:
        return self.read(name)

    def get(self, name: str, default: Any) -> Any:
        """The column, if there is one."""
        return self[name] if name in self else default  # noqa: SIM401

    def between(self, start: int, stop: int) -> "Events":
        """A run of them."""
        return Events(stop - start, self.names, lambda name: self[name][start:stop])

    def at(self, places: np.ndarray) -> "Events":
        """Those at these places, in that order."""
        return Events(len(places), self.names, lambda name: self[name][places])

    def where(self, mask: np.ndarray) -> "Events":
        """Those for which `mask` is true."""
        return self if mask.all() else self.at(np.flatnonzero(mask))

    def kept(self, splits: Sequence[int] = KEPT) -> "Events":
        """Those that are not dropped, or those of some splits."""
        own = self["split"]
        return self.where(np.logical_or.reduce([own == split for split in splits]))

    def positive(self) -> np.ndarray:
        """Whether each teaches a liking: by its weight, or else by the first binary label. Without either, all do."""
        if "weight" in self:
            return self["weight"] > 0
        return self["label 0"] if "label 0" in self else np.ones(self.size, bool)

    def target(self) -> np.ndarray:
        """Whether lists are judged by each."""
        return self["target"] if "target" in self else self.positive()


@dataclass(frozen=True)
class Chunk(Events):
    """All events of some consecutive pieces, dropped ones too. The column `row` has their places in the input."""

    number: int
    pieces: slice


class EventIndex:
    """Each column has a file for each chunk, and is worked on by a task for each chunk.

    A changed column is written anew beside the old one, so a task that runs twice gives the same.
    """

    def __init__(self, folder: Path, piece_rows: Sequence[int], scheduler: Threads) -> None:
        self.folder, self.scheduler = folder, scheduler
        self._starts = np.cumsum([0, *piece_rows])
        self.rows = int(self._starts[-1])
        self.sizes = np.zeros((len(piece_rows), 3), np.int64)  # how many rows of each split each piece has
        self.versions: dict[str, int] = {}  # by column, the pass that wrote it
        self._first_pieces = [0]
        for piece, stop in enumerate(self._starts[1:], 1):
            if stop - self._starts[self._first_pieces[-1]] >= CHUNK or piece == len(piece_rows):
                self._first_pieces.append(piece)
        folder.mkdir()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "scheduler": None}  # A worker only reads.

    def __contains__(self, name: str) -> bool:
        return name in self.versions

    @property
    def chunks(self) -> int:
        """How many there are."""
        return len(self._first_pieces) - 1

    @property
    def kept_rows(self) -> int:
        """How many events are not dropped."""
        return int(self.sizes.sum())

    def chunk(self, number: int) -> Chunk:
        """One chunk, as its columns now stand."""
        first, last = self._first_pieces[number : number + 2]
        start, stop = self._starts[[first, last]].tolist()

        def read(name: str) -> np.ndarray:
            if name == "row":
                return np.arange(start, stop)
            return map_array(self._folder_of(name, self.versions[name]) / str(number), type_of(name))

        return Chunk(stop - start, self.versions, read, number, slice(first, last))

    def piece(self, number: int) -> Events:
        """All events of one piece."""
        chunk = self.chunk(int(np.searchsorted(self._first_pieces, number, side="right")) - 1)
        return chunk.between(*(self._starts[number : number + 2] - self._starts[chunk.pieces.start]).tolist())

    def fold(
        self,
        title: str,
        summarise: Callable[[Chunk], Any],
        merge: Callable[[list[Any]], Any] = sum,
        finish: Callable[[Any], Any] | None = None,
    ) -> Any:
        """The chunks' summaries, merged in their order. With `finish`, what a worker makes of that."""
        rows = np.diff(self._starts[self._first_pieces]).tolist()
        return self.scheduler.fold(title, lambda n: summarise(self.chunk(n)), range(self.chunks), rows, merge, finish)

    def update(self, title: str, change: Callable[[Chunk], Columns]) -> None:
        """Add or replace the columns that `change` returns."""
        self.update_and_fold(title, lambda chunk: (change(chunk), None), lambda nothing: None)

    def update_and_fold(
        self, title: str, work: Callable[[Chunk], tuple[Columns, T]], merge: Callable[[list[T]], T]
    ) -> T:
        """`update` and `fold` in one pass."""
        version = max(self.versions.values(), default=0) + 1

        def write(chunk: Chunk) -> tuple[list[str], list[np.ndarray], T]:
            columns, summary = work(chunk)
            for name, values in columns.items():
                self._folder_of(name, version).mkdir(exist_ok=True)
                write_array(
                    self._folder_of(name, version) / str(chunk.number), values.astype(type_of(name), copy=False)
                )
            return list(columns), self._piece_sizes(chunk, columns["split"]) if "split" in columns else [], summary

        def merge_written(parts: list[Any]) -> tuple[list[str], list[np.ndarray], T]:
            names, sizes, summaries = zip(*parts, strict=True)
            return names[0], [size for own in sizes for size in own], merge(list(summaries))

        names, sizes, summary = self.fold(title, write, merge_written)
        for name in names:
            if name in self.versions:
                shutil.rmtree(self._folder_of(name, self.versions[name]), ignore_errors=True)
            self.versions[name] = version
        if sizes:
            self.sizes = np.array(sizes)
        return summary

    def count_by(self, name: str, size: int, splits: Sequence[int] = KEPT) -> np.ndarray:
        """How many rows of these splits have each value of a column."""
        return self.fold(f"Counting {name}", lambda chunk: np.bincount(chunk.kept(splits)[name], minlength=size))

    def write_whole(self, name: str, parts: Iterable[np.ndarray], *, sort: bool = False) -> None:
        """Store values that are not cut into chunks. They are sorted in place on disk."""
        with replacing(self.folder / name, self.folder) as partial:
            with partial.open("wb") as file:
                for values in parts:
                    file.write(np.ascontiguousarray(values, type_of(name)).data)
            if sort:
                stored = np.memmap(partial, type_of(name), "r+")
                stored.sort()
                stored.flush()  # Other machines see only what has been written back.

    def whole(self, name: str) -> np.ndarray:
        """What `write_whole` stored."""
        return map_array(self.folder / name, type_of(name))

    def _folder_of(self, name: str, version: int) -> Path:
        return self.folder / f"{name}.{version}"

    def _piece_sizes(self, chunk: Chunk, splits: np.ndarray) -> list[np.ndarray]:
        starts = self._starts[chunk.pieces.start : chunk.pieces.stop + 1] - self._starts[chunk.pieces.start]
        own = (splits[start:stop] for start, stop in pairwise(starts))
        return [np.array([np.count_nonzero(piece == split) for split in KEPT]) for piece in own]
