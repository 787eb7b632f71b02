"""`tiercel train` and `tiercel run`."""

import ctypes
import gc
import signal
import subprocess
import sys
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from tiercel.cli.options import Device, DeviceOption, JobFile, Overrides, RunDir, Scheduler, open_job
from tiercel.errors import InputError, TiercelError

_SET_PARENT_DEATH_SIGNAL = 1

RayWorkers = Annotated[int | None, typer.Option("--ray-workers", min=1, metavar="N", help="Train on N Ray workers.")]
RayAddress = Annotated[
    str | None, typer.Option("--ray-address", metavar="ADDRESS", help="Use this Ray cluster, not a local one.")
]


def train(
    job_file: JobFile,
    run_dir: RunDir = None,
    overrides: Overrides = None,
    device: DeviceOption = Device.auto,
    ray_workers: RayWorkers = None,
    ray_address: RayAddress = None,
) -> None:
    """Train, evaluate, and write the bundle and the report. Resumes if interrupted; runs under a launcher."""
    job, folder = open_job(job_file, run_dir, overrides)
    from tiercel.frameworks.starting import choose_framework
    from tiercel.models.registry import look_also_in
    from tiercel.train.launch.launchers import launched_workers

    workers, launcher = launched_workers()
    framework = choose_framework(job.training.framework, launcher)
    model_folders = [str(job_file.resolve().parent), str(Path.cwd())]
    look_also_in(model_folders)
    if ray_address and not ray_workers:
        raise InputError("--ray-address needs --ray-workers N.")
    if ray_workers and workers.size > 1:
        raise InputError("--ray-workers starts its own workers. Run it without horovodrun or torchrun.")
    gc.set_threshold(100_000)  # Importing a framework makes so many objects that collecting them is slow.
    if ray_workers:
        from tiercel.train.launch.ray_driver import train_on_ray

        train_on_ray(job, folder, framework, ray_workers, ray_address, device.value, model_folders)
    else:
        from tiercel.train.launch.worker_process import train_here

        train_here(job, folder, framework, workers, device.value)
    gc.freeze()


def run(
    job_file: JobFile,
    run_dir: RunDir = None,
    overrides: Overrides = None,
    scheduler: Scheduler = None,
    device: DeviceOption = Device.auto,
    ray_workers: RayWorkers = None,
    ray_address: RayAddress = None,
) -> None:
    """Preprocess and train, skipping what is up to date."""
    job, folder = open_job(job_file, run_dir, overrides)
    from tiercel.frameworks.starting import NO_CARD, choose_framework
    from tiercel.hardware import visible_cards
    from tiercel.train.launch.launchers import launched_workers

    if launched_workers()[0].size > 1:
        raise InputError(
            "Under a launcher, every rank would preprocess. Use `tiercel preprocess`, then `tiercel train`."
        )
    choose_framework(job.training.framework)  # A missing framework is reported before the long part.
    if device == Device.gpu and not ray_address and not visible_cards():
        raise InputError(NO_CARD)
    # Preprocessing on a card needs cuDF, which training does not.
    preprocess_on = Device.auto if device == Device.gpu and not find_spec("cudf") else device
    # A process of its own gives back all its memory, and its GPU, before training starts.
    options = [
        f"--run-dir={folder.root}",
        f"--device={preprocess_on.value}",
        *(f"--set={each}" for each in overrides or ()),
    ]
    options += [f"--scheduler={scheduler}"] if scheduler else []
    status = _run_child([sys.executable, "-m", "tiercel", "preprocess", *options, "--", str(job_file)])
    if status < 0:
        raise TiercelError(f"Preprocessing was killed by signal {-status}. If that was not you, memory ran out.")
    if status:
        raise typer.Exit(status)
    train(job_file, run_dir, overrides, device, ray_workers, ray_address)


def _run_child(command: list[str]) -> int:
    """The child is ended with this process, so that it never goes on holding the run folder."""
    end_with_parent = partial(ctypes.CDLL(None).prctl, _SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
    return subprocess.run(command, preexec_fn=end_with_parent, check=False).returncode
