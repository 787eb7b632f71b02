"""What training needs from its workers. This class is the group of one; each launcher extends it."""

from typing import Any, TypeVar

import numpy as np

from tiercel.errors import TiercelError

T = TypeVar("T")
_MESSAGE_BYTES = 1 << 26
# The watchdog decides what a stall is, so an exchange's own time limit is set past any of its.
EXCHANGE_SECONDS = 7 * 24 * 3600


class PeerLost(TiercelError):
    """Another worker ended. Its own error is the one worth reading."""


class Workers:
    """Exchanges Python values. A framework adds its own exchange of gradients."""

    host = "127.0.0.1"  # where the other workers can reach this one

    def __init__(self, rank: int = 0, size: int = 1, local_rank: int = 0, local_size: int = 1) -> None:
        self.rank, self.size, self.local_rank, self.local_size = rank, size, local_rank, local_size

    @property
    def leads(self) -> bool:
        """Only the leader writes and prints."""
        return self.rank == 0

    def connect(self) -> None:
        """Called once, after the framework has been given its device."""

    def gather(self, value: T) -> list[T]:
        """Every worker's value, in rank order."""
        return [value]

    def add(self, values: np.ndarray) -> np.ndarray:
        """The sum of every worker's array, which is the same on all."""
        return np.sum(self.gather(values), axis=0)

    def diagnose(self, error: BaseException) -> TiercelError | None:
        """What an error of the exchange means, or None for any other error."""
        return None

    def broadcast(self, value: Any) -> Any:
        """The leader's value."""
        return self.gather(value if self.leads else None)[0]

    def broadcast_into(self, array: np.ndarray) -> None:
        """Overwrite a contiguous array with the leader's, in messages of bounded size."""
        flat, length = array.reshape(-1), _MESSAGE_BYTES // array.itemsize
        for start in range(0, flat.size, length):
            flat[start : start + length] = self.broadcast(flat[start : start + length])

    def _diagnosis(self, text: str) -> TiercelError:
        """For a failed exchange. NCCL's own failures are not the echo of another rank's."""
        lines = [line.strip() for line in text.splitlines() if "nccl" in line.lower()]
        if lines and "remote process exited" not in text:
            return TiercelError(
                f"NCCL failed on rank {self.rank}: {lines[0][:300]} Run again with NCCL_DEBUG=INFO for its reason. "
                "In Docker, pass --ipc=host."
            )
        return PeerLost(f"Rank {self.rank} stopped because another rank ended.")

    def share(self, rows: int) -> range:
        """This worker's part of so many rows."""
        return range(rows * self.rank // self.size, rows * (self.rank + 1) // self.size)
