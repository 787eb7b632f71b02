"""The preprocessing stage: does nothing when `processed/` is up to date, and replaces it whole otherwise."""

import shutil
import time

from tiercel import progress
from tiercel.formats.tables.fingerprint import inputs_key
from tiercel.job.schema import Job
from tiercel.prepare.executors.choice import use_gpu
from tiercel.prepare.summary import summary_of
from tiercel.store.manifest import make_key, write_manifest
from tiercel.store.processed import KIND, VERSION, Processed
from tiercel.store.publishing import publish_folder
from tiercel.store.run_folder import RunFolder


def preprocess(job: Job, run: RunFolder, *, scheduler: str | None = None, device: str = "auto") -> None:
    """The caller holds the run folder's lock."""
    started = time.monotonic()
    on_gpu = use_gpu(device, on_cluster=scheduler is not None)
    key = make_key(job.data_settings(), inputs_key(job))
    manifest = Processed(run.processed).manifest()
    if manifest and (manifest["key"], manifest["format_version"]) == (key, VERSION):
        progress.say(f"{run.processed} is up to date.")
        return
    from tiercel.prepare.views import write_processed  # NVTabular takes seconds to import

    with publish_folder(run.processed) as output:
        # Inside the unpublished folder, scratch files go with it after a failure or a kill.
        scratch = output / "scratch"
        scratch.mkdir()
        details = write_processed(job, output, scratch, scheduler, on_gpu)
        shutil.rmtree(scratch)
        details |= {"job_key": make_key(job.data_settings()), "seconds": round(time.monotonic() - started, 2)}
        write_manifest(output, KIND, VERSION, key, details)
    progress.say(summary_of(details))
