"""Workers started by `torchrun`, and PyTorch's process group for any workers. Importing this loads no PyTorch."""

import os
import socket
from datetime import timedelta
from typing import Any, TypeVar

from tiercel.errors import TiercelError
from tiercel.frameworks.workers import EXCHANGE_SECONDS, Workers

T = TypeVar("T")
TIMEOUT = timedelta(seconds=EXCHANGE_SECONDS)


class TorchrunWorkers(Workers):
    """Python values always go over Gloo, so that they need no GPU."""

    def connect(self) -> None:
        """Join the group that torchrun's environment describes."""
        import torch.distributed as distributed

        distributed.init_process_group("gloo", timeout=TIMEOUT)

    def gather(self, value: T) -> list[T]:
        """Every worker's value, in rank order."""
        import torch.distributed as distributed

        values: list[Any] = [None] * self.size
        distributed.all_gather_object(values, value)
        return values

    def broadcast(self, value: Any) -> Any:
        """The leader's value. PyTorch's gather would send and hold its size once for each worker."""
        import torch.distributed as distributed

        self.gather(None)  # As under the other launchers, the leader waits for all.
        distributed.broadcast_object_list(values := [value])
        return values[0]

    def diagnose(self, error: BaseException) -> TiercelError | None:
        """What an error of Gloo or NCCL means."""
        return self._diagnosis(str(error)) if is_exchange_error(error) else None


def is_exchange_error(error: BaseException) -> bool:
    """Gloo raises a plain RuntimeError, which names its own source file."""
    return isinstance(error, RuntimeError) and ("gloo/" in str(error) or type(error).__name__.startswith("Dist"))


def gradient_group(workers: Workers, on_gpu: bool) -> Any:
    """The process group that gradients go through: NCCL's between GPUs, and else Gloo's."""
    import torch.distributed as distributed

    if not distributed.is_initialized():
        if workers.host.startswith("127."):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
        distributed.init_process_group("gloo", None, TIMEOUT, workers.size, workers.rank, _store(workers))
    return distributed.new_group(backend="nccl", timeout=TIMEOUT) if on_gpu else distributed.group.WORLD


def _store(workers: Workers) -> Any:
    """Where workers that torchrun did not start meet. By itself the store would listen on every address."""
    from torch.distributed import TCPStore

    if not workers.leads:
        return TCPStore(*workers.broadcast(None), workers.size, timeout=TIMEOUT)
    listener = socket.create_server((workers.host, 0))
    host, port = workers.broadcast(listener.getsockname())
    return TCPStore(host, port, workers.size, is_master=True, timeout=TIMEOUT, master_listen_fd=listener.detach())
