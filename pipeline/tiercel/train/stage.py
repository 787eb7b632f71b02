"""The training stage: fit, choose, evaluate, refit, and publish the bundle with its results."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tiercel import progress
from tiercel.bundle.contents import Bundle
from tiercel.bundle.known_events import HELD_OUT, VALIDATED, record_events
from tiercel.bundle.writing import write_bundle
from tiercel.frameworks.interface import Framework
from tiercel.job.schema import Job
from tiercel.recommend.from_bundle import store_ready_lists
from tiercel.report.page import write_report
from tiercel.store.processed import Processed
from tiercel.store.publishing import publish_file, publish_folder
from tiercel.store.run_folder import RunFolder
from tiercel.train.data import TrainingData
from tiercel.train.loop.warm_start import EarlierModel
from tiercel.train.models import Models
from tiercel.train.plan import Plan
from tiercel.train.session import Session
from tiercel.train.summary import shortfalls, summary_lines
from tiercel.train.tensorboard import write_curves
from tiercel.train.watchdog.heartbeat import Heartbeat


def train(job: Job, run: RunFolder, plan: Plan, framework: Framework, heartbeat: Heartbeat) -> None:
    """Every worker runs this; only the leader writes. The caller holds the run folder's lock."""
    workers, options = framework.workers, job.training
    earlier = EarlierModel(Path(options.warm_start)) if options.warm_start and workers.leads else None
    session = Session(
        framework,
        run.checkpoints,
        job.seed,
        options.checkpoint_seconds,
        heartbeat,
        plan.data_key,
        plan.retraining,
        earlier,
    )
    device = framework.gpu.name if framework.gpu else "cpu"
    metrics = {"rows": plan.rows, "workers": workers.size, "framework": framework.name, "device": device}
    if framework.gpu:
        progress.say(f"Training in {framework.name} on {device}")

    processed = Processed(run.processed)
    session.warnings += (processed.manifest() or {}).get("warnings", [])
    if earlier:
        earlier.check_held_out(processed, plan.rows, session.warn)
    data = TrainingData(session, processed, job.events.label)
    models = Models(session, data, job)
    models.train()
    models.evaluate()
    if job.refit:
        models.refit()
    if models.retrieval:
        models.retrieval.finish()
    results, seconds = models.results, {"preprocess": plan.preprocess_seconds, **models.seconds}

    heartbeat.enter("writing the bundle" if workers.leads else "waiting for the bundle", patient=True)
    if workers.leads:
        metrics |= {"seconds": seconds, **results, "warnings": [*session.warnings, *shortfalls(results)]}
        with publish_folder(run.bundle) as bundle:
            export = models.export(bundle)
            has_caught_up = models.retrieval and models.retrieval.has_caught_up
            also_trained = HELD_OUT if job.refit else VALIDATED if has_caught_up else ()
            record_events(bundle, processed, also_trained, earlier.bundle if earlier else None)
            heartbeat.beat()
            view = (processed.refit if job.refit else processed).root
            write_bundle(bundle, job=job, view=view, key=plan.bundle_key, metrics=metrics, retrieval=export)
            if export:
                store_ready_lists(Bundle(bundle, search=framework.search))
        heartbeat.enter("writing the report", patient=True)
        _publish_results(run, {**metrics, "key": plan.bundle_key})
    workers.gather(None)


def _publish_results(run: RunFolder, metrics: Mapping[str, Any]) -> None:
    write_curves(run.tensorboard, metrics)
    with publish_file(run.metrics) as staging:
        staging.write_text(json.dumps(metrics, indent=1, allow_nan=False) + "\n")
    write_report(run)
    warnings = [f"warning: {text}" for text in metrics["warnings"]]
    progress.say("\n".join(["", *summary_lines(metrics), *warnings, f"Bundle: {run.bundle}", f"Report: {run.report}"]))
