"""Starts the workers on Ray Train, prints what the leader says, and ends the job on the first failure."""

import secrets
import time
from typing import Any

from tiercel import progress
from tiercel.errors import InputError, Interrupted, TiercelError
from tiercel.job.schema import Job
from tiercel.store.run_folder import RunFolder
from tiercel.train.launch.ray_cluster import place, ray_cluster
from tiercel.train.launch.ray_worker import POLL_SECONDS, Assignment, Board, fit_on_workers
from tiercel.train.launch.worker_process import begin
from tiercel.train.loop.interruption import interrupt_on_signals
from tiercel.train.watchdog.heartbeat import PATIENT_SECONDS
from tiercel.train.watchdog.sentinel import REPORT

# After Ctrl-C, workers get this long to reach the end of a step and save.
STOP_SECONDS = 30.0


def train_on_ray(
    job: Job, run: RunFolder, framework: str, workers: int, address: str | None, device: str, model_folders: list[str]
) -> None:
    """`model_folders` are where workers look for a user's model."""
    with run.lock():
        plan = begin(job, run, workers, framework)
        if plan.up_to_date:
            return
        with ray_cluster(address, workers):
            import ray

            interrupt_on_signals()
            device = place(workers, device)
            board = ray.remote(num_cpus=0)(Board).remote()
            assignment = Assignment(job, run, plan, framework, device, model_folders, board, secrets.token_bytes(32))
            training = ray.remote(num_cpus=0, max_retries=0)(fit_on_workers).remote(assignment, workers)
            try:
                _follow(training, assignment, workers)
            except KeyboardInterrupt:
                _follow(training, assignment, workers, stop_by=time.monotonic() + STOP_SECONDS)


def _follow(training: Any, assignment: Assignment, workers: int, stop_by: float | None = None) -> None:
    import ray

    patience = max(PATIENT_SECONDS, assignment.job.training.stall_seconds)
    start_by = time.monotonic() + patience
    stall_report = assignment.run.workers / REPORT
    while True:
        done, _ = ray.wait([training], timeout=POLL_SECONDS)
        try:
            lines, error, started = ray.get(assignment.board.news.remote(stop_by is not None), timeout=patience)
        except ray.exceptions.RayError as failure:
            raise TiercelError(f"The Ray cluster stopped answering. Run this again to resume.\n{failure}") from None
        for line in lines:
            progress.say(line)
        if error:
            raise error
        if stall_report.exists():
            raise TiercelError(stall_report.read_text().removeprefix("error: ").strip())
        if done and (death := training.future().exception()):
            raise TiercelError(f"A Ray worker died. Run this again to resume.\n{getattr(death, 'cause', death)}")
        if done:
            return
        if stop_by is not None and (started < workers or time.monotonic() > stop_by):
            raise Interrupted("Interrupted. Run the same command again to resume.")
        if started < workers and time.monotonic() > start_by:
            raise InputError(f"Ray did not place {workers} workers within {patience:g} s. Lower --ray-workers.")
