"""Real Dask workers on loopback."""

import os
import signal
import socket

import pytest
from distributed import Client, LocalCluster

from tiercel.errors import InputError, TiercelError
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
