"""Judges predictions of labels on a split. Every worker takes its share of the rows, and all get the same figures."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from merlin.schema import Tags

from tiercel import progress
from tiercel.evaluate.ranking_metrics import lead_of, merged, metrics_for
from tiercel.loader.arrays import Batch
from tiercel.models.problems import Problem
from tiercel.models.targets import Target
from tiercel.tabular.columns import row_count
from tiercel.train.data import TrainingData
from tiercel.train.session import Session
from tiercel.train.tasks.ranking_ensemble import Baseline, FittedEnsemble
from tiercel.train.tasks.ranking_rows import CASE, read_rows

_CURVES = ("roc", "calibration")


class RankingEvaluator:
    """`network` gives each label's predictions, [rows], for encoded rows."""

    def __init__(
        self, session: Session, data: TrainingData, problem: Problem, network: Callable[[Batch], Batch]
    ) -> None:
        self._session, self._data, self._network = session, data, network
        self._targets, self._inputs = problem.targets, problem.inputs

    def validation_loss(self) -> float:
        """The training loss's counterpart: log loss, or half the squared error in deviations, weighted over labels."""
        states = [metrics_for(target.kind) for target in self._targets]
        for batch in self._counted("valid", self._data.scan("valid", self._inputs.column_names)):
            predictions = self._network(batch)
            for target, state in zip(self._targets, states, strict=True):
                state.add(batch[target.name], predictions[target.name])
        results = [state.result() for state in self._everyones(states)]
        return sum(
            t.weight * (r["log_loss"] if t.kind == "binary" else (r["rmse"] / t.deviation) ** 2 / 2)
            for t, r in zip(self._targets, results, strict=True)
        )

    def evaluate(self, split: str, fitted: FittedEnsemble) -> dict[str, Any]:
        """The first label's figures over every row, with all labels' under `labels` if there are several."""
        self._session.heartbeat.enter(f"ranking, evaluating on {split}")
        data, first, user_id = self._data, self._targets[0], self._data.id_of(Tags.USER_ID)
        ensemble, baselines = fitted.ensemble, fitted.baselines
        labels = [_LabelState(target, target.name in ensemble.labels) for target in self._targets]
        warm_and_cold = [metrics_for(first.kind), metrics_for(first.kind)]
        share = self._session.workers.share(data.rows(split))
        for batch in self._counted(split, read_rows(data.view.split(split), self._inputs, share)):
            own = self._network(batch)
            final = fitted.out_of_fold(batch, own) if split == "valid" else ensemble(batch, own)
            for name, state in zip((target.name for target in self._targets), labels, strict=True):
                systems = {"model": final[name], "network": own[name], "baseline": baselines[name].predict(batch)}
                state.add(batch[name], {key: ensemble.within_range(name, systems[key]) for key in systems}, batch[CASE])
            if user_id:
                cold = data.encoder.unknown(user_id, batch[user_id])
                for group, rows in zip(warm_and_cold, (~cold, cold), strict=True):
                    group.add(batch[first.name][rows], final[first.name][rows], batch[CASE][rows])
        by_label = {}
        for target, state in zip(self._targets, self._everyones(labels), strict=True):
            held_out = split != "valid" or target.name not in fitted.fold_weights
            by_label[target.name] = state.result(baselines[target.name]) | {"held_out": held_out}
        result = dict(by_label[first.name])
        if user_id:
            groups = zip(("warm", "cold"), (s.result(first.mean) for s in self._everyones(warm_and_cold)), strict=True)
            result["by_user"] = {name: figures for name, figures in groups if figures["rows"]}
        if len(by_label) > 1:
            result["labels"] = by_label
        return result

    def _counted(self, split: str, batches: Iterator[Batch]) -> Iterator[Batch]:
        rows = len(self._session.workers.share(self._data.rows(split)))
        with progress.step(f"ranking, evaluating on {split}", rows) as advance:
            for batch in batches:
                yield batch
                self._session.heartbeat.beat()
                advance(row_count(batch))

    def _everyones(self, states: list[Any]) -> list[Any]:
        return [merged(own) for own in zip(*self._session.workers.gather(states), strict=True)]


class _LabelState:
    """One label's metrics for what ships, for the network alone if that differs, and for the baseline."""

    def __init__(self, target: Target, is_calibrated: bool) -> None:
        self._mean = target.mean
        systems = ("model", "baseline", "network") if is_calibrated else ("model", "baseline")
        self._metrics: dict[str, Any] = {system: metrics_for(target.kind) for system in systems}

    def add(self, labels: np.ndarray, predictions: Mapping[str, np.ndarray], cases: np.ndarray) -> None:
        for system, state in self._metrics.items():
            state.add(labels, predictions[system], cases)

    def merge(self, other: "_LabelState") -> None:
        for system, state in self._metrics.items():
            state.merge(other._metrics[system])

    def result(self, baseline: Baseline) -> dict[str, Any]:
        result = self._metrics["model"].result(self._mean)
        if "network" in self._metrics:
            result["network"] = self._without_curves("network")
        rival = self._without_curves("baseline")
        rival |= {"penalty": baseline.penalty, "training_rows": baseline.training_rows}
        return result | {
            "baselines": {baseline.name: rival | lead_of(self._metrics["model"], self._metrics["baseline"])}
        }

    def _without_curves(self, system: str) -> dict[str, Any]:
        return {key: value for key, value in self._metrics[system].result().items() if key not in _CURVES}
