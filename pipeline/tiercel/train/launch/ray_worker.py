"""What runs inside Ray: each worker's training function, and the board through which they reach the driver."""

import os
import threading
import time
import traceback
from dataclasses import dataclass
from typing import Any

from tiercel import progress
from tiercel.errors import TiercelError, explain
from tiercel.frameworks.tensorflow.workers import keep_horovod_out
from tiercel.frameworks.workers import PeerLost
from tiercel.job.schema import Job
from tiercel.models.registry import look_also_in
from tiercel.store.run_folder import RunFolder
from tiercel.train.launch.ring import RingWorkers
from tiercel.train.launch.worker_process import work
from tiercel.train.loop.interruption import stop_requested
from tiercel.train.plan import Plan
from tiercel.train.watchdog.heartbeat import watched

POLL_SECONDS = 0.2


class Board:
    """A Ray actor. No method waits."""

    def __init__(self) -> None:
        self._addresses: dict[int, Any] = {}
        self._lines: list[str] = []
        self._error: TiercelError | None = None
        self._stop = False

    def swap_addresses(self, rank: int, address: Any, wanted: int) -> Any:
        """Record this rank's address. Returns that of the rank `wanted`, or None so far."""
        self._addresses[rank] = address
        return self._addresses.get(wanted)

    def say(self, text: str) -> None:
        """A line for the driver to print."""
        self._lines.append(text)

    def fail(self, error: TiercelError) -> None:
        """Only the first error is kept."""
        self._error = self._error or error

    def stopping(self) -> bool:
        """Whether the driver was interrupted."""
        return self._stop

    def news(self, stop: bool) -> tuple[list[str], TiercelError | None, int]:
        """For the driver: new lines to print, the first error, and how many workers have started."""
        self._stop, lines, self._lines = stop, self._lines, []
        return lines, self._error, len(self._addresses)


@dataclass(frozen=True)
class Assignment:
    """What the driver sends to every worker."""

    job: Job
    run: RunFolder
    plan: Plan
    framework: str
    device: str
    model_folders: list[str]
    board: Any
    secret: bytes


def fit_on_workers(assignment: Assignment, workers: int) -> None:
    """Runs as a Ray task, since `fit` blocks and takes over Ctrl-C, which the driver needs for itself."""
    os.environ["RAY_TRAIN_V2_ENABLED"] = "1"
    from ray.train import RunConfig, ScalingConfig
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    DataParallelTrainer(
        _train_worker,
        train_loop_config={"assignment": assignment},
        scaling_config=ScalingConfig(num_workers=workers, use_gpu=assignment.device != "cpu"),
        run_config=RunConfig(name="ray", storage_path=str(assignment.run.workers)),
    ).fit()


def _train_worker(config: dict[str, Assignment]) -> None:
    import ray
    import ray.train

    task, context = config["assignment"], ray.train.get_context()
    workers = RingWorkers(
        context.get_world_rank(), context.get_world_size(), context.get_local_rank(), context.get_local_world_size()
    )

    def next_address(own: Any) -> Any:
        wanted = (workers.rank + 1) % workers.size
        while (address := ray.get(task.board.swap_addresses.remote(workers.rank, own, wanted))) is None:
            time.sleep(POLL_SECONDS)
        return address

    def relay_stop() -> None:
        while not ray.get(task.board.stopping.remote()):
            time.sleep(POLL_SECONDS)
        stop_requested.set()

    keep_horovod_out()
    look_also_in(task.model_folders)
    progress.divert((lambda text: ray.get(task.board.say.remote(text))) if workers.leads else None)
    threading.Thread(target=relay_stop, daemon=True).start()
    try:
        with watched(workers.rank, workers.size, task.job.training.stall_seconds) as heartbeat:
            workers.join_ring(ray.util.get_node_ip_address(), task.secret, next_address)
            work(task.job, task.run, task.plan, task.framework, task.device, workers, heartbeat)
    except Exception as error:
        failure = workers.diagnose(error) or explain(error)
        if not isinstance(failure, PeerLost):
            failure = failure or TiercelError(f"Rank {workers.rank} failed:\n{traceback.format_exc()}")
            ray.get(task.board.fail.remote(failure))
        raise
