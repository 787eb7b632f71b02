"""The ring that Ray's workers use, with a thread for each worker."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from tiercel.features.popularity import Counts
from tiercel.signals import ridge
from tiercel.signals.interface import Source
from tiercel.signals.registry import SIGNALS
from tiercel.store.event_log import EventLog
from tiercel.train.launch.ring import RingWorkers
from tiercel.train.session import Session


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


@pytest.mark.parametrize("name", ["item_to_item", "next_item", "graph_filter"])
@pytest.mark.parametrize("exact_items", [100, 1000])
def test_a_fit_that_workers_divide_equals_one_machines(name, exact_items, monkeypatch, tmp_path):
    monkeypatch.setattr(ridge, "MOST_EXACT_ITEMS", exact_items)
    monkeypatch.setattr(ridge, "_MOST_GROUP_INPUTS", 300)
    rng = np.random.default_rng(0)
    log = EventLog(np.arange(801) * 8, rng.integers(0, 700, 6400, np.int32), np.arange(6400))
    source, done = Source(Counts.of(lambda: [log], 700, True), log.timelines), Counter()

    def fit(workers):
        def divide(title, work, pieces):
            session = Session(SimpleNamespace(workers=workers), tmp_path)
            return session.divided(title, lambda piece: done.update([workers.rank]) or work(piece), pieces)

        return SIGNALS[name].fit(replace(source, divide=divide), {}).arrays

    expected = SIGNALS[name].fit(source, {}).arrays
    for found in on_a_ring(2, fit):
        for key, values in expected.items():
            np.testing.assert_allclose(found[key], values, atol=1e-5)
    assert min(done[0], done[1]) > 0


def test_more_workers_learn_from_more_events_as_far_as_the_smallest_can_hold_them(monkeypatch, tmp_path):
    def most_events(free):
        monkeypatch.setattr("tiercel.train.session.free_host_bytes", lambda _: free.pop())
        return on_a_ring(len(free), lambda own: Session(SimpleNamespace(workers=own), tmp_path).most_events(10**6))

    assert most_events([2**40] * 3) == [3 * 10**6] * 3
    assert most_events([2**40, 2**29, 2**40]) == [2 * 10**6] * 3
    assert most_events([0, 0]) == [10**6] * 2
