"""Workers joined in a ring of sockets, for Ray, where there may be no Horovod."""

import pickle
import socket
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Client, Connection, Listener
from typing import Any, TypeVar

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
        try:
            for hop in range(1, self.size):
                # Sent from a thread: if all sent before receiving, large messages would block the ring.
                sending = self._sender.submit(self._next.send_bytes, message)
                message = self._previous.recv_bytes()
                sending.result()
                values[(self.rank - hop) % self.size] = pickle.loads(message)
        except (EOFError, OSError):
            self._lost_peer = True
            raise PeerLost(f"Rank {self.rank} lost a neighbour.") from None
        return [values[rank] for rank in range(self.size)]

    def diagnose(self, error: BaseException) -> TiercelError | None:
        """TensorFlow wraps the ring's error in one of its own. PyTorch's gradients go by its process group."""
        if self._lost_peer:
            return self._diagnosis("")
        return self._diagnosis(str(error)) if is_exchange_error(error) else None
