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
from tiercel.job.schema import Job
from tiercel.store.run_folder import RunFolder
from tiercel.train.launch.ring import RingWorkers
from tiercel.train.launch.worker_process import status_folder, work
from tiercel.train.loop.interruption import stop_requested
from tiercel.train.plan import Plan
from tiercel.train.session import Session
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
        self._addresses[rank] = address
        return self._addresses.get(wanted)

    def say(self, text: str) -> None:
        self._lines.append(text)

    def fail(self, error: TiercelError) -> None:
        self._error = self._error or error

    def stopping(self) -> bool:
        return self._stop

    def news(self, stop: bool) -> tuple[list[str], TiercelError | None, int]:
        """For the driver: new lines to print, the first error, and how many workers have started."""
        self._stop, lines, self._lines = stop, self._lines, []
        return lines, self._error, len(self._addresses)


@dataclass(frozen=True)
class Assignment:
    job: Job
    run: RunFolder
    plan: Plan
    device: str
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
        scaling_config=ScalingConfig(num_workers=workers, use_gpu=assignment.device == "gpu"),
        run_config=RunConfig(name="ray", storage_path=str(status_folder(assignment.run))),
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
    progress.divert((lambda text: ray.get(task.board.say.remote(text))) if workers.leads else None)
    threading.Thread(target=relay_stop, daemon=True).start()
    try:
        with watched(workers.rank, workers.size, task.job.training.stall_seconds) as heartbeat:
            workers.join_ring(ray.util.get_node_ip_address(), task.secret, next_address)
            work(Session(task.job, task.run, workers, heartbeat), task.plan, task.device)
    except Exception as error:
        if not workers.lost_peer:
            failure = explain(error) or TiercelError(f"Rank {workers.rank} failed:\n{traceback.format_exc()}")
            ray.get(task.board.fail.remote(failure))
        raise
