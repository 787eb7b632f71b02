"""The training stage: fit, choose, evaluate, refit, and publish the bundle with its results."""

import json
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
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
from tiercel.store.processed import SPLITS, Processed
from tiercel.store.publishing import publish_file, publish_folder
from tiercel.store.run_folder import RunFolder
from tiercel.train.data import TrainingData
from tiercel.train.loop.warm_start import EarlierModel, save_weights
from tiercel.train.plan import Plan
from tiercel.train.session import Session
from tiercel.train.summary import shortfalls, summary_lines
from tiercel.train.tasks.ranking import LabelModel, RankingTask
from tiercel.train.tasks.retrieval import RetrievalTask
from tiercel.train.tasks.retriever import EventFacts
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
    device = framework.card.name if framework.card else "cpu"
    seconds = {"preprocess": plan.preprocess_seconds}
    metrics = {"rows": plan.rows, "workers": workers.size, "framework": framework.name, "device": device}
    if framework.card:
        progress.say(f"Training in {framework.name} on {device}")

    processed = Processed(run.processed)
    session.warnings += (processed.manifest() or {}).get("warnings", [])
    if earlier:
        earlier.check_held_out(processed, plan.rows, session.warn)
    data = TrainingData(session, processed, job.events.label)
    retrieval = RetrievalTask(session, data, job.retrieval, _facts_of(job)) if job.retrieval else None
    ranking = RankingTask(session, data, job.ranking) if job.ranking else None
    results = _train(retrieval, ranking, seconds)
    ranker = _ranker(session, data, retrieval, ranking)
    if ranker:
        # A joint model's label head has no training of its own to report, and no `ranking` in the job.
        if not ranking:
            results["ranking"] = {key: results["retrieval"][key] for key in ("model", "rows_per_second")}
        with _timed(seconds, "calibration"):
            results["ranking"] |= ranker.fit(calibrate=job.ranking is None or job.ranking.calibrate)
    with _timed(seconds, "evaluation"):
        if ranker:
            results["ranking"] |= {split: ranker.evaluate(split) for split in SPLITS[1:] if data.has(split)}
        if retrieval:
            results["retrieval"] |= retrieval.choose_and_evaluate(ranker)
    if job.refit:
        with _timed(seconds, "refit"):
            data = TrainingData(session, data.view.refit, job.events.label)
            for task in (retrieval, ranking):
                if task:
                    task.refit(data)
            if ranker:
                ranker.refit(data)

    heartbeat.enter("writing the bundle" if workers.leads else "waiting for the bundle", patient=True)
    if workers.leads:
        metrics |= {"seconds": seconds, **results, "warnings": [*session.warnings, *shortfalls(results)]}
        with publish_folder(run.bundle) as bundle:
            export = retrieval.export(bundle) if retrieval else None
            if ranker:
                ranker.export(bundle)
            for section, task in (("retrieval", retrieval), ("ranking", ranking)):
                if task:
                    save_weights(bundle, section, task.learner)
            also_trained = HELD_OUT if job.refit else VALIDATED if retrieval and retrieval.has_caught_up else ()
            record_events(bundle, processed, also_trained, earlier.bundle if earlier else None)
            heartbeat.beat()
            write_bundle(bundle, job=job, view=data.view.root, key=plan.bundle_key, metrics=metrics, retrieval=export)
            if export:
                store_ready_lists(Bundle(bundle, search=framework.search))
        heartbeat.enter("writing the report", patient=True)
        _publish_results(run, {**metrics, "key": plan.bundle_key})
    workers.gather(None)


def _train(retrieval: RetrievalTask | None, ranking: RankingTask | None, seconds: dict[str, float]) -> dict[str, Any]:
    """How each model's learning went: the start of the `retrieval` and `ranking` sections of metrics.json."""
    results = {}
    for section, task in (("retrieval", retrieval), ("ranking", ranking)):
        if task:
            with _timed(seconds, section):
                results[section] = task.train()
    return results


def _ranker(
    session: Session, data: TrainingData, retrieval: RetrievalTask | None, ranking: RankingTask | None
) -> LabelModel | None:
    """The job's ranker or, without one, a joint model's label head."""
    task = ranking or retrieval
    return LabelModel(session, data, task) if task and task.learner.problem.targets else None


def _facts_of(job: Job) -> EventFacts:
    return EventFacts(job.events.time is not None, job.positive_label.output if job.positive_label else None)


def _publish_results(run: RunFolder, metrics: Mapping[str, Any]) -> None:
    write_curves(run.tensorboard, metrics)
    with publish_file(run.metrics) as staging:
        staging.write_text(json.dumps(metrics, indent=1, allow_nan=False) + "\n")
    write_report(run)
    warnings = [f"warning: {text}" for text in metrics["warnings"]]
    progress.say("\n".join(["", *summary_lines(metrics), *warnings, f"Bundle: {run.bundle}", f"Report: {run.report}"]))


@contextmanager
def _timed(seconds: dict[str, float], name: str) -> Iterator[None]:
    started = time.monotonic()
    yield
    seconds[name] = round(time.monotonic() - started, 2)
