"""Real Dask workers on loopback."""

import os
import signal
import socket

import dask
import numpy as np
import pytest
from distributed import Client, LocalCluster

from tiercel.errors import InputError, TiercelError
from tiercel.prepare.events import dealing, event_index, reading
from tiercel.prepare.executors import scheduling


def cluster_of(workers):
    return LocalCluster(n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)


@pytest.mark.slow
def test_a_cluster_that_loses_a_worker_writes_what_one_process_does(shop, run_job, tmp_path):
    died = tmp_path / "died"

    def die_once_with_a_part_half_written():
        from tiercel.prepare.parts import balancing

        open_writer = balancing.open_writer

        def open_and_die(path, schema):
            writer = open_writer(path, schema)
            try:
                died.touch(exist_ok=False)
            except FileExistsError:
                return writer
            os.kill(os.getpid(), signal.SIGKILL)

        balancing.open_writer = open_and_die

    with cluster_of(2) as cluster, Client(cluster, set_as_default=False) as client:
        client.run(die_once_with_a_part_half_written)
        remote = run_job(shop, "remote", ["refit=true"], scheduler=cluster.scheduler_address)
    assert died.exists()
    assert remote.contents() == run_job(shop, "local", ["refit=true"]).contents()


@pytest.fixture(scope="module")
def cluster():
    with cluster_of(2) as cluster:
        yield cluster


@pytest.fixture
def busy_shop(write_job):
    """Every filter, weights, sessions and features that are columns of the events, over seven files."""
    random, size = np.random.default_rng(0), 1500
    users = random.zipf(1.2, size) % 90
    events = {
        "user": [None if random.random() < 0.02 else f"u{user}" for user in users],
        "item": random.zipf(1.1, size) % 120,
        "time": 1_700_000_000 + 3600 * random.integers(0, 300, size),
        "order": users * 10 + random.integers(0, 6, size),
        "action": random.choice(["view", "buy", "hide"], size),
        "city": random.choice(list("abc"), size),
        "price": random.random(size),
    }
    kinds = {"column": "action", "weights": {"view": 1, "buy": 5, "hide": 0}, "target": ["buy"]}
    job = {
        "events": {"time": "time", "session": "order", "type": kinds, "window": "11d", "drop_repeats": True},
        "users": {"id": "user", "categorical": ["city"], "history": {"last": 4}, "min_events": 3},
        "items": {"id": "item", "numeric": ["price"], "attributes": ["city"], "min_events": 4},
        "retrieval": {},
        "refit": True,
    }
    return write_job(job, 7, events=events)


def in_small_tasks(monkeypatch):
    monkeypatch.setattr(dealing, "BLOCK_EVENTS", 150)
    monkeypatch.setattr(event_index, "CHUNK", 300)


@pytest.mark.parametrize("split", ["time", "user_time", "random", "row_order"])
def test_the_size_of_tasks_does_not_change_the_output(busy_shop, run_job, monkeypatch, split):
    whole = run_job(busy_shop, "whole", [f"split.by={split}"]).contents()
    in_small_tasks(monkeypatch)
    cut = run_job(busy_shop, "cut", [f"split.by={split}"]).contents()
    assert len(whole["manifest"]["dropped"]) == 5
    for contents in (whole, cut):  # Baskets are shuffled within a block.
        splits, baskets = contents["baskets.parquet"].to_pydict().values()
        contents["baskets.parquet"] = sorted(zip(splits, map(sorted, baskets), strict=True))
    assert cut == whole


@pytest.mark.slow
@pytest.mark.parametrize("split", ["user_time", "random"])
@pytest.mark.ci_runs("user_time")
def test_a_clusters_client_reads_no_event(busy_shop, run_job, monkeypatch, cluster, split):
    in_small_tasks(monkeypatch)
    local = run_job(busy_shop, "local", [f"split.by={split}"])
    monkeypatch.delattr(event_index.EventIndex, "chunk")
    monkeypatch.delattr(reading.EventPiece, "read")
    remote = run_job(busy_shop, "remote", [f"split.by={split}"], scheduler=cluster.scheduler_address)
    assert remote.contents() == local.contents()


@pytest.mark.slow
def test_a_workers_complaint_about_the_input_reaches_the_user(write_job, run_job, cluster):
    events = {"user": ["a", "b"] * 10, "item": list(range(20)), "rating": ["4"] * 19 + ["good"]}
    job = {"events": {"label": {"column": "rating", "at_least": 3}}, "users": {"id": "user"}, "ranking": {}}
    with pytest.raises(InputError, match=r"000\.parquet.*'good'"):
        run_job(write_job(job, events=events), scheduler=cluster.scheduler_address)


def test_tasks_of_neighbouring_items_start_one_after_another():
    started = []
    with dask.config.set(num_workers=1):
        scheduling.Threads().map("Noting", started.append, range(12))
    assert list(range(12)) in (started, started[::-1])


def test_every_task_can_run_twice(busy_shop, run_job, monkeypatch):
    """As after the loss of a worker that had written its files."""
    in_small_tasks(monkeypatch)
    once = run_job(busy_shop, "once", ["split.by=user_time"])
    tasks_of = scheduling.tasks_of
    monkeypatch.setattr(scheduling, "tasks_of", lambda task, items: tasks_of(lambda i: (task(i), task(i))[1], items))
    assert run_job(busy_shop, "twice", ["split.by=user_time"]).contents() == once.contents()


def test_a_cluster_with_no_worker_is_an_error_not_a_wait(shop, run_job, monkeypatch):
    monkeypatch.setattr(scheduling, "WAIT_FOR_WORKER_SECONDS", 2)
    with cluster_of(0) as cluster, pytest.raises(TiercelError, match="has had no worker"):
        run_job(shop, scheduler=cluster.scheduler_address)


def test_a_scheduler_that_goes_away_is_an_error(shop, run_job, monkeypatch):
    has_workers = scheduling.Cluster._has_workers
    with cluster_of(0) as cluster:
        monkeypatch.setattr(scheduling, "CONNECT_SECONDS", 1)
        monkeypatch.setattr(scheduling.Cluster, "_has_workers", lambda self: (cluster.close(), has_workers(self))[1])
        with pytest.raises(TiercelError, match="connection to the Dask scheduler was lost"):
            run_job(shop, scheduler=cluster.scheduler_address)


def test_a_scheduler_that_is_not_there(shop, run_job, monkeypatch):
    monkeypatch.setattr(scheduling, "CONNECT_SECONDS", 0.5)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="Cannot reach a Dask scheduler"):
            run_job(shop, scheduler=f"tcp://127.0.0.1:{reserved.getsockname()[1]}")
