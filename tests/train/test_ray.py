import importlib.util
import os
import signal
import socket
import sys

import pytest

from tiercel.train.launch.ray_cluster import place

needs_ray = pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="Ray is not installed: make setup-all")
pytestmark = [pytest.mark.slow, needs_ray]

CLUSTER = """
import os, pathlib, sys, time
os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0")
import ray
from tiercel.train.launch.ray_cluster import no_cloud_probe

with no_cloud_probe(pathlib.Path(sys.argv[1])):
    cluster = ray.init(num_cpus=2, include_dashboard=False, object_store_memory=1 << 27)
print("address", cluster["gcs_address"], flush=True)
time.sleep(280)
"""


@pytest.mark.exhaustive
def test_ctrl_c_and_a_dead_worker_leave_no_process_behind(ranking, framework, train):
    run = ranking.but(framework, "ranking.epochs=10000", "ranking.patience=10000")
    # As a shell starts a background job.
    interrupted = train(run, "--ray-workers", 2, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_IGN))
    interrupted.until(lambda: "ranking, epoch 1:" in interrupted.output)
    os.killpg(interrupted.process.pid, signal.SIGINT)
    assert interrupted.finish(60) == 130
    assert "Stopped after a checkpoint" in interrupted.output
    assert interrupted.leftovers() == []

    failed = train(run, "--ray-workers", 3)
    failed.until(lambda: "resuming" in failed.output and ": loss" in failed.output)
    os.kill(run.pid_of(1), signal.SIGKILL)
    assert failed.finish(60) == 1
    assert "error: A Ray worker died" in failed.output
    assert failed.leftovers() == []


@pytest.mark.ci_runs("tensorflow")
def test_a_running_cluster_trains_what_it_can_place_and_refuses_the_rest(
    both_data, framework, train, start, tmp_path, monkeypatch
):
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    cluster = start(sys.executable, "-c", CLUSTER, tmp_path)
    cluster.until(lambda: "address 127.0.0.1:" in cluster.output)
    address = cluster.output.split("address ")[-1].split()[0]
    run = both_data.but(framework, "retrieval.epochs=3", "ranking.epochs=3", root=tmp_path / "run")
    refused = train(run, "--ray-workers", 3, "--ray-address", address)
    assert refused.finish(60) == 2
    assert "Ray cannot place 3 workers" in refused.output

    assert train(run, "--ray-workers", 2, "--ray-address", address).succeeds().count("Ranking on test") == 1
    assert run.metrics["workers"] == 2
    assert run.metrics["ranking"]["test"]["auc"] > 0.68
    assert run.metrics["retrieval"]["test"]["baselines"]["popularity"]["verdict"] == "better"


def test_too_many_local_workers_and_a_wrong_address_are_errors_not_waits(ranking, tiercel):
    assert "cannot place 9999" in tiercel("train", *ranking.arguments, "--ray-workers", 9999, status=2).stderr
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        options = "--ray-workers", 2, "--ray-address", f"127.0.0.1:{not_listening.getsockname()[1]}"
        assert "No Ray cluster answers" in tiercel("train", *ranking.arguments, *options, status=2).stderr


@pytest.mark.parametrize(("gpus", "asked", "given"), [(2, "auto", "auto"), (1, "auto", "cpu"), (2, "gpu", "gpu")])
def test_auto_stays_auto_on_a_cluster_with_enough_gpus(monkeypatch, gpus, asked, given):
    """So a framework that cannot use the GPUs falls back to the CPU, as it does without Ray."""
    import ray

    for listing in ("available_resources", "cluster_resources"):
        monkeypatch.setattr(ray, listing, lambda: {"CPU": 2, "GPU": gpus})
    assert place(2, asked) == given
