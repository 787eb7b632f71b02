"""A Ray cluster to train on: the user's, or a local one on loopback that leaves nothing behind."""

import importlib.util
import logging
import os
import site
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tiercel.errors import InputError
from tiercel.progress import say

WORKER_BYTES = 1 << 30
LOCAL_WORKERS_PER_CORE = 8
_CONNECT_SECONDS = 10


@contextmanager
def ray_cluster(address: str | None, workers: int) -> Iterator[None]:
    """Connected to the cluster at `address` or, without one, to a local one for so many workers."""
    if importlib.util.find_spec("ray") is None:
        raise InputError('Ray is not installed. Run `make setup-all`, or `pip install ".[ray]"` in the checkout.')
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if address is None:
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # Despite its name, this keeps Ray on loopback anywhere.
    import ray

    quiet = {"logging_level": logging.ERROR, "log_to_driver": False}
    others = set(psutil.Process().children(recursive=True))
    with tempfile.TemporaryDirectory(prefix="ray-", ignore_cleanup_errors=True) as scratch:
        try:
            if address is None:
                _check_room(workers)
                with no_cloud_probe(Path(scratch)):
                    ray.init("local", num_cpus=workers, include_dashboard=False, object_store_memory=1 << 27, **quiet)
            else:
                _reach(address)
                ray.init(address, **quiet)
            yield
        finally:
            started = set(psutil.Process().children(recursive=True)) - others
            ray.shutdown()
            _end(started)


def place(workers: int, device: str) -> str:
    """The workers' `--device`: `cpu` unless each is to get a GPU. Ray would wait for ever for what it lacks."""
    import ray

    free = ray.available_resources()
    if device == "auto" and (gpus := int(free.get("GPU", 0))) < workers:
        if ray.cluster_resources().get("GPU"):
            say(f"warning: training runs on the CPU, as Ray has {gpus} GPUs free for {workers} workers.")
        device = "cpu"
    for resource in ["CPU"] if device == "cpu" else ["CPU", "GPU"]:
        if (count := int(free.get(resource, 0))) < workers:
            raise InputError(
                f"Ray cannot place {workers} workers: each needs a {resource}, and the cluster has {count} free. "
                "Lower --ray-workers, or add nodes."
            )
    return device


@contextmanager
def no_cloud_probe(home: Path) -> Iterator[None]:
    """A starting Ray calls three clouds' metadata services, even with usage statistics off, unless its home folder
    holds a cluster description. Processes started inside this block get such a home."""
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    own_home = str(Path.home())
    os.environ |= {"PYTHONUSERBASE": site.getuserbase(), "HOME": str(home)}
    try:
        yield
    finally:
        os.environ["HOME"] = own_home


def _check_room(workers: int) -> None:
    cores = os.cpu_count() or 1
    most = min(cores * LOCAL_WORKERS_PER_CORE, psutil.virtual_memory().available // WORKER_BYTES)
    if workers > most:
        raise InputError(
            f"Ray cannot place {workers} workers: this machine's cores and memory hold {most}. "
            "Lower --ray-workers, or name a cluster with --ray-address."
        )


def _reach(address: str) -> None:
    """Ray itself retries a wrong address for many minutes."""
    if address == "auto":
        return
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host, int(port)), _CONNECT_SECONDS).close()
    except (OSError, ValueError):
        raise InputError(f"No Ray cluster answers at {address}. Give its head as HOST:PORT, or `auto`.") from None


def _end(processes: set[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    psutil.wait_procs(list(processes), timeout=5)
