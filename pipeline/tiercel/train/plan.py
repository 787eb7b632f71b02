"""What a training run has to do, settled before a framework is imported."""

import json
from contextlib import suppress
from dataclasses import dataclass

from tiercel.bundle import layout
from tiercel.bundle.known_events import open_earlier
from tiercel.errors import InputError
from tiercel.formats.tables.fingerprint import inputs_key
from tiercel.job.schema import Job
from tiercel.migrations.processed import migrate_processed
from tiercel.models.registry import source_digest
from tiercel.store.manifest import checksums, make_key, read_manifest
from tiercel.store.processed import REMEDY, Processed
from tiercel.store.run_folder import RunFolder


@dataclass(frozen=True)
class Plan:
    """The leader makes it, and sends it to every worker."""

    data_key: str
    bundle_key: str
    rows: dict[str, int]
    preprocess_seconds: float
    up_to_date: bool
    retraining: bool  # only the number of workers differs from the finished run


def plan_training(job: Job, run: RunFolder, workers: int, framework: str) -> Plan:
    """Checks that the processed data fits the job, and whether the bundle is up to date."""
    processed = _fresh_manifest(job, run)
    if job.retrieval and job.retrieval.index == "faiss":
        from tiercel.search.faiss_index import import_faiss

        import_faiss()
    earlier = open_earlier(job, run)
    include_seen = job.retrieval is not None and job.retrieval.include_seen
    sources = [source_digest(section.model, framework) for section in (job.retrieval, job.ranking) if section]
    # What is at its default adds nothing, so a checkpoint stays valid when a release offers a new choice.
    others = [part for part in (framework, *sources) if part not in ("tensorflow", None)]
    start = earlier and earlier.files.fingerprint
    data_key = make_key(processed["content_key"], job.seed, start, include_seen, job.training.mixed_precision, *others)
    job_key = make_key(
        data_key, job.model_dump(mode="json", include={"retrieval", "ranking"}, exclude_defaults=True), layout.VERSION
    )
    bundle_key = f"{job_key}-{workers}"
    bundle = read_manifest(run.bundle, layout.KIND, layout.VERSION) or {"key": ""}
    up_to_date = bundle["key"] == bundle_key == _results_key(run) and bundle["checksums"] == checksums(run.bundle)
    retraining = bundle["key"] != bundle_key and bundle["key"].startswith(job_key)
    return Plan(data_key, bundle_key, processed["rows"], processed["seconds"], up_to_date, retraining)


def _fresh_manifest(job: Job, run: RunFolder) -> dict:
    migrate_processed(Processed(run.processed), job)
    manifest = Processed(run.processed).verified_manifest(job)
    changed = False
    with suppress(InputError):  # A machine that only trains need not have the raw files.
        changed = manifest["inputs_key"] not in (None, inputs_key(job))
    if changed:
        raise InputError(f"The input files have changed since {run.processed} was made. {REMEDY}")
    return manifest


def _results_key(run: RunFolder) -> str | None:
    """Which bundle the metrics and the report describe: they are written after it, the report last."""
    with suppress(OSError, ValueError):
        if run.report.stat().st_mtime_ns >= run.metrics.stat().st_mtime_ns:
            return json.loads(run.metrics.read_text()).get("key")
    return None
