"""Judges predictions of labels on a split. Every worker takes its share of the rows, and all get the same figures."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from merlin.schema import Tags

from tiercel import progress
from tiercel.evaluate.ranking_comparison import comparison_for
from tiercel.evaluate.ranking_metrics import merged, metrics_for
from tiercel.loader.arrays import Batch
from tiercel.models.problems import Problem
from tiercel.models.targets import Target
from tiercel.tabular.stack import Stack
from tiercel.train.data import TrainingData
from tiercel.train.session import Session
from tiercel.train.tasks.ranking_stack import Baseline

_CURVES = ("roc", "calibration")


class RankingEvaluator:
    """`network` gives each label's predictions, [rows], for encoded rows."""

    def __init__(
        self, session: Session, data: TrainingData, problem: Problem, network: Callable[[Batch], Batch]
    ) -> None:
        self._session, self._data, self._network = session, data, network
        self._targets, self._inputs = problem.targets, problem.inputs.column_names

    def validation_loss(self) -> float:
        """The training loss's counterpart: log loss, or half the squared error in deviations, weighted over labels."""
        states = [metrics_for(target.kind) for target in self._targets]
        for batch in self._batches("valid"):
            predictions = self._network(batch)
            for target, state in zip(self._targets, states, strict=True):
                state.add(batch[target.name], predictions[target.name])
        results = [state.result() for state in self._everyones(states)]
        return sum(
            t.weight * (r["log_loss"] if t.kind == "binary" else (r["rmse"] / t.deviation) ** 2 / 2)
            for t, r in zip(self._targets, results, strict=True)
        )

    def evaluate(self, split: str, stack: Stack, baselines: Mapping[str, Baseline]) -> dict[str, Any]:
        """The first label's figures over every row, with all labels' under `labels` if there are several."""
        self._session.heartbeat.enter(f"ranking, evaluating on {split}")
        data, first, user_id = self._data, self._targets[0], self._data.id_of(Tags.USER_ID)
        labels = [_LabelState(target, target.name in stack.labels) for target in self._targets]
        warm_and_cold = [metrics_for(first.kind), metrics_for(first.kind)]
        for batch in self._batches(split):
            own = self._network(batch)
            final = stack(batch, own)
            for name, state in zip((target.name for target in self._targets), labels, strict=True):
                state.add(batch[name], final[name], own[name], baselines[name].predict(batch))
            if user_id:
                cold = data.encoder.unknown(user_id, batch[user_id])
                for group, rows in zip(warm_and_cold, (~cold, cold), strict=True):
                    group.add(batch[first.name][rows], final[first.name][rows])
        by_label = {}
        for target, state in zip(self._targets, self._everyones(labels), strict=True):
            fitted = split == "valid" and target.name in stack.labels
            by_label[target.name] = state.result(baselines[target.name]) | {"held_out": not fitted}
        result = dict(by_label[first.name])
        if user_id:
            groups = zip(("warm", "cold"), (s.result(first.mean) for s in self._everyones(warm_and_cold)), strict=True)
            result["by_user"] = {name: figures for name, figures in groups if figures["rows"]}
        if len(by_label) > 1:
            result["labels"] = by_label
        return result

    def _batches(self, split: str) -> Iterator[Batch]:
        rows = len(self._session.workers.share(self._data.rows(split)))
        with progress.step(f"ranking, evaluating on {split}", rows) as advance:
            for batch in self._data.scan(split, self._inputs):
                yield batch
                advance(len(batch[self._inputs[0]]))

    def _everyones(self, states: list[Any]) -> list[Any]:
        return [merged(own) for own in zip(*self._session.workers.gather(states), strict=True)]


class _LabelState:
    """One label's metrics for what ships, for the network alone if that differs, and for the baseline."""

    def __init__(self, target: Target, is_stacked: bool) -> None:
        self._mean, self._comparison = target.mean, comparison_for(target.kind)
        systems = ("model", "baseline", "network") if is_stacked else ("model", "baseline")
        self._metrics: dict[str, Any] = {system: metrics_for(target.kind) for system in systems}

    def add(self, labels: np.ndarray, model: np.ndarray, network: np.ndarray, baseline: np.ndarray) -> None:
        predictions = {"model": model, "network": network, "baseline": baseline}
        for system, state in self._metrics.items():
            state.add(labels, predictions[system])
        self._comparison.add(labels, model, baseline)

    def merge(self, other: "_LabelState") -> None:
        for system, state in self._metrics.items():
            state.merge(other._metrics[system])
        merged([self._comparison, other._comparison])

    def result(self, baseline: Baseline) -> dict[str, Any]:
        result = self._metrics["model"].result(self._mean)
        if "network" in self._metrics:
            result["network"] = self._without_curves("network")
        rival = self._without_curves("baseline")
        rival |= {"penalty": baseline.penalty, "training_rows": baseline.training_rows}
        return result | {"baselines": {baseline.name: rival | self._comparison.result(result, rival)}}

    def _without_curves(self, system: str) -> dict[str, Any]:
        return {key: value for key, value in self._metrics[system].result().items() if key not in _CURVES}
