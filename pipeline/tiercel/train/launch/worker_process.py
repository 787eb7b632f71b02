"""One worker's life, alone or under Horovod: watched from the start, and ended at once if anything fails."""

import os
import shutil
import signal
import sys
import time
import traceback
from contextlib import ExitStack
from pathlib import Path
from typing import NoReturn

from tiercel import progress
from tiercel.errors import TiercelError, explain
from tiercel.frameworks.tensorflow.devices import start_tensorflow
from tiercel.frameworks.tensorflow.workers import is_lost_peer, keep_horovod_out
from tiercel.frameworks.workers import Workers
from tiercel.job.schema import Job
from tiercel.store.run_folder import RunFolder
from tiercel.train.plan import Plan, plan_training
from tiercel.train.session import Session
from tiercel.train.watchdog.heartbeat import watched

# How long a rank holds back an error that may be only the echo of another rank's.
ECHO_SECONDS = 3.0


def train_here(job: Job, run: RunFolder, workers: Workers, device: str) -> None:
    if workers.size == 1:
        keep_horovod_out()
    if not workers.leads:
        progress.divert(None)
    with ExitStack() as held:
        try:
            plan = None
            if workers.leads:
                held.enter_context(run.lock())
                plan = begin(job, run, workers.size)
            if workers.size > 1 or (plan and not plan.up_to_date):
                heartbeat = held.enter_context(watched(workers.rank, workers.size, job.training.stall_seconds))
                work(Session(job, run, workers, heartbeat), plan, device)
        except BaseException as error:
            if workers.size == 1:
                raise
            _abort(error, workers)


def begin(job: Job, run: RunFolder, workers: int) -> Plan:
    """Called once a run, by whoever holds the lock."""
    plan = plan_training(job, run, workers)
    if plan.up_to_date:
        progress.say(f"{run.bundle} is up to date.")
    shutil.rmtree(status_folder(run), ignore_errors=True)
    status_folder(run).mkdir()
    return plan


def work(session: Session, plan: Plan | None, device: str) -> None:
    """`plan` is the leader's."""
    start_tensorflow(device, session.workers, session.job.training.mixed_precision)
    plan = session.workers.broadcast(plan)
    if plan and not plan.up_to_date:
        session.heartbeat.join(status_folder(session.run))
        from tiercel.train.stage import train

        train(session, plan)


def status_folder(run: RunFolder) -> Path:
    return run.root / "workers"


def _abort(error: BaseException, workers: Workers) -> NoReturn:
    """Exit without Horovod's shutdown, which waits for ranks that may be waiting for this one."""
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    explained = explain(error)
    if is_lost_peer(error):
        time.sleep(2 * ECHO_SECONDS)
        explained = TiercelError(f"Rank {workers.rank} stopped because another rank ended.")
    elif not workers.leads:
        time.sleep(ECHO_SECONDS)
    if explained:
        print(f"error: {explained}", file=sys.stderr, flush=True)
    else:
        print(f"Rank {workers.rank} failed:", "".join(traceback.format_exception(error)), file=sys.stderr, flush=True)
    os._exit(explained.exit_code if explained else 1)
