"""Work on whole users: events are dealt from chunks into blocks of users, and results are gathered back."""

import shutil
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from tiercel.prepare.events.event_index import DROPPED, Chunk, Columns, EventIndex, Events, type_of
from tiercel.prepare.events.user_block import UserBlock, changes
from tiercel.prepare.executors.task_files import map_array, read_range, write_array

T = TypeVar("T")

BLOCK_EVENTS = 1 << 19
# A block reads a run of every chunk's file, so large logs get larger blocks, and fewer runs.
MOST_BLOCKS, LARGEST_BLOCK = 256, 1 << 22
# In two sets, each dealt again only when one of its columns changes. The splits often do.
_DEALT = ("split",), ("users", "items", "time", "label 0", "weight", "target", "session")


class ByUser:
    """Runs a task for each block. Blocks depend on the events alone, and no event may be dropped between two runs."""

    def __init__(self, index: EventIndex, users: int, seed: int) -> None:
        self._index, self._seed = index, seed
        self._folder = Path(tempfile.mkdtemp(prefix="by-user-", dir=index.folder))
        self._folder.chmod(index.folder.stat().st_mode)  # Workers may run under another account.
        before = np.concatenate([[0], np.cumsum(index.count_by("users", users))])
        size = min(max(BLOCK_EVENTS, index.kept_rows // MOST_BLOCKS), LARGEST_BLOCK)
        # A user weighs one more than their events, which bounds a block of users who have none.
        opens_block = changes((before[:-1] + np.arange(users)) // size)
        self._first_users = np.append(np.flatnonzero(opens_block), users)
        self._rows = np.diff(before[self._first_users]).tolist()
        self._block_of_user = (np.cumsum(opens_block) - 1).astype(np.min_scalar_type(len(self._rows)))
        self._dealt: dict[Path, list[str]] = {}  # the columns in each folder
        self._counts = np.zeros((0, 0), np.int64)  # [chunks, blocks]

    def __len__(self) -> int:
        return len(self._rows)

    def map(self, title: str, function: Callable[[UserBlock], T]) -> list[T]:
        """The result for each block, in the order of the users."""
        return self._each_block(title, lambda number: function(self._block(number)[0]))

    def update(self, title: str, work: Callable[[UserBlock], tuple[Columns, T]]) -> list[T]:
        """As `map`. The columns that `work` also returns, in the order of its block's events, go into the index."""
        folder = self._folder / "results"
        folder.mkdir()

        def write(number: int) -> tuple[list[str], T]:
            block, order = self._block(number)
            columns, result = work(block)
            records = np.empty(len(order), _record_type(list(columns)))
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

    def _each_block(self, title: str, task: Callable[[int], T]) -> list[T]:
        versions, current = self._index.versions, {}
        for names in ([name for name in columns if name in versions] for columns in _DEALT):
            current[self._folder / f"dealt-{names[0]}.{max(map(versions.__getitem__, names))}"] = names
        for folder in self._dealt.keys() - current.keys():
            shutil.rmtree(folder, ignore_errors=True)
        new = {folder: names for folder, names in current.items() if folder not in self._dealt}
        self._dealt = current
        if new:
            for folder in new:
                folder.mkdir()
            self._counts = self._index.fold("Grouping by user", partial(self._deal, new), np.concatenate)
        return self._index.scheduler.map(title, task, range(len(self)), self._rows)

    def _places(self, chunk: Chunk) -> tuple[np.ndarray, np.ndarray]:
        """The chunk's kept rows, block by block, and how many each block has."""
        kept = np.flatnonzero(chunk["split"] != DROPPED)
        blocks = self._block_of_user[chunk["users"][kept]]
        return kept[np.argsort(blocks, kind="stable")], np.bincount(blocks, minlength=len(self))

    def _deal(self, folders: dict[Path, list[str]], chunk: Chunk) -> np.ndarray:
        places, counts = self._places(chunk)
        for folder, names in folders.items():
            records = np.empty(len(places), _record_type(names))
            for name in names:
                records[name] = chunk[name][places]
            write_array(folder / str(chunk.number), records)
        return counts[None]

    def _block(self, number: int) -> tuple[UserBlock, np.ndarray]:
        """The block, sorted by user and time, and the place that each of its events was dealt to."""
        records: dict[str, np.ndarray] = {}
        for folder, names in self._dealt.items():
            runs = _runs(folder, names, self._counts[:, :number].sum(1), self._counts[:, number])
            records |= {name: runs[name] for name in names}
        names = list(records)
        first_user, stop = self._first_users[number : number + 2].tolist()
        order_file = self._folder / f"order-{number}"
        if not order_file.exists():
            # NumPy sorts 16-bit keys in linear time.
            user = (records["users"] - first_user).astype(np.min_scalar_type(stop - first_user))
            write_array(order_file, np.lexsort([records["time"], user] if "time" in names else [user]).astype(np.int32))
        order = map_array(order_file, np.dtype(np.int32))
        columns = {name: records[name][order] for name in names}
        events = Events(len(order), names, columns.__getitem__)
        return UserBlock(events, number, first_user, stop - first_user, self._seed), order

    def _gathered(self, folder: Path, names: list[str], chunk: Chunk) -> Columns:
        records = _runs(folder, names, self._counts[: chunk.number].sum(0), self._counts[chunk.number])
        places, _ = self._places(chunk)
        columns = {name: np.full(len(chunk), DROPPED if name == "split" else 0, type_of(name)) for name in names}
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
