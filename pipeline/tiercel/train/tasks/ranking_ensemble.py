"""Fitting what needs no framework around a trained network: the regression baseline, and the ensemble that ships."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from merlin.schema import Schema, Tags

from tiercel import progress
from tiercel.errors import InputError
from tiercel.job.features import STREAK_TAG, features_of
from tiercel.job.model_specs import spec_of
from tiercel.job.schema import Job
from tiercel.loader.arrays import Batch
from tiercel.loader.blocks import parquet_files
from tiercel.models.columns import is_history, numeric_columns, row_shape, vocabulary_of, vocabulary_sizes
from tiercel.models.problems import Problem
from tiercel.ranking.reranker import CHOSEN
from tiercel.tabular.calibration import COLD, GROUPS, NEW, WARM, UserGroups, fit_calibration
from tiercel.tabular.columns import Columns, row_count, take
from tiercel.tabular.contexts import Contexts, Predict
from tiercel.tabular.ensemble import MODELS, Ensemble, LabelEnsemble, TabularModels, model_outputs
from tiercel.tabular.fitting import MOST_TREES, USUAL_PENALTY, Beat, RegressionFitter, fit_target_encoding, fit_trees
from tiercel.tabular.losses import Loss
from tiercel.tabular.regression import Regression
from tiercel.train.data import TrainingData
from tiercel.train.session import Session
from tiercel.train.tasks.feature_importance import weigh_features
from tiercel.train.tasks.ranking_rows import CASE, labelled, read_sample

# A sample has at most so many rows, and so many codes and numbers in all.
SAMPLE_ROWS, SAMPLE_VALUES = 200_000, 8_000_000
# Trees take time by rows times features, so they learn from no more of the sample than this.
TREE_VALUES = 4_000_000
FEWEST_ROWS = 100  # of validation, to calibrate at all, and for a group of users to do without stand-ins
FEWEST_OF_A_CLASS = 5
STAND_INS = 4_096
_IS_REAL, _PREDICTED = "\0real", "\0predicted"
FOLDS = 5  # of validation's users, each of which is judged with the weights that the others give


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


@dataclass(frozen=True)
class FittedEnsemble:
    """All that is fitted around a network. `fold_weights` has, by label, the weights that leave out each fold."""

    ensemble: Ensemble
    baselines: dict[str, Baseline]
    contexts: Contexts | None
    fold_weights: dict[str, list[np.ndarray]] = field(default_factory=dict)
    features: dict[str, dict[str, float]] = field(default_factory=dict)  # as `weigh_features` gives them

    def out_of_fold(self, rows: Batch, predictions: Batch) -> Batch:
        """The ensemble's predictions for validation rows, each with weights that its own fold had no part in."""
        final = {name: values.copy() for name, values in predictions.items()}
        for fold in np.unique(rows[CASE] % FOLDS):
            labels, own = dict(self.ensemble.labels), rows[CASE] % FOLDS == fold
            labels |= {name: replace(labels[name], weights=each[fold]) for name, each in self.fold_weights.items()}
            for name, values in replace(self.ensemble, labels=labels)(take(rows, own), take(predictions, own)).items():
                final[name][own] = values
        return final

    def choices(self) -> dict[str, Any]:
        """`ranking.stack` in metrics.json: by label, the number of trees, the penalty and each group's weights."""
        choices = {}
        for name, label in self.ensemble.labels.items():
            keys = [*MODELS[: label.weights.shape[1] - 1], "offset"]
            weights = [dict(zip(keys, own, strict=True)) for own in label.weights.tolist()]
            choices[name] = {
                "kind": label.loss.kind,
                "trees": len(label.models.trees) if label.models else 0,
                "penalty": self.baselines[name].penalty,
                "weights": dict(zip(GROUPS, weights, strict=True))
                if self.ensemble.groups.user_id
                else {"all": weights[WARM]},
            }
        return choices


