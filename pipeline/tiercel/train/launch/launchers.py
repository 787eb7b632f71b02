"""Which launcher started this process. A rank reads that from its environment, before it imports a framework."""

import os

from tiercel.frameworks.tensorflow.workers import HorovodWorkers
from tiercel.frameworks.torch.workers import TorchrunWorkers
from tiercel.frameworks.workers import Workers

# The variables for rank, size, local rank and local size under Gloo, Open MPI, and MPICH or Intel MPI.
_HOROVOD = (
    ("HOROVOD_RANK", "HOROVOD_SIZE", "HOROVOD_LOCAL_RANK", "HOROVOD_LOCAL_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
)
_TORCHRUN = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")


def launched_workers() -> tuple[Workers, str | None]:
    """The group that this process belongs to, and the framework that its launcher works with."""
    if "TORCHELASTIC_RUN_ID" in os.environ:
        return _group(TorchrunWorkers, _TORCHRUN) or Workers(), "torch"
    for names in _HOROVOD:
        if names[0] in os.environ and (workers := _group(HorovodWorkers, names)):
            return workers, "tensorflow"
    return Workers(), None


def _group(kind: type[Workers], names: tuple[str, ...]) -> Workers | None:
    rank, size, local_rank, local_size = (int(os.environ.get(name, 0)) for name in names)
    return kind(rank, size, local_rank, max(local_size, 1)) if size > 1 else None
