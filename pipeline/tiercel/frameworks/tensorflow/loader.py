"""The Merlin Loader, made finite, evenly sharded, well shuffled and resumable."""

import os
import sys
import tempfile
from collections.abc import Generator, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from merlin.dataloader.tensorflow import Loader as StockLoader
from merlin.io import Dataset
from merlin.io.parquet import ParquetDatasetEngine
from merlin.schema import ColumnSchema, Schema

from tiercel.loader.arrays import RAGGED, Batch, Cut, views
from tiercel.loader.blocks import Parts, parquet_files
from tiercel.loader.stream import plan, stream


class Loader(StockLoader):
    """Yields `(features, labels)` as the stock loader does, and goes wherever that one goes.

    `batch_size` is global: each of `global_size` ranks takes its share of every batch, so all take the same number of
    steps and every row comes once an epoch. Rank and size are Horovod's, once it is initialised, unless given.
    Each pass shuffles anew, and the same `seed` gives the same passes.
    """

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
        horovod_rank, horovod_size = _horovod_position()
        size = horovod_size if global_size is None else global_size
        rank = (horovod_rank if size > 1 else 0) if global_rank is None else global_rank
        if not 0 <= rank < size:
            raise ValueError(f"expected global_rank from 0 to {size - 1}, got {rank}")
        super().__init__(dataset, batch_size, shuffle, global_size=size, global_rank=rank, drop_last=drop_last)
        if schema is not None:
            self.input_schema = schema
        widths = {column.name: _width(column) for column in self.input_schema}
        self._parts = Parts(self._files_of(dataset), widths, _where)
        self._seed, self._epoch = seed, 0
        self._cursor: Iterator[Any] | None = None
        self._peeked: Any = None
        self.schedule = plan(self._parts, batch_size, size, drop_last)

    def arrays(self, epoch: int = 0, first_step: int = 0) -> Generator[Batch, None, None]:
        """This rank's batches of any epoch, from any step on, as dicts of NumPy arrays."""
        return self._stream(epoch, first_step, views)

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

    def __getitem__(self, index: int) -> Any:
        """For Keras, which looks at item 0 and then asks for every index once, perhaps out of order.

        Batches come in sequence and wrap around, so that each comes once whatever the indices are.
        """
        peeked, self._peeked = self._peeked, None
        if index == 0 and peeked is not None:
            return peeked
        if self._cursor is not None and (batch := next(self._cursor, None)) is not None:
            return batch
        self._cursor = self._tensors(self._epoch)
        batch = next(self._cursor, None)
        if batch is None:
            raise IndexError("the data set has no batch")
        self._peeked = batch if index == 0 else None
        return batch

    def peek(self) -> Any:
        return next(self._tensors(self._epoch))

    def on_epoch_end(self) -> None:
        self.stop()
        self._epoch += 1

    def stop(self) -> None:
        self._cursor = self._peeked = None

    def epochs(self, epochs: int = 1) -> "Loader":
        if epochs != 1:
            raise ValueError("a Loader covers one epoch and then ends; loop over it, or pass `epochs` to `fit`")
        return self

    def _stream(self, epoch: int, first_step: int, cut: Cut) -> Generator[Batch, None, None]:
        seed = (self._seed, epoch) if self.shuffle else None
        return stream(self._parts, self.schedule, self.global_rank, seed, first_step, cut)

    def _tensors(self, epoch: int) -> Iterator[Any]:
        for features in self._stream(epoch, 0, _tensors_between):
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


def _tensors_between(array: np.ndarray, edges: np.ndarray) -> list[tf.Tensor]:
    """Handing TensorFlow one array to split costs a fifth of handing it each piece."""
    return tf.split(tf.constant(array[edges[0] : edges[-1]]), np.diff(edges).tolist())


def _width(column: ColumnSchema) -> int | None:
    if not column.is_list:
        return None
    return RAGGED if column.is_ragged else int(column.shape.dims[1].max)


def _horovod_position() -> tuple[int, int]:
    horovod = sys.modules.get("horovod.tensorflow")
    return (horovod.rank(), horovod.size()) if horovod and horovod.is_initialized() else (0, 1)
