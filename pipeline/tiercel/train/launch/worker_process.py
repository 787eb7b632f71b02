"""One worker's life, alone or under a launcher: watched from the start, and ended at once if anything fails."""

import os
import shutil
import signal
import sys
import time
import traceback
from contextlib import ExitStack
from typing import NoReturn

from tiercel import progress
from tiercel.errors import explain
from tiercel.frameworks.starting import start_framework
from tiercel.frameworks.tensorflow.workers import keep_horovod_out
from tiercel.frameworks.workers import PeerLost, Workers
from tiercel.job.schema import Job
from tiercel.store.run_folder import RunFolder
from tiercel.train.plan import Plan, plan_training
from tiercel.train.watchdog.heartbeat import Heartbeat, watched

# How long a rank holds back an error that may be only the echo of another rank's.
ECHO_SECONDS = 3.0


def train_here(job: Job, run: RunFolder, framework: str, workers: Workers, device: str) -> None:
    """Train in this process, as one of `workers`."""
    if workers.size == 1:
        keep_horovod_out()
    if not workers.leads:
        progress.divert(None)
    with ExitStack() as held:
        try:
            plan = None
            if workers.leads:
                held.enter_context(run.lock())
                plan = begin(job, run, workers.size, framework)
            if workers.size > 1 or (plan and not plan.up_to_date):
                heartbeat = held.enter_context(watched(workers.rank, workers.size, job.training.stall_seconds))
                work(job, run, plan, framework, device, workers, heartbeat)
        except BaseException as error:
            if workers.size == 1:
                raise
            _abort(error, workers)


def begin(job: Job, run: RunFolder, workers: int, framework: str) -> Plan:
    """Called once a run, by whoever holds the lock."""
    plan = plan_training(job, run, workers, framework)
    if plan.up_to_date:
        progress.say(f"{run.bundle} is up to date.")
    shutil.rmtree(run.workers, ignore_errors=True)
    run.workers.mkdir()
    return plan


def work(
    job: Job, run: RunFolder, plan: Plan | None, framework: str, device: str, workers: Workers, heartbeat: Heartbeat
) -> None:
    """Start the framework, join the other workers, and train. `plan` is the leader's."""
    started = start_framework(framework, device, workers, job.training.mixed_precision, heartbeat.allow)
    plan = workers.broadcast(plan)
    if plan and not plan.up_to_date:
        heartbeat.join(run.workers)
        from tiercel.train.stage import train

        with progress.waiting(lambda: heartbeat.phase):
            train(job, run, plan, started, heartbeat)


def _abort(error: BaseException, workers: Workers) -> NoReturn:
    """Exit without the launcher's shutdown, which waits for ranks that may be waiting for this one."""
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    explained = workers.diagnose(error) or explain(error)
    if isinstance(explained, PeerLost):
        time.sleep(2 * ECHO_SECONDS)
    elif not workers.leads:
        time.sleep(ECHO_SECONDS)
    if explained:
        print(f"error: {explained}", file=sys.stderr, flush=True)
    else:
        print(f"Rank {workers.rank} failed:", "".join(traceback.format_exception(error)), file=sys.stderr, flush=True)
    os._exit(explained.exit_code if explained else 1)