class EnsembleFitter:
    """For one worker alone. `network` has learnt from `splits` of `data` to solve `problem`."""

    def __init__(
        self, session: Session, data: TrainingData, job: Job, problem: Problem, network: Predict, splits: Sequence[str]
    ) -> None:
        self._data, self._job, self._problem, self._network = data, job, problem, network
        self._targets = {target.name: target for target in problem.targets}
        self._seed, self._beat = session.seed, session.heartbeat.beat
        self._columns, self._groups = columns_of(problem.features), _groups_of(problem.features, data)
        self._losses = {target.name: Loss(target.kind, target.mean, target.deviation) for target in problem.targets}
        # Stock models and a user's own are only calibrated, so that their figures are theirs.
        self._is_stacked = spec_of(problem.settings.model).is_stacked
        width = sum(int(np.prod(row_shape(column))) for column in problem.features)
        most_rows = max(1, min(SAMPLE_ROWS, SAMPLE_VALUES // width))
        self._train = self._sample(splits, most_rows)
        is_held_out = data.has("valid") and "valid" not in splits
        self._valid = self._sample(["valid"], max(1, most_rows // 2)) if is_held_out else None

    def fit(
        self, calibrate: bool, earlier: Mapping[str, Any], ranges: dict[str, tuple[float, float]]
    ) -> FittedEnsemble:
        """A label with too few validation rows keeps its `earlier` choices, as `FittedEnsemble.choices` gave them."""
        with progress.step("ranking, fitting the ensemble", 2 * len(self._losses) + 1, "models") as advance:
            return self._fit(calibrate, earlier, ranges, lambda: advance(1))

    def _fit(
        self, calibrate: bool, earlier: Mapping[str, Any], ranges: dict[str, tuple[float, float]], advance: Beat
    ) -> FittedEnsemble:
        baselines, labels, fold_weights = {}, {}, {}
        valid, rows = self._valid, {}
        enough = [
            name for name, loss in self._losses.items() if valid and _is_enough(loss, self._rows(valid, name)[0][name])
        ]
        if calibrate and valid and enough:
            rows = self._with_stand_ins(valid)
            predictions = self._network(rows)
            rows[_IS_REAL] = np.arange(row_count(rows)) < row_count(valid)
        for name, loss in self._losses.items():
            kept = earlier.get(name) if name not in enough and self._suits(earlier.get(name), loss) else None
            baseline = baselines[name] = self._baseline(name, kept)
            advance()
            if calibrate and kept:
                labels[name] = LabelEnsemble(loss, self._models(name, baseline, kept["trees"], None), _weights_of(kept))
            elif calibrate and name in enough:
                models = self._models(name, baseline, MOST_TREES, valid)
                own, counts = self._rows(rows | {_PREDICTED: predictions[name]}, name)
                outputs, counts = (
                    model_outputs(loss, models, own, own[_PREDICTED]),
                    np.ones(row_count(own)) if counts is None else counts,
                )
                columns = outputs, loss.goals(own[name]), self._groups(own), own[_IS_REAL], counts
                labels[name] = LabelEnsemble(loss, models, fit_calibration(loss, *columns))
                others = (own[CASE] % FOLDS != fold for fold in range(FOLDS))
                fold_weights[name] = [fit_calibration(loss, *(each[mask] for each in columns)) for mask in others]
            advance()
        ensemble = Ensemble(self._columns, self._groups, labels, ranges)
        weighed = {}
        if valid and (first := self._problem.targets[0]).name in enough:
            weighed = weigh_features(self._predict(ensemble), self._columns, first, self._train, valid, self._seed)
        return FittedEnsemble(ensemble, baselines, self._contexts(ensemble), fold_weights, weighed)

    def _rows(self, rows: Batch, name: str) -> tuple[Batch, np.ndarray | None]:
        return labelled(rows, self._targets[name])

    def _predict(self, ensemble: Ensemble) -> Predict:
        return lambda rows: ensemble(rows, self._network(rows))

    def _sample(self, splits: Sequence[str], most: int) -> Batch:
        files = [file for split in splits for file in parquet_files(self._data.view.split(split))]
        return read_sample(files, self._problem.inputs, most, self._seed, self._beat)

    def _suits(self, choices: Mapping[str, Any] | None, loss: Loss) -> bool:
        """Whether the choices were made for the same kind of label, and the same models."""
        if not choices or choices.get("kind", loss.kind) != loss.kind:
            return False
        return self._is_stacked or not choices["trees"]

    def _baseline(self, name: str, kept: Mapping[str, Any] | None) -> Baseline:
        loss, (train, weights) = self._losses[name], self._rows(self._train, name)
        if not row_count(train):
            raise InputError(f"The label {name!r} is null in nearly all training rows. Remove it, or give it values.")
        fitter = RegressionFitter(self._columns, train, loss, loss.goals(train[name]), weights)
        valid, valid_weights = self._rows(self._valid, name) if self._valid else ({name: np.zeros(0)}, None)
        if row_count(valid) and not kept:
            regression, penalty = fitter.tune(valid, loss.goals(valid[name]), self._beat, valid_weights)
        else:
            penalty = (kept or {}).get("penalty", USUAL_PENALTY)
            regression = fitter.fit(penalty)
        return Baseline(loss, regression, penalty, row_count(self._train))

    def _models(self, name: str, baseline: Baseline, most_trees: int, valid: Batch | None) -> TabularModels | None:
        if not (self._is_stacked and most_trees):
            return None
        loss, (train, weights) = baseline.loss, self._rows(self._train, name)
        goals = loss.goals(train[name])
        encoding, values = fit_target_encoding(self._columns, train, goals, self._seed)
        some = np.random.default_rng(self._seed).permutation(len(goals))[: max(1, TREE_VALUES // values.shape[1])]
        valid, valid_weights = self._rows(valid, name) if valid else (None, None)
        held_out = (encoding(valid), loss.goals(valid[name])) if valid else None
        both = None if weights is None else weights[some], valid_weights
        trees = fit_trees(loss, values[some], goals[some], self._seed, most_trees, held_out, self._beat, both)
        return TabularModels(baseline.regression, encoding, trees)

    def _contexts(self, ensemble: Ensemble) -> Contexts | None:
        """A job without ids has no row without a context, and a ranker without a label is trained on such rows."""
        features = self._problem.features
        roles = {feature.name: feature.role for feature in features_of(self._job)}
        names = features.excluding_by_tag([Tags.USER, Tags.ITEM]).column_names
        names = [name for name in names if roles.get(name) != "position"]
        if not 0 < len(names) < len(features) or CHOSEN in self._losses:
            return None
        train = {name: self._train[name] for name in features.column_names}
        looked_up = [name for name in names if roles.get(name) in ("aggregate", "joined")]
        return Contexts.choose(self._predict(ensemble), train, names, self._seed, looked_up)

    def _with_stand_ins(self, valid: Batch) -> Batch:
        """The rows, and then for each group that they hardly show, some of them made to look like that group's.

        Serving meets unknown users whatever the split was.
        """
        if self._groups.user_id is None:
            return dict(valid)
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


def _weights_of(choices: Mapping[str, Any]) -> np.ndarray:
    by_group = choices["weights"]
    return np.array([list(by_group.get(group, by_group.get("all")).values()) for group in GROUPS])


def _is_enough(loss: Loss, labels: np.ndarray) -> bool:
    positives = int((labels > 0).sum())
    has_both_classes = loss.kind != "binary" or min(positives, len(labels) - positives) >= FEWEST_OF_A_CLASS
    return len(labels) >= FEWEST_ROWS and has_both_classes


def columns_of(features: Schema) -> Columns:
    """These features, as the tabular models read them."""
    sizes = vocabulary_sizes(features)
    coded = {column.name: int(sizes[vocabulary_of(column)]) for column in features.select_by_tag(Tags.CATEGORICAL)}
    return Columns(coded, numeric_columns(features).column_names)


def _groups_of(features: Schema, data: TrainingData) -> UserGroups:
    user_id = data.id_of(Tags.USER_ID)
    histories = [column.name for column in features.select_by_tag(Tags.CATEGORICAL) if is_history(column)]
    if user_id is None or not data.encoder.rules[user_id].vocabulary:
        return UserGroups(None, 0, histories)
    return UserGroups(user_id, data.encoder.vocabulary(user_id).first_code, histories)
