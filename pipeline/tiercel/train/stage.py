"""The training stage: fit, choose, evaluate, refit, and publish the bundle with its results."""

import json
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tiercel import progress
from tiercel.bundle.writing import write_bundle
from tiercel.report.writing import write_report
from tiercel.store.processed import SPLITS, Processed
from tiercel.store.publishing import publish_file, publish_folder
from tiercel.train.data import TrainingData
from tiercel.train.loop.warm_start import EarlierModel, save_weights
from tiercel.train.plan import Plan
from tiercel.train.session import Session
from tiercel.train.summary import shortfalls, summary_lines
from tiercel.train.tasks.ranking import LabelModel, fit_ranker, train_ranker
from tiercel.train.tasks.retrieval import RetrievalTask
from tiercel.train.tensorboard import write_curves


def train(session: Session, plan: Plan) -> None:
    """Every worker runs this; only the leader writes. The caller holds the run folder's lock."""
    job, run, workers = session.job, session.run, session.workers
    session.data_key, session.retraining = plan.data_key, plan.retraining
    if job.training.warm_start and workers.leads:
        session.earlier = EarlierModel(Path(job.training.warm_start))
    seconds = {"preprocess": plan.preprocess_seconds}
    metrics: dict[str, Any] = {"rows": plan.rows, "workers": workers.size, "seconds": seconds}
    data = TrainingData(session, Processed(run.processed))
    task = RetrievalTask(session, data) if job.retrieval else None
    joint = job.retrieval is not None and job.retrieval.model == "joint" and job.ranking is None

    retriever = ranker = None
    if task:
        with _timed(seconds, "retrieval"):
            retriever = task.train()
        if joint:
            ranker = LabelModel(session, data, retriever.learner)
            metrics["ranking"] = {key: task.results[key] for key in ("model", "rows_per_second")}
    if job.ranking:
        with _timed(seconds, "ranking"):
            ranker, ranker_settings, metrics["ranking"] = train_ranker(session, data)

    with _timed(seconds, "evaluation"):
        if ranker:
            metrics["ranking"] |= {split: ranker.evaluate(split) for split in SPLITS[1:] if data.has(split)}
        if task and retriever:
            choices = task.choose(retriever, ranker)
            task.evaluate(retriever, choices, ranker)
            metrics["retrieval"] = task.results

    if job.refit:
        with _timed(seconds, "refit"):
            retriever = ranker = None
            data = TrainingData(session, data.view.refit)
            if task:
                retriever = task.refit(data, choices)
                ranker = LabelModel(session, data, retriever.learner) if joint else None
            if job.ranking:
                ranker, _ = fit_ranker(session, "ranking-refit", data, ranker_settings)

    session.heartbeat.enter("writing the bundle" if workers.leads else "waiting for the bundle", patient=True)
    if workers.leads:
        metrics["warnings"] = [*session.warnings, *shortfalls(metrics)]
        with publish_folder(run.bundle) as bundle:
            export = None
            if task and retriever:
                now = task.popularity(len(SPLITS))
                export = retriever.export(bundle, choices.blend, now, choices.fallback, choices.rerank_weight)
                save_weights(bundle, "retrieval", retriever.learner)
            if ranker:
                ranker.export(bundle)
            if ranker and not joint:
                save_weights(bundle, "ranking", ranker.learner)
            session.heartbeat.beat()
            write_bundle(bundle, job=job, view=data.view.root, key=plan.bundle_key, metrics=metrics, retrieval=export)
        _publish_results(session, {**metrics, "key": plan.bundle_key})
    workers.gather(None)


def _publish_results(session: Session, metrics: Mapping[str, Any]) -> None:
    run = session.run
    session.heartbeat.enter("writing the report", patient=True)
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
