"""Fitting what needs no framework around a trained network: the regression baseline, and the stack that ships."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from merlin.schema import Schema, Tags

from tiercel.job.features import STREAK_TAG
from tiercel.loader.arrays import Batch
from tiercel.models.columns import is_history, numeric_columns, row_shape, vocabulary_of, vocabulary_sizes
from tiercel.models.problems import Problem
from tiercel.tabular.calibration import COLD, GROUPS, NEW, WARM, UserGroups, fit_calibration
from tiercel.tabular.code_statistics import CodeStatistics, out_of_fold
from tiercel.tabular.columns import Columns, row_count, take
from tiercel.tabular.losses import Loss
from tiercel.tabular.regression import USUAL_PENALTY, Regression, RegressionFitter
from tiercel.tabular.stack import MODELS, Companions, LabelStack, Stack, model_outputs
from tiercel.tabular.trees import MOST_TREES, boost
from tiercel.train.data import TrainingData
from tiercel.train.session import Session
from tiercel.train.tasks.ranking_sample import read_sample

# A sample has at most so many rows, and so many codes and numbers in all.
SAMPLE_ROWS, SAMPLE_VALUES = 200_000, 8_000_000
# Trees take time by rows times features. On data larger than this, or than a sample, the network stands alone.
TREE_VALUES = 4_000_000
# Stock models and a user's own are only calibrated, so that their figures are theirs.
MODELS_WITH_COMPANIONS = ("dlrm", "dcn", "joint")
FEWEST_ROWS = 100  # of validation, to calibrate at all, and for a group of users to do without stand-ins
FEWEST_OF_A_CLASS = 5
STAND_INS = 4_096


@dataclass(frozen=True)
class Baseline:
    """One label's regression, and how it was fitted."""

    loss: Loss
    regression: Regression
    penalty: float
    training_rows: int

    @property
    def name(self) -> str:
        """Its key under `baselines` in metrics.json."""
        return "logistic_regression" if self.loss.kind == "binary" else "linear_regression"

    def predict(self, rows: Batch) -> np.ndarray:
        """Probabilities or values, [rows]."""
        return self.loss.predictions(self.regression(rows))


