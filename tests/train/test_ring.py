"""The ring that Ray's workers use, with a thread for each worker."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tiercel.train.launch.ring import RingWorkers


def on_a_ring(size, work):
    addresses, all_listen = {}, threading.Barrier(size)

    def run(rank):
        def swap(address):
            addresses[rank] = address
            all_listen.wait(30)
            return addresses[(rank + 1) % size]

        workers = RingWorkers(rank, size)
        workers.join_ring("127.0.0.1", b"secret", swap)
        return work(workers)

    with ThreadPoolExecutor(size) as pool:
        return list(pool.map(run, range(size)))


@pytest.mark.parametrize("size", [2, 5])
@pytest.mark.parametrize("shape", [(0, 4), (3,), (100_000, 7)])
def test_every_worker_gets_the_same_sum(size, shape):
    values = np.random.default_rng(0).normal(size=(size, *shape)).astype(np.float32)
    first, *others = on_a_ring(size, lambda workers: workers.add(values[workers.rank]))
    np.testing.assert_allclose(first, values.sum(0, dtype=np.float64), atol=1e-5)
    for other in others:
        np.testing.assert_array_equal(other, first)
