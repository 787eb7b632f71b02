"""Whether a ranker keeps the aggregates that preprocessing made unasked."""

from typing import Any

import numpy as np
from merlin.schema import ColumnSchema, Schema, Tags

from tiercel.evaluate.ranking_intervals import margin_of, verdict_of
from tiercel.job.aggregates import all_windows, with_aggregates
from tiercel.job.schema import Job
from tiercel.loader.blocks import parquet_files
from tiercel.models.columns import is_history
from tiercel.models.targets import Target
from tiercel.tabular.columns import row_count
from tiercel.tabular.fitting import fit_target_encoding, fit_trees
from tiercel.tabular.losses import Loss
from tiercel.train.data import TrainingData
from tiercel.train.session import Session
from tiercel.train.tasks.ranking_ensemble import FEWEST_ROWS, columns_of
from tiercel.train.tasks.ranking_rows import CASE, labelled, read_sample

_TRAINING_ROWS, _VALIDATION_ROWS, _VALUES, _TREES = 40_000, 20_000, 1_000_000, 40


def settle_aggregates(session: Session, data: TrainingData, job: Job) -> tuple[Job, dict[str, Any] | None]:
    """The job with the aggregates that its ranker will read, and how automatic ones were judged, for metrics.json.

    Those that it will not read leave the schema of `data`. A warm start keeps its ancestor's choice, which its weights
    depend on. Every worker calls this.
    """
    prepared = with_aggregates(job, (data.view.manifest() or {}).get("aggregates"))
    if job.events.aggregates is not None or not prepared.events.aggregates:
        return prepared if prepared.events.aggregates else job, None
    names, target = [window.feature for window in all_windows(prepared)], data.targets[0]
    if earlier := session.earlier_metrics.get("ranking"):
        verdict = {"kept": earlier.get("automatic_aggregates", {}).get("kept", False)}
    else:
        verdict = session.on_the_leader("ranking, trying recent counts", lambda: _tried(session, data, target, names))
    if not verdict["kept"]:
        data.schema = data.schema.excluding_by_name(names)
    return prepared if verdict["kept"] else job, verdict


def _tried(session: Session, data: TrainingData, target: Target, names: list[str]) -> dict[str, Any]:
    """By a few boosted trees on a sample, with them and without."""
    if not data.has("valid"):
        return {"kept": False}
    features = Schema([own for own in data.schema.excluding_by_tag(Tags.TARGET) if not is_history(own)])
    read = features + Schema(
        [ColumnSchema(name, dtype=np.float32) for name in (target.name, target.row_weights) if name]
    )
    (train, weights), (valid, valid_weights) = (
        labelled(
            read_sample(parquet_files(data.view.split(split)), read, most, session.seed, session.heartbeat.beat), target
        )
        for split, most in (("train", min(_TRAINING_ROWS, _VALUES // len(features))), ("valid", _VALIDATION_ROWS))
    )
    if min(row_count(train), row_count(valid)) < FEWEST_ROWS:
        return {"kept": False}
    loss, losses = Loss(target.kind, target.mean, target.deviation), []
    goals, valid_goals = loss.goals(train[target.name]), loss.goals(valid[target.name])
    encoding, values = fit_target_encoding(columns_of(features.excluding_by_name(names)), train, goals, session.seed)
    for added in ([], names):
        own, held_out = (
            np.column_stack([base, *(rows[name] for name in added)])
            for base, rows in ((values, train), (encoding(valid), valid))
        )
        trees = fit_trees(
            loss, own, goals, session.seed, _TREES, (held_out, valid_goals), weights=(weights, valid_weights)
        )
        losses.append(
            loss.each(valid_goals, loss.constant + trees(held_out)) * (1 if valid_weights is None else valid_weights)
        )
    gains, users = losses[0] - losses[1], np.unique(valid[CASE], return_inverse=True)[1]
    margin = margin_of(np.bincount(users, gains - gains.mean()) / len(gains), np.bincount(users))
    figures = {"valid_without": float(losses[0].mean()), "valid_with": float(losses[1].mean())}
    return {"kept": verdict_of(float(gains.mean()), margin) == "better", **figures}
