"""What training needs from its workers. This class is the group of one; Horovod and Ray extend it."""

from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from tiercel.errors import TiercelError

if TYPE_CHECKING:
    import tensorflow as tf

T = TypeVar("T")
_MESSAGE_BYTES = 1 << 26


class PeerLost(TiercelError):
    """Another worker ended. Its own error is the one worth reading."""


class Workers:
    """Every exchange is an all-gather, summed in rank order by each worker, so that results repeat to the bit."""

    def __init__(self, rank: int = 0, size: int = 1, local_rank: int = 0, local_size: int = 1) -> None:
        self.rank, self.size, self.local_rank, self.local_size = rank, size, local_rank, local_size

    @property
    def leads(self) -> bool:
        """Only the leader writes and prints."""
        return self.rank == 0

    def connect(self) -> None:
        """Called once, after TensorFlow has been given its device."""

    def gather(self, value: T) -> list[T]:
        """Every worker's value, in rank order."""
        return [value]

    def concat(self, rows: "tf.Tensor", name: str) -> "tf.Tensor":
        """Inside a graph: every worker's rows, in rank order. Calls in one step must depend on each other."""
        return rows

    def broadcast(self, value: Any) -> Any:
        """The leader's value."""
        return self.gather(value if self.leads else None)[0]

    def broadcast_into(self, array: np.ndarray) -> None:
        """Overwrite a contiguous array with the leader's, in messages of bounded size."""
        flat, length = array.reshape(-1), _MESSAGE_BYTES // array.itemsize
        for start in range(0, flat.size, length):
            flat[start : start + length] = self.broadcast(flat[start : start + length])

    def share(self, rows: int) -> range:
        """This worker's part of so many rows."""
        return range(rows * self.rank // self.size, rows * (self.rank + 1) // self.size)
