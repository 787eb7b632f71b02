"""The training stage: fit, choose, evaluate, refit, and publish the bundle with its results."""

import json
import shutil
from collections.abc import Mapping
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from tiercel import progress
from tiercel.bundle import layout
from tiercel.bundle.contents import Bundle
from tiercel.bundle.entities import Entities
from tiercel.bundle.known_events import record_events
from tiercel.bundle.writing import write_bundle
from tiercel.features.point_in_time.recent_events import RECENT_FILE
from tiercel.features.point_in_time.state import FOLDER
from tiercel.features.registry import model_inputs
from tiercel.frameworks.interface import Framework
from tiercel.job.schema import Job
from tiercel.recommend.stored_lists import add_lists, users_to_list, usual_lists
from tiercel.report.page import write_report
from tiercel.store.processed import Processed
from tiercel.store.publishing import publish_file, publish_folder, scratch_file
from tiercel.store.run_folder import RunFolder
from tiercel.train.data import TrainingData
from tiercel.train.loop.warm_start import EarlierModel
from tiercel.train.models import TrainedModels, train_models
from tiercel.train.plan import Plan
from tiercel.train.session import Session
from tiercel.train.summary import shortfalls, summary_lines
from tiercel.train.tasks.automatic_aggregates import settle_aggregates
from tiercel.train.tensorboard import write_curves
from tiercel.train.watchdog.heartbeat import Heartbeat

# What a later feed of events is compared with.
_PROFILE = "read", "rows", "dropped", "unlabelled", "columns", "times"


def train(job: Job, run: RunFolder, plan: Plan, framework: Framework, heartbeat: Heartbeat) -> None:
    """Every worker runs this; only the leader writes. The caller holds the run folder's lock."""
    with ExitStack() as stack:
        if scratch := stack.enter_context(scratch_file(run.root / "tables")) if framework.workers.leads else None:
            scratch.mkdir()
        _train(job, run, plan, framework, heartbeat, framework.workers.broadcast(scratch))


def _train(job: Job, run: RunFolder, plan: Plan, framework: Framework, heartbeat: Heartbeat, scratch: Path) -> None:
    workers, processed = framework.workers, Processed(run.processed)
    manifest, seconds = processed.manifest() or {}, job.training.checkpoint_seconds
    session = Session(framework, run.checkpoints, job.seed, seconds, heartbeat, plan.data_key, plan.retraining)
    session.scratch, session.shard_embeddings = scratch, job.training.shard_embeddings
    device = framework.gpu.name if framework.gpu else "cpu"
    if framework.gpu:
        progress.say(f"Training in {framework.name} on {device}")
    session.warnings += manifest.get("warnings", [])
    if job.training.warm_start:
        _start_warm(session, job, processed, Path(job.training.warm_start))
    data = TrainingData(session, processed, job.events.label)
    job, automatic = settle_aggregates(session, data, job)
    models = train_models(session, data, job)
    if automatic:
        models.results["ranking"]["automatic_aggregates"] = automatic
    models.exports.append(partial(_write_point_in_time, data, job))
    heartbeat.enter("writing the bundle" if workers.leads else "waiting for the bundle", patient=True)
    metrics = {
        "rows": plan.rows,
        "workers": workers.size,
        "framework": framework.name,
        "device": device,
        "fallbacks": {**manifest.get("fallbacks", {}), **framework.fallbacks},
        "seconds": {"preprocess": plan.preprocess_seconds, **models.seconds},
        **models.results,
        "data": {key: manifest[key] for key in _PROFILE if manifest.get(key) is not None},
        "warnings": [*session.warnings, *shortfalls(models.results)],
    }
    with ExitStack() as stack:
        if bundle := stack.enter_context(publish_folder(run.bundle)) if workers.leads else None:
            _write_bundle(session, job, processed, models, metrics, plan.bundle_key, bundle)
        if models.retrieval:
            _store_lists(session, workers.broadcast(bundle))
    if workers.leads:
        heartbeat.enter("writing the report", patient=True)
        _publish_results(run, {**metrics, "key": plan.bundle_key})
    workers.gather(None)


def _start_warm(session: Session, job: Job, processed: Processed, folder: Path) -> None:
    def open_earlier() -> tuple:
        earlier = session.earlier = EarlierModel(folder)
        metrics = earlier.bundle.files.json(layout.METRICS)
        return metrics, earlier.ordering_for(job), earlier.spoilt_splits(processed, session.warn)

    opened = session.on_the_leader("opening the warm start", open_earlier)
    session.earlier_metrics, session.earlier_ordering, session.spoilt_splits = opened


def _write_point_in_time(data: TrainingData, job: Job, bundle: Path) -> None:
    if (state := data.point_in_time(job)) and (state.totals or state.measures.tables):
        state.write(bundle / FOLDER)
        if state.totals and (recent := data.view.root / FOLDER / RECENT_FILE).exists():
            shutil.copy(recent, bundle / FOLDER)


def _write_bundle(
    session: Session, job: Job, processed: Processed, models: TrainedModels, metrics: dict, key: str, bundle: Path
) -> None:
    view = processed.refit if job.refit else processed
    for export in session.counted(models.exports, len(models.exports), "models", lambda _: 1):
        export(bundle)
    record_events(bundle, processed, range(models.learnt_splits), session.earlier.bundle if session.earlier else None)
    shutil.copytree(view.encoding, bundle / layout.ENCODING)
    session.heartbeat.beat()
    tables = {layout.USERS: view.users, layout.ITEMS: view.todays_items if view.todays_items.exists() else view.items}
    write_bundle(
        bundle,
        key=key,
        job=job,
        features=model_inputs(job),
        entities={
            owner: session.counted(Entities.parts_of(path), pq.read_metadata(path).num_rows, owner)
            for owner, path in tables.items()
            if path.exists()
        },
        attributes=pq.read_table(view.attributes) if view.attributes.exists() else None,
        metrics=metrics,
        retrieval=models.retrieval,
    )


def _store_lists(session: Session, folder: Path) -> None:
    """Every worker makes its share of the lists, from the new bundle."""
    session.heartbeat.enter("storing the lists", patient=True)
    workers, opened = session.workers, cache(lambda: Bundle(folder, search=session.framework.search))
    nums = workers.broadcast(users_to_list(opened(), workers.size) if workers.leads else None)
    if len(nums):
        parts = workers.gather(usual_lists(opened(), np.array_split(nums, workers.size)[workers.rank]))
        if workers.leads:
            add_lists(opened(), nums, parts)


def _publish_results(run: RunFolder, metrics: Mapping[str, Any]) -> None:
    write_curves(run.tensorboard, metrics)
    with publish_file(run.metrics) as staging:
        staging.write_text(json.dumps(metrics, indent=1, allow_nan=False) + "\n")
    write_report(run)
    warnings = [f"warning: {text}" for text in metrics["warnings"]]
    progress.say("\n".join(["", *summary_lines(metrics), *warnings, f"Bundle: {run.bundle}", f"Report: {run.report}"]))
