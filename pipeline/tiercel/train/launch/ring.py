"""Workers joined in a ring of sockets, for Ray, where there may be no Horovod."""

import pickle
import socket
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Client, Connection, Listener
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from tiercel.frameworks.workers import PeerLost, Workers

if TYPE_CHECKING:
    import tensorflow as tf

T = TypeVar("T")


class RingWorkers(Workers):
    lost_peer = False

    def join_ring(self, host: str, secret: bytes, swap_addresses: Callable[[Any], Any]) -> None:
        """`swap_addresses` takes this worker's address and gives the next one's. Only holders of `secret` connect."""
        self._sender = ThreadPoolExecutor(1, "tiercel-ring")
        with Listener((host, 0), authkey=secret) as listener:
            connecting = self._sender.submit(Client, swap_addresses(listener.address), authkey=secret)
            self._previous = listener.accept()
        self._next: Connection = connecting.result()
        with socket.fromfd(self._next.fileno(), socket.AF_INET, socket.SOCK_STREAM) as link:
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def gather(self, value: T) -> list[T]:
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
            self.lost_peer = True
            raise PeerLost(f"Rank {self.rank} lost a neighbour.") from None
        return [values[rank] for rank in range(self.size)]

    def concat(self, rows: "tf.Tensor", name: str) -> "tf.Tensor":
        import tensorflow as tf

        gathered = tf.numpy_function(lambda mine: np.concatenate(self.gather(mine)), [rows], rows.dtype, name=name)
        return tf.ensure_shape(gathered, [None, *rows.shape[1:]])
