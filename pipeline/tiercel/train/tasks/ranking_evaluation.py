"""Judges predictions of labels on a split. Every worker takes its share of the rows, and all get the same figures."""

from collections.abc import Callable
from typing import Any

import numpy as np
from merlin.schema import Tags

from tiercel.evaluate.grouped_metrics import GroupedMetrics
from tiercel.evaluate.ranking_metrics import lead_of, merged, metrics_for
from tiercel.features.position import in_slot
from tiercel.loader.arrays import Batch
from tiercel.models.problems import Problem
from tiercel.models.targets import Target
from tiercel.store.processed import SESSION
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
        for batch in self._data.scan("valid", self._inputs.column_names):
            predictions = self._network(batch)
            for target, state in zip(self._targets, states, strict=True):
                state.add(batch[target.name], predictions[target.name], weights=target.weights_in(batch))
        results = [state.result() for state in self._everyones(states)]
        return sum(
            t.weight * (r["log_loss"] if t.kind == "binary" else (r["rmse"] / t.deviation) ** 2 / 2)
            for t, r in zip(self._targets, results, strict=True)
            if r["rows"]
        )

    def evaluate(self, split: str, fitted: FittedEnsemble, top_slot: Batch) -> dict[str, Any]:
        """The first label's figures over every row, with all labels' under `labels` if there are several.

        It is empty if the first label is null throughout. Rows are judged in the slots in which they were shown, but
        their order within a user or a request is that of the `top_slot`, which is how they are scored.
        """
        self._session.heartbeat.enter(f"ranking, evaluating on {split}")
        data, first, user_id = self._data, self._targets[0], self._data.id_of(Tags.USER_ID)
        ensemble, baselines = fitted.ensemble, fitted.baselines
        labels = [_LabelState(target, target.name in ensemble.labels, data.rows(split)) for target in self._targets]
        warm_and_cold = [metrics_for(first.kind), metrics_for(first.kind)]
        share = self._session.workers.share(data.rows(split))
        for batch in self._session.counted(
            read_rows(data.view.split(split), self._inputs, share), len(share), size=row_count
        ):
            shown = self._systems(split, fitted, batch)
            scored = self._systems(split, fitted, in_slot(batch, top_slot)) if top_slot else shown
            for target, state in zip(self._targets, labels, strict=True):
                state.add(batch, shown[target.name], scored[target.name], batch[CASE] if user_id else None)
            if user_id:
                cold, final = data.encoder.unknown(user_id, batch[user_id]), shown[first.name]["model"]
                for group, rows in zip(warm_and_cold, (~cold, cold), strict=True):
                    weights = first.weights_in(batch)
                    group.add(
                        batch[first.name][rows],
                        final[rows],
                        batch[CASE][rows],
                        None if weights is None else weights[rows],
                    )
        by_label = {}
        for target, state in zip(self._targets, self._everyones(labels), strict=True):
            held_out = split != "valid" or target.name not in fitted.fold_weights
            if figures := state.result(baselines[target.name]):
                by_label[target.name] = figures | {"held_out": held_out}
        if first.name not in by_label:
            return {}
        result = dict(by_label[first.name])
        if user_id:
            groups = zip(("warm", "cold"), (s.result(first.mean) for s in self._everyones(warm_and_cold)), strict=True)
            result["by_user"] = {name: figures for name, figures in groups if figures["rows"]}
        if len(by_label) > 1:
            result["labels"] = by_label
        return result

    def _systems(self, split: str, fitted: FittedEnsemble, batch: Batch) -> dict[str, Batch]:
        """By label, the predictions of what ships, of the network alone and of the baseline."""
        ensemble, own = fitted.ensemble, self._network(batch)
        final = fitted.out_of_fold(batch, own) if split == "valid" else ensemble(batch, own)
        found = {
            n: {"model": final[n], "network": own[n], "baseline": rival.predict(batch)}
            for n, rival in fitted.baselines.items()
        }
        return {name: {key: ensemble.within_range(name, each) for key, each in found[name].items()} for name in found}

    def _everyones(self, states: list[Any]) -> list[Any]:
        return [merged(own) for own in zip(*self._session.workers.gather(states), strict=True)]


class _LabelState:
    """One label's metrics for what ships, for the network alone if that differs, and for the baseline."""

    def __init__(self, target: Target, is_calibrated: bool, rows: int) -> None:
        self._target = target
        systems = ("model", "baseline", "network") if is_calibrated else ("model", "baseline")
        self._metrics: dict[str, Any] = {system: metrics_for(target.kind) for system in systems}
        self._grouped = {system: GroupedMetrics(target.kind, rows) for system in systems}

    def add(self, rows: Batch, shown: Batch, scored: Batch, users: np.ndarray | None) -> None:
        labels, weights = rows[self._target.name], self._target.weights_in(rows)
        for system, state in self._metrics.items():
            state.add(labels, shown[system], rows[CASE], weights)
            self._grouped[system].add(labels, scored[system], users, rows.get(SESSION), weights)

    def merge(self, other: "_LabelState") -> None:
        for system, state in self._metrics.items():
            state.merge(other._metrics[system])
            self._grouped[system].merge(other._grouped[system])

    def result(self, baseline: Baseline) -> dict[str, Any]:
        result = self._metrics["model"].result(self._target.mean) | self._grouped["model"].result()
        if not result["rows"]:
            return {}
        if "network" in self._metrics:
            result["network"] = self._without_curves("network")
        rival = self._without_curves("baseline")
        rival |= {"penalty": baseline.penalty, "training_rows": baseline.training_rows}
        return result | {
            "baselines": {baseline.name: rival | lead_of(self._metrics["model"], self._metrics["baseline"])}
        }

    def _without_curves(self, system: str) -> dict[str, Any]:
        figures = self._metrics[system].result() | self._grouped[system].result()
        return {key: value for key, value in figures.items() if key not in _CURVES}
