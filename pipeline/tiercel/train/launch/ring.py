"""Workers joined in a ring of sockets, for Ray, where there may be no Horovod."""

import pickle
import socket
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Client, Connection, Listener
from typing import Any, TypeVar

import numpy as np

from tiercel.errors import TiercelError
from tiercel.frameworks.torch.workers import is_exchange_error
from tiercel.frameworks.workers import PeerLost, Workers

T = TypeVar("T")


class RingWorkers(Workers):
    """Each worker sends to the next, and receives from the one before."""

    _lost_peer = False

    def join_ring(self, host: str, secret: bytes, swap_addresses: Callable[[Any], Any]) -> None:
        """`swap_addresses` takes this worker's address and gives the next one's. Only holders of `secret` connect."""
        self.host = host
        self._sender = ThreadPoolExecutor(1, "tiercel-ring")
        with Listener((host, 0), authkey=secret) as listener:
            connecting = self._sender.submit(Client, swap_addresses(listener.address), authkey=secret)
            self._previous = listener.accept()
        self._next: Connection = connecting.result()
        with socket.fromfd(self._next.fileno(), socket.AF_INET, socket.SOCK_STREAM) as link:
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def gather(self, value: T) -> list[T]:
        """Every worker's value, in rank order."""
        values = {self.rank: value}
        message = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
        for hop in range(1, self.size):
            message = self._pass_on(message)
            values[(self.rank - hop) % self.size] = pickle.loads(message)
        return [values[rank] for rank in range(self.size)]

    def add(self, values: np.ndarray) -> np.ndarray:
        """A ring all-reduce: each slice goes round once to be added up, and once more to be copied."""
        total = values.flatten()
        slices = np.array_split(total, self.size)
        for hop in range(2 * (self.size - 1)):
            sent, own = slices[(self.rank - hop) % self.size], slices[(self.rank - hop - 1) % self.size]
            received = np.frombuffer(self._pass_on(sent.tobytes()), total.dtype)
            own[:] = own + received if hop < self.size - 1 else received
        return total.reshape(values.shape)

    def _pass_on(self, message: bytes) -> bytes:
        """Send to the next worker, and return what the one before has sent."""
        try:
            # Sent from a thread: if all sent before receiving, large messages would block the ring.
            sending = self._sender.submit(self._next.send_bytes, message)
            received = self._previous.recv_bytes()
            sending.result()
        except (EOFError, OSError):
            self._lost_peer = True
            raise PeerLost(f"Rank {self.rank} lost a neighbour.") from None
        return received

    def diagnose(self, error: BaseException) -> TiercelError | None:
        """TensorFlow wraps the ring's error in one of its own. PyTorch's gradients go by its process group."""
        if self._lost_peer:
            return self._diagnosis("")
        return self._diagnosis(str(error)) if is_exchange_error(error) else None
