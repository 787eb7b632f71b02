"""The preprocessing stage: does nothing when `processed/` is up to date, and replaces it whole otherwise."""

import time
from typing import TYPE_CHECKING, Any

from tiercel import progress
from tiercel.formats.sql.results import Results, query_results
from tiercel.formats.tables.fingerprint import inputs_key, moment_key
from tiercel.job.schema import Job
from tiercel.prepare.executors.choice import on_best_device
from tiercel.prepare.input_files import check_outside, unchanged_inputs
from tiercel.prepare.printed_summary import summary_of
from tiercel.store.manifest import make_key, write_manifest
from tiercel.store.processed import KIND, REVISION, VERSION, Processed
from tiercel.store.publishing import publish_folder, scratch_file
from tiercel.store.run_folder import RunFolder

if TYPE_CHECKING:
    from tiercel.bundle.contents import Bundle


def preprocess(job: Job, run: RunFolder, *, scheduler: str | None = None, device: str = "auto") -> None:
    """Write `run.processed`, unless it is whole and up to date. The caller holds the run folder's lock."""
    with scratch_file(run.root / "queries") as folder, query_results(folder) as results:
        _preprocess(job, run, results, scheduler, device)


def _preprocess(job: Job, run: RunFolder, results: Results, scheduler: str | None, device: str) -> None:
    started = time.monotonic()
    earlier = _earlier_bundle(job, run)
    keys = {"job_key": make_key(job.data_settings()), "inputs_key": inputs_key(job)}
    keys |= {"warm_start": earlier.files.fingerprint} if earlier else {}
    keys |= {"moment_key": moment} if (moment := moment_key(job)) else {}
    results.disconnect()
    key = make_key(keys, VERSION, REVISION)
    check_outside(job, run.replaced_folders)
    if _is_up_to_date(Processed(run.processed), key):
        progress.say(f"{run.processed} is up to date.")
        return

    def write(on_gpu: bool, fallbacks: dict[str, str]) -> dict[str, Any]:
        with publish_folder(run.processed) as output, unchanged_inputs(job):
            from tiercel.prepare.views import write_processed  # NVTabular takes seconds to import

            details = write_processed(job, output, scheduler, on_gpu, earlier)
            details |= {"fallbacks": fallbacks, "content_key": key, **keys}
            details["seconds"] = round(time.monotonic() - started, 2)
            write_manifest(output, KIND, VERSION, key, details)
        return details

    progress.say(summary_of(on_best_device(device, write, on_cluster=scheduler is not None)))


def _earlier_bundle(job: Job, run: RunFolder) -> "Bundle | None":
    if not job.training.warm_start:
        return None
    from tiercel.bundle.known_events import open_earlier  # It imports all that serving does.

    return open_earlier(job, run)


def _is_up_to_date(processed: Processed, key: str) -> bool:
    """Says why not, where the reason is not a change to the job or its inputs."""
    manifest = processed.manifest()
    if not processed.encoding.exists() and manifest is None:
        return False
    if manifest and manifest["key"] != key:
        return False
    if damage := processed.damage():
        progress.say(f"{processed.root} is damaged: {damage}. Making it again.")
    return damage is None
