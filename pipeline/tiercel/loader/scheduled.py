"""What turns either of Merlin's loaders into one that is finite, evenly sharded, well shuffled and resumable."""

import os
import tempfile
from collections.abc import Generator, Iterator, Mapping
from pathlib import Path
from typing import Any

from merlin.io import Dataset
from merlin.io.parquet import ParquetDatasetEngine
from merlin.schema import ColumnSchema, Schema

from tiercel.loader.arrays import RAGGED, Batch
from tiercel.loader.blocks import Parts, parquet_files
from tiercel.loader.stream import Assemble, first_rows, on_host, plan, stream


class ScheduledLoader:
    """Comes before a stock loader among a class's bases, and yields `(features, labels)` as that one does.

    `batch_size` is global: each of `global_size` ranks takes its share of every batch, so all take the same number of
    steps and every row comes once an epoch. Each pass shuffles anew, and the same `seed` gives the same passes.
    """

    # The stock loader sets these.
    input_schema: Schema
    label_names: list[str]
    shuffle: bool
    global_rank: int
    global_size: int
    _map_fns: list[Any]

    def __init__(
        self,
        dataset: Dataset | str | os.PathLike[str],
        batch_size: int,
        shuffle: bool = True,
        *,
        seed: int = 0,
        drop_last: bool = False,
        global_size: int | None = None,
        global_rank: int | None = None,
        schema: Schema | None = None,
        _where: Mapping[str, int] | None = None,
    ) -> None:
        if not isinstance(dataset, Dataset):
            dataset = open_dataset(Path(dataset))
        launched_rank, launched_size = self._launched_position()
        size = launched_size if global_size is None else global_size
        rank = (launched_rank if size > 1 else 0) if global_rank is None else global_rank
        if not 0 <= rank < size:
            raise ValueError(f"expected global_rank from 0 to {size - 1}, got {rank}")
        stock: Any = super()
        stock.__init__(dataset, batch_size, shuffle, global_size=size, global_rank=rank, drop_last=drop_last)
        if schema is not None:
            self.input_schema = schema
        widths = {column.name: _width(column) for column in self.input_schema}
        self._parts = Parts(self._files_of(dataset), widths, _where)
        self._seed, self._epoch = seed, 0
        self._cursor: Iterator[Any] | None = None
        self.schedule = plan(self._parts, batch_size, size, drop_last)

    def arrays(self, epoch: int = 0, first_step: int = 0) -> Generator[Batch, None, None]:
        """This rank's batches of any epoch, from any step on, as dicts of NumPy arrays."""
        return self._stream(epoch, first_step, on_host())

    def first_batch(self) -> Batch:
        """The first of `arrays()`, without the cost of the batches after it."""
        return first_rows(self._parts, self.schedule, self.global_rank, self._seed_of(0))

    def __len__(self) -> int:
        return self.schedule.steps

    def __iter__(self) -> Iterator[Any]:
        self._epoch += 1
        return self._tensors(self._epoch - 1)

    def __next__(self) -> Any:
        self._cursor = self._cursor or iter(self)
        try:
            return next(self._cursor)
        except StopIteration:
            self.stop()
            raise

    def peek(self) -> Any:
        """The first batch of the next pass."""
        return next(self._tensors(self._epoch))

    def stop(self) -> None:
        """End the pass that `next` is in."""
        self._cursor = None

    def epochs(self, epochs: int = 1) -> Any:
        """Refuses the stock loader's way to repeat, which would hide the ends of epochs."""
        if epochs != 1:
            raise ValueError("a Loader covers one epoch and then ends; loop over it, or pass `epochs` to `fit`")
        return self

    def _launched_position(self) -> tuple[int, int]:
        """This process's rank and the number of ranks, as the framework knows them."""
        raise NotImplementedError

    def _assemble(self) -> Assemble:
        """What makes batches of the framework's tensors."""
        raise NotImplementedError

    def _seed_of(self, epoch: int) -> tuple[int, int] | None:
        return (self._seed, epoch) if self.shuffle else None

    def _stream(self, epoch: int, first_step: int, assemble: Assemble) -> Generator[Any, None, None]:
        return stream(self._parts, self.schedule, self.global_rank, self._seed_of(epoch), first_step, assemble)

    def _tensors(self, epoch: int) -> Iterator[Any]:
        for features in self._stream(epoch, 0, self._assemble()):
            if not features:
                raise ValueError(f"{self.schedule.rows} rows are too few for {self.global_size} ranks; use fewer ranks")
            labels = {name: features.pop(name) for name in self.label_names}
            batch = features, (labels if len(labels) > 1 else next(iter(labels.values()), None))
            for function in self._map_fns:
                batch = function(*batch)
            yield batch

    def _files_of(self, dataset: Dataset) -> list[Path]:
        """A data set that is not local Parquet, such as a workflow's lazy output, is written out once."""
        if isinstance(dataset.engine, ParquetDatasetEngine) and not (dataset.dtypes or dataset.engine.filters):
            paths = [Path(path) for path in dataset.engine.paths]
            if all(path.exists() for path in paths):
                return [file for path in paths for file in (parquet_files(path) if path.is_dir() else [path])]
        self._spilled = tempfile.TemporaryDirectory(prefix="tiercel-loader-")
        partitions = dataset.to_ddf().partitions
        files = [Path(self._spilled.name, f"{number}.parquet") for number in range(dataset.npartitions)]
        for file, partition in zip(files, partitions, strict=True):
            partition.compute(scheduler="synchronous").to_parquet(file, index=False)
        return files


def open_dataset(path: Path) -> Dataset:
    """Naming the partitions' size keeps Merlin from turning a whole row group into Python objects to measure it."""
    return Dataset(str(path), engine="parquet", cpu=True, row_groups_per_part=1)


def _width(column: ColumnSchema) -> int | None:
    if not column.is_list:
        return None
    return RAGGED if column.is_ragged else int(column.shape.dims[1].max)
