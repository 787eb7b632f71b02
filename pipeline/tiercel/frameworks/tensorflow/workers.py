"""Workers started by `horovodrun` or `mpirun`."""

import importlib.util
import os
import sys
from typing import Any, TypeVar

from tiercel.errors import InputError, TiercelError
from tiercel.frameworks.workers import EXCHANGE_SECONDS, Workers

T = TypeVar("T")


def keep_horovod_out() -> None:
    """Importing Merlin's models starts Horovod, and MPI with it. Without a launcher, that only costs and can fail."""
    sys.modules.setdefault("horovod", None)  # type: ignore[arg-type]


class HorovodWorkers(Workers):
    """`horovod` is its TensorFlow module, once connected."""

    horovod: Any

    def connect(self) -> None:
        """Start Horovod, and check that it found every rank."""
        if importlib.util.find_spec("horovod") is None:
            raise InputError("Horovod is not installed. Run `make setup-horovod`, or use --ray-workers.")
        os.environ["HOROVOD_GLOO_TIMEOUT_SECONDS"] = str(EXCHANGE_SECONDS)
        os.environ["HOROVOD_STALL_CHECK_DISABLE"] = "1"
        # Which sums are fused depends on timing, and fusing changes the order in which they round.
        os.environ["HOROVOD_FUSION_THRESHOLD"] = "0"
        # Horovod's thread polls every millisecond, and Open MPI would spin in it on a core that training needs.
        os.environ.setdefault("OMPI_MCA_mpi_yield_when_idle", "1")
        import horovod.tensorflow as hvd

        hvd.init()
        if hvd.size() != self.size:
            raise InputError(
                f"{self.size} processes were started, but Horovod joined {hvd.size()}: it was built without "
                "this MPI. Use `horovodrun --gloo`, or build it again with `make setup-horovod`."
            )
        self.horovod = hvd

    def gather(self, value: T) -> list[T]:
        """Every worker's value, in rank order."""
        return self.horovod.allgather_object(value)

    def diagnose(self, error: BaseException) -> TiercelError | None:
        """Horovod has no error class of its own in TensorFlow: a failed exchange is an `UnknownError`."""
        failed = type(error).__name__ == "UnknownError" and any(
            word in str(error).lower() for word in ("horovod", "gloo", "nccl")
        )
        return self._diagnosis(str(error)) if failed else None
