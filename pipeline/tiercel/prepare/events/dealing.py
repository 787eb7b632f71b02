"""Work on whole groups of events: they are dealt from chunks into blocks, and results are gathered back."""

import shutil
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np

from tiercel.prepare.events.event_index import Chunk, Columns, EventIndex, type_of
from tiercel.prepare.executors.task_files import read_range, write_array

T = TypeVar("T")
Block = TypeVar("Block")

BLOCK_EVENTS = 1 << 19
# A block reads a run of every chunk's file, so large logs get larger blocks, and fewer runs.
MOST_BLOCKS, LARGEST_BLOCK = 256, 1 << 22


def block_size(events: int) -> int:
    """About how many of so many events a block should have."""
    return min(max(BLOCK_EVENTS, events // MOST_BLOCKS), LARGEST_BLOCK)


class Dealer(ABC, Generic[Block]):
    """Runs a task for each block. Each of `column_sets` is dealt again only when one of its columns has changed."""

    def __init__(self, index: EventIndex, blocks: int, column_sets: Sequence[Sequence[str]]) -> None:
        self._index, self._blocks, self._column_sets = index, blocks, column_sets
        self._folder = Path(tempfile.mkdtemp(prefix="dealt-", dir=index.folder))
        self._folder.chmod(index.folder.stat().st_mode)  # Workers may run under another account.
        self._dealt: dict[Path, list[str]] = {}  # the columns in each folder
        self._counts = np.zeros((0, 0), np.int64)  # [chunks, blocks]

    def __len__(self) -> int:
        return self._blocks

    def map(self, title: str, function: Callable[[Block], T]) -> list[T]:
        """The result for each block, in order."""
        return self._each_block(title, lambda number: function(self._block(number)[0]))

    def update(self, title: str, work: Callable[[Block], tuple[Columns, T]]) -> list[T]:
        """As `map`. The columns that `work` also returns, in the order of its block's events, go into the index."""
        folder = self._folder / "results"
        folder.mkdir()

        def write(number: int) -> tuple[list[str], T]:
            block, order = self._block(number)
            columns, result = work(block)
            records = np.empty(self._counts[:, number].sum(), _record_type(list(columns)))
            for name, values in columns.items():
                records[name][order] = values
            if columns:
                write_array(folder / str(number), records)
            return list(columns), result

        written = self._each_block(title, write)
        if names := written[0][0]:
            self._index.update(title, lambda chunk: self._gathered(folder, names, chunk))
        shutil.rmtree(folder)
        return [result for _, result in written]

    def remove(self) -> None:
        """Free the disk, once no more is asked."""
        shutil.rmtree(self._folder)

    @abstractmethod
    def _blocks_of(self, chunk: Chunk) -> tuple[np.ndarray, np.ndarray]:
        """The places of the chunk's events that are dealt, and the block of each."""

    @abstractmethod
    def _block(self, number: int) -> tuple[Block, np.ndarray | slice]:
        """The block, made from its `_records`, and the place among those of each of its events."""

    @abstractmethod
    def _blank(self, name: str) -> float:
        """What an event that is not dealt has in this column."""

    def _records(self, number: int) -> dict[str, np.ndarray]:
        """A block's columns, in the order of the input."""
        records: dict[str, np.ndarray] = {}
        for folder, names in self._dealt.items():
            runs = _runs(folder, names, self._counts[:, :number].sum(1), self._counts[:, number])
            records |= {name: runs[name] for name in names}
        return records

    def _each_block(self, title: str, task: Callable[[int], T]) -> list[T]:
        versions, current = self._index.versions, {}
        for names in ([name for name in columns if name in versions] for columns in self._column_sets):
            current[self._folder / f"dealt-{names[0]}.{max(map(versions.__getitem__, names))}"] = names
        for folder in self._dealt.keys() - current.keys():
            shutil.rmtree(folder, ignore_errors=True)
        new = {folder: names for folder, names in current.items() if folder not in self._dealt}
        self._dealt = current
        if new:
            for folder in new:
                folder.mkdir()
            self._counts = self._index.fold("Grouping the events", partial(self._deal, new), np.concatenate)
        return self._index.scheduler.map(title, task, range(len(self)), self._counts.sum(0).tolist())

    def _places(self, chunk: Chunk) -> tuple[np.ndarray, np.ndarray]:
        """The chunk's dealt rows, block by block, and how many each block has."""
        kept, blocks = self._blocks_of(chunk)
        return kept[np.argsort(blocks, kind="stable")], np.bincount(blocks, minlength=len(self))

    def _deal(self, folders: dict[Path, list[str]], chunk: Chunk) -> np.ndarray:
        places, counts = self._places(chunk)
        for folder, names in folders.items():
            records = np.empty(len(places), _record_type(names))
            for name in names:
                records[name] = chunk[name][places]
            write_array(folder / str(chunk.number), records)
        return counts[None]

    def _gathered(self, folder: Path, names: list[str], chunk: Chunk) -> Columns:
        records = _runs(folder, names, self._counts[: chunk.number].sum(0), self._counts[chunk.number])
        places, _ = self._places(chunk)
        columns = {name: np.full(len(chunk), self._blank(name), type_of(name)) for name in names}
        for name, values in columns.items():
            values[places] = records[name]
        return columns


def _record_type(names: Sequence[str]) -> np.dtype:
    return np.dtype([(name, type_of(name)) for name in names])


def _runs(folder: Path, names: list[str], starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """One run of records from each of the folder's numbered files, end to end."""
    kind = _record_type(names)
    runs = [read_range(folder / str(n), kind, starts[n], starts[n] + counts[n]) for n in np.flatnonzero(counts)]
    # Joined as bytes, since NumPy would copy records field by field.
    return np.concatenate([np.zeros(0, np.uint8), *(run.view(np.uint8) for run in runs)]).view(kind)