class StackFitter:
    """For one worker alone. `problem` is that of the network, which was trained on `data`."""

    def __init__(self, session: Session, data: TrainingData, problem: Problem) -> None:
        self._data, self._problem, self._seed, self._beat = data, problem, session.seed, session.heartbeat.beat
        self._columns, self._groups = _columns_of(problem.features), _groups_of(problem.features, data)
        self._losses = {target.name: Loss(target.kind, target.mean, target.deviation) for target in problem.targets}
        width = sum(int(np.prod(row_shape(column))) for column in problem.features)
        self._most_rows = max(1, min(SAMPLE_ROWS, SAMPLE_VALUES // width))

    def fit(self, network: Callable[[Batch], Batch], calibrate: bool) -> tuple[dict[str, Baseline], Stack]:
        """Each label's baseline, and the stack. `network` gives each label's predictions for encoded rows."""
        train = self._sample("train", self._most_rows)
        valid = self._sample("valid", max(1, self._most_rows // 2)) if self._data.has("valid") else None
        baselines, labels = self._baselines(train, valid), {}
        names = [name for name, loss in self._losses.items() if valid and _is_enough(loss, valid[name])]
        if calibrate and valid and names:
            rows = self._with_stand_ins(valid)
            predictions, groups = network(rows), self._groups(rows)
            is_real = np.arange(len(groups)) < row_count(valid)
            for name in names:
                loss, companions = self._losses[name], None
                if self._takes_companions(train):
                    companions = self._companions(name, baselines[name].regression, train, MOST_TREES, valid)
                outputs = model_outputs(loss, companions, rows, predictions[name])
                weights = fit_calibration(loss, outputs, loss.goals(rows[name]), groups, is_real)
                labels[name] = LabelStack(loss, companions, weights)
        return baselines, Stack(self._columns, self._groups, labels)

    def refit(self, stack: Stack, baselines: dict[str, Baseline]) -> Stack:
        """The stack for a network that was trained afresh on all events.

        So are its companions, with the settings that validation chose. The weights stay: no row is left to fit them.
        """
        labels = {name: replace(label, loss=self._losses[name]) for name, label in stack.labels.items()}
        accompanied = {name: label.companions for name, label in labels.items() if label.companions}
        if accompanied:
            train = self._sample("train", 2 * self._most_rows)
            fitter = RegressionFitter(self._columns, train, self._beat)
            for name, earlier in accompanied.items():
                loss = self._losses[name]
                regression = fitter.fit(loss, loss.goals(train[name]), baselines[name].penalty)
                companions = self._companions(name, regression, train, len(earlier.trees), None)
                labels[name] = replace(labels[name], companions=companions)
        return Stack(self._columns, self._groups, labels)

    def _sample(self, split: str, most: int) -> Batch:
        return read_sample(self._data.view.split(split), self._problem.inputs, most, self._seed, self._beat)

    def _baselines(self, train: Batch, valid: Batch | None) -> dict[str, Baseline]:
        fitter, baselines = RegressionFitter(self._columns, train, self._beat), {}
        for name, loss in self._losses.items():
            goals = loss.goals(train[name])
            if valid:
                regression, penalty = fitter.tune(loss, goals, valid, loss.goals(valid[name]))
            else:
                regression, penalty = fitter.fit(loss, goals, USUAL_PENALTY), USUAL_PENALTY
            baselines[name] = Baseline(loss, regression, penalty, len(goals))
        return baselines

    def _takes_companions(self, train: Batch) -> bool:
        rows = self._data.rows("train")
        features = 2 * len(self._columns.sizes) + self._columns.numbers(take(train, slice(1))).size
        is_small = rows == row_count(train) and rows * features <= TREE_VALUES
        return is_small and self._problem.settings.model in MODELS_WITH_COMPANIONS

    def _companions(
        self, name: str, regression: Regression, train: Batch, most: int, valid: Batch | None
    ) -> Companions:
        loss, rng = self._losses[name], np.random.default_rng(self._seed)
        goals = loss.goals(train[name])
        statistics = CodeStatistics.fit(self._columns, train, goals)
        held_out = (statistics(valid), loss.goals(valid[name])) if valid else None
        trees = boost(loss, out_of_fold(self._columns, train, goals, rng), goals, rng, most, held_out, self._beat)
        return Companions(regression, statistics, trees)

    def _with_stand_ins(self, valid: Batch) -> Batch:
        """The rows, and then for each group that they hardly show, some of them made to look like that group's.

        Serving meets unknown users whatever the split was.
        """
        if self._groups.user_id is None:
            return valid
        groups, parts = self._groups(valid), [valid]
        shuffled = np.random.default_rng(self._seed).permutation(len(groups))
        earlier_events = [*self._groups.histories, *self._problem.features.select_by_tag(STREAK_TAG).column_names]
        for group in (COLD, NEW):
            if (groups == group).sum() < FEWEST_ROWS:
                rows = self._groups.with_ids_hidden(take(valid, shuffled[groups[shuffled] != group][:STAND_INS]))
                if group == NEW:
                    rows |= {name: np.zeros_like(rows[name]) for name in earlier_events}
                parts.append(take(rows, self._groups(rows) == group))
        return {name: np.concatenate([part[name] for part in parts]) for name in valid}


def stack_results(stack: Stack) -> dict[str, Any]:
    """`ranking.stack` in metrics.json: for each label, its number of trees and each group's weights."""
    results = {}
    for name, label in stack.labels.items():
        keys = [*MODELS[: label.weights.shape[1] - 1], "offset"]
        weights = [dict(zip(keys, own, strict=True)) for own in label.weights.tolist()]
        by_group = dict(zip(GROUPS, weights, strict=True)) if stack.groups.user_id else {"all": weights[WARM]}
        results[name] = {"trees": len(label.companions.trees) if label.companions else 0, "weights": by_group}
    return results


def _is_enough(loss: Loss, labels: np.ndarray) -> bool:
    positives = int((labels > 0).sum())
    has_both_classes = loss.kind != "binary" or min(positives, len(labels) - positives) >= FEWEST_OF_A_CLASS
    return len(labels) >= FEWEST_ROWS and has_both_classes


def _columns_of(features: Schema) -> Columns:
    sizes = vocabulary_sizes(features)
    coded = {column.name: int(sizes[vocabulary_of(column)]) for column in features.select_by_tag(Tags.CATEGORICAL)}
    return Columns(coded, numeric_columns(features).column_names)


def _groups_of(features: Schema, data: TrainingData) -> UserGroups:
    user_id = data.id_of(Tags.USER_ID)
    histories = [column.name for column in features.select_by_tag(Tags.CATEGORICAL) if is_history(column)]
    if user_id is None or not data.encoder.rules[user_id].vocabulary:
        return UserGroups(None, 0, histories)
    return UserGroups(user_id, data.encoder.vocabulary(user_id).first_code, histories)
