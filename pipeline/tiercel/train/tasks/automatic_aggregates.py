"""Whether a ranker keeps the aggregates that preprocessing made unasked."""

from typing import Any

import numpy as np
from merlin.schema import ColumnSchema, Schema, Tags

from tiercel.evaluate.ranking_intervals import margin_of, verdict_of
from tiercel.job.aggregates import all_windows, with_aggregates
from tiercel.job.schema import Job
from tiercel.loader.arrays import Batch
from tiercel.loader.blocks import parquet_files
from tiercel.models.columns import is_history
from tiercel.models.targets import Target
from tiercel.tabular.columns import row_count, take
from tiercel.tabular.fitting import FOLDS, SMOOTHING, fit_target_encoding, fit_trees
from tiercel.tabular.losses import Loss
from tiercel.train.data import TrainingData
from tiercel.train.session import Session
from tiercel.train.tasks.ranking_ensemble import FEWEST_ROWS, columns_of
from tiercel.train.tasks.ranking_rows import CASE, labelled, read_rows, read_sample

_TRAINING_ROWS, _VALIDATION_ROWS, _VALUES, _TREES = 40_000, 20_000, 1_000_000, 40
# A share of the loss. Trees only stand in for the network, and a smaller gain of theirs may be a loss of its.
_LEAST_GAIN = 0.01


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
    read = features + _label_columns(target)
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
    ids = _id_means(session, data, target, train, valid)
    for added in ([], names):
        own, held_out = (
            np.column_stack([base, *means, *(rows[name] for name in added)])
            for base, means, rows in zip((values, encoding(valid)), ids, (train, valid), strict=True)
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
    is_worth_it = gains.mean() >= _LEAST_GAIN * losses[0].mean()
    return {"kept": bool(is_worth_it) and verdict_of(float(gains.mean()), margin) == "better", **figures}


def _id_means(
    session: Session, data: TrainingData, target: Target, train: Batch, valid: Batch
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """For both samples, each id's mean label and count over all the training rows, less those of a row's own fold.

    The network learns as much from the ids. Trees that knew only the sample would credit it to the recent rates.
    """
    ids = data.schema.select_by_name(list(filter(None, map(data.id_of, (Tags.USER_ID, Tags.ITEM_ID)))))
    totals = {name: np.zeros((size, 2)) for name, size in columns_of(ids).sizes.items()}

    def add(rows: Batch, sign: int) -> None:
        weights = np.ones(row_count(rows)) if target.row_weights is None else target.weights_in(rows)
        for name, own in totals.items():
            np.add.at(own[:, 0], rows[name], sign * weights * (rows[target.name] - target.mean))
            np.add.at(own[:, 1], rows[name], sign * weights)

    def looked_up(rows: Batch) -> np.ndarray:
        found = [own[rows[name]].T for name, own in totals.items()]
        return np.array([each for sums, counts in found for each in (sums / (counts + SMOOTHING), counts)])

    rows = data.rows("train")
    pieces = read_rows(data.view.split("train"), ids + _label_columns(target), range(rows))
    for piece in session.counted(pieces, rows, size=row_count):
        add(piece, 1)
    own, folds = looked_up(train), np.arange(row_count(train)) % FOLDS
    for fold in range(FOLDS):
        add(held := take(train, folds == fold), -1)
        own[:, folds == fold] = looked_up(held)
        add(held, 1)
    return list(own), list(looked_up(valid))


def _label_columns(target: Target) -> Schema:
    return Schema([ColumnSchema(name, dtype=np.float32) for name in (target.name, target.row_weights) if name])
