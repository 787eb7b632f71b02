"""`tiercel train` and `tiercel run`."""

import gc
import subprocess
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tiercel.child_process import end_with_parent, tiercel_command
from tiercel.cli.light_install import require_training_packages
from tiercel.cli.options import Device, DeviceOption, JobFile, Overrides, RunDir, Scheduler, open_job
from tiercel.errors import InputError, TiercelError

if TYPE_CHECKING:
    from tiercel.job.schema import Job
    from tiercel.store.run_folder import RunFolder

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
    require_training_packages()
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
    preprocess_for_training(job, job_file, folder, overrides, device, scheduler, trains_elsewhere=bool(ray_address))
    train(job_file, run_dir, overrides, device, ray_workers, ray_address)


def preprocess_for_training(
    job: "Job",
    job_file: Path,
    folder: "RunFolder",
    overrides: list[str] | None,
    device: Device,
    scheduler: str | None = None,
    trains_elsewhere: bool = False,
) -> None:
    """Refuse what would stop the training, and then bring `processed/` up to date."""
    from tiercel.frameworks.starting import NO_GPU, choose_framework
    from tiercel.hardware import visible_gpus
    from tiercel.train.launch.launchers import launched_workers

    if launched_workers()[0].size > 1:
        raise InputError(
            "Under a launcher, every rank would preprocess. Use `tiercel preprocess`, then `tiercel train`."
        )
    require_training_packages()
    choose_framework(job.training.framework)  # A missing framework is reported before the long part.
    if device == Device.gpu and not trains_elsewhere and not visible_gpus():
        raise InputError(NO_GPU)
    # Preprocessing on a GPU needs cuDF, which training does not.
    preprocess_on = Device.auto if device == Device.gpu and not find_spec("cudf") else device
    # A process of its own gives back all its memory, and its GPU, before training starts.
    options = [
        f"--run-dir={folder.root}",
        f"--device={preprocess_on.value}",
        *(f"--set={each}" for each in overrides or ()),
    ]
    options += [f"--scheduler={scheduler}"] if scheduler else []
    command = tiercel_command("preprocess", *options, "--", str(job_file))
    status = subprocess.run(command, preexec_fn=end_with_parent(), check=False).returncode
    if status < 0:
        raise TiercelError(f"Preprocessing was killed by signal {-status}. If that was not you, memory ran out.")
    if status:
        raise typer.Exit(status)
