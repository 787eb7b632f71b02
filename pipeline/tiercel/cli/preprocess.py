"""`tiercel preprocess`."""

from tiercel.cli.light_install import require_training_packages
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
    require_training_packages()
    from tiercel.job.features import features_of
    from tiercel.prepare.process import dedicated_process

    encodes_text = any(feature.text and feature.text.encoder for feature in features_of(job))
    with dedicated_process(needs_torch=encodes_text), run.lock():
        from tiercel.prepare import preprocessing

        preprocessing.preprocess(job, run, scheduler=scheduler, device=device.value)
