"""Workers started by `horovodrun` or `mpirun`."""

import importlib.util
import os
import sys
from typing import TYPE_CHECKING, TypeVar

from tiercel.errors import InputError
from tiercel.frameworks.workers import Workers

if TYPE_CHECKING:
    import tensorflow as tf

T = TypeVar("T")

# Rank, size, local rank and local size under Gloo, Open MPI, and MPICH or Intel MPI.
_LAUNCHERS = (
    ("HOROVOD_RANK", "HOROVOD_SIZE", "HOROVOD_LOCAL_RANK", "HOROVOD_LOCAL_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
)
_A_WEEK = str(7 * 24 * 3600)


def launched_workers() -> Workers:
    """Read from the environment, since a rank needs its place before it imports TensorFlow."""
    for names in _LAUNCHERS:
        if names[0] in os.environ:
            rank, size, local_rank, local_size = (int(os.environ.get(name, 0)) for name in names)
            if size > 1:
                return HorovodWorkers(rank, size, local_rank, max(local_size, 1))
    return Workers()


def keep_horovod_out() -> None:
    """Importing Merlin's models starts Horovod, and MPI with it. Without a launcher, that only costs and can fail."""
    sys.modules.setdefault("horovod", None)  # type: ignore[arg-type]


def is_lost_peer(error: BaseException) -> bool:
    """Horovod has no error class for this in TensorFlow: a failed exchange is an `UnknownError`."""
    return type(error).__name__ == "UnknownError" and ("Horovod" in str(error) or "gloo" in str(error))


class HorovodWorkers(Workers):
    def connect(self) -> None:
        if importlib.util.find_spec("horovod") is None:
            raise InputError("Horovod is not installed. Run `make setup-horovod`, or use --ray-workers.")
        # The watchdog decides what a stall is: Gloo alone gives up on a peer after 30 s.
        os.environ["HOROVOD_GLOO_TIMEOUT_SECONDS"] = _A_WEEK
        os.environ["HOROVOD_STALL_CHECK_DISABLE"] = "1"
        # Horovod's thread polls every millisecond, and Open MPI would spin in it on a core that training needs.
        os.environ.setdefault("OMPI_MCA_mpi_yield_when_idle", "1")
        import horovod.tensorflow as hvd

        hvd.init()
        if hvd.size() != self.size:
            raise InputError(
                f"{self.size} processes were started, but Horovod joined {hvd.size()}: it was built without "
                "this MPI. Use `horovodrun --gloo`, or build it again with `make setup-horovod`."
            )
        self._hvd = hvd

    def gather(self, value: T) -> list[T]:
        return self._hvd.allgather_object(value)

    def concat(self, rows: "tf.Tensor", name: str) -> "tf.Tensor":
        return self._hvd.allgather(rows, name=name)
