"""`tiercel preprocess`."""

import gc
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from tiercel.cli.options import Device, DeviceOption, JobFile, Overrides, RunDir, Scheduler, open_job


def preprocess(
    job_file: JobFile,
    run_dir: RunDir = None,
    overrides: Overrides = None,
    scheduler: Scheduler = None,
    device: DeviceOption = Device.auto,
) -> None:
    """Turn raw files into encoded, balanced Parquet parts."""
    job, run = open_job(job_file, run_dir, overrides)
    with _absent("tensorflow", "torch"):
        from tiercel.prepare import stage

        gc.set_threshold(100_000)  # importing Merlin makes so many objects that collecting them is slow
        with run.lock():
            stage.preprocess(job, run, scheduler=scheduler, device=device.value)
        gc.freeze()


@contextmanager
def _absent(*modules: str) -> Iterator[None]:
    """Merlin imports these if it can, which takes seconds, and does without them otherwise."""
    hidden = [name for name in modules if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".* dtype mappings did not load")
            yield
    finally:
        for name in hidden:
            del sys.modules[name]
