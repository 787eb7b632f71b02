"""Merlin's TensorFlow loader, over Tiercel's schedule."""

import sys
from typing import Any

import numpy as np
import tensorflow as tf
from merlin.dataloader.tensorflow import Loader as StockLoader

from tiercel.loader.scheduled import ScheduledLoader
from tiercel.loader.stream import Assemble, on_host


class Loader(ScheduledLoader, StockLoader):
    """Yields `(features, labels)` as the stock loader does, and goes wherever that one goes.

    `batch_size` is global. Rank and size are Horovod's, once it is initialised, unless given.
    """

    _peeked: Any = None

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

    def on_epoch_end(self) -> None:
        """Keras calls this, and the next pass is shuffled anew."""
        self.stop()
        self._epoch += 1

    def stop(self) -> None:
        """End the current pass."""
        self._cursor = self._peeked = None

    def _launched_position(self) -> tuple[int, int]:
        horovod = sys.modules.get("horovod.tensorflow")
        return (horovod.rank(), horovod.size()) if horovod and horovod.is_initialized() else (0, 1)

    def _assemble(self) -> Assemble:
        return on_host(_tensors_between)


def _tensors_between(array: np.ndarray, edges: np.ndarray) -> list[tf.Tensor]:
    """Handing TensorFlow one array to split costs a fifth of handing it each piece."""
    return tf.split(tf.constant(array[edges[0] : edges[-1]]), np.diff(edges).tolist())
