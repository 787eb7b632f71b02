"""Training, judging and exporting a model that predicts labels."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from merlin.schema import Tags

from tiercel import progress
from tiercel.evaluate.ranking_metrics import LabelMetrics, merged, metrics_for
from tiercel.frameworks.tensorflow.export import export_model
from tiercel.frameworks.tensorflow.layers.heads import Target
from tiercel.frameworks.tensorflow.layers.ranker import Ranker
from tiercel.frameworks.tensorflow.learner import Learner, signature
from tiercel.models.settings import RankingSettings, ranking_settings
from tiercel.train.data import TrainingData
from tiercel.train.inference import on_arrays
from tiercel.train.loop.preparation import fit, guarded
from tiercel.train.loop.trainer import Monitor, learning_results
from tiercel.train.session import Session


class LabelModel:
    """A ranker, or the label head of a joint model."""

    def __init__(self, session: Session, data: TrainingData, learner: Learner) -> None:
        self._session, self._data, self.learner = session, data, learner
        self.targets: Sequence[Target] = data.targets
        self.predict = on_arrays(learner.predict, learner.features, session.heartbeat.beat)

    def validation_loss(self) -> float:
        """The training loss's counterpart: log loss, or half the squared error in deviations, weighted over labels."""
        results = self._results("valid", by_user=False)["all"]
        return sum(
            t.weight * (r["log_loss"] if t.kind == "binary" else (r["rmse"] / t.deviation) ** 2 / 2)
            for t, r in zip(self.targets, results, strict=True)
        )

    def evaluate(self, split: str) -> dict[str, Any]:
        """The first label's figures over every row, with all labels' under `labels` if there are several."""
        self._session.heartbeat.enter(f"ranking, evaluating on {split}")
        groups = self._results(split, by_user=True)
        everyone = groups.pop("all")
        result = dict(everyone[0])
        if groups:
            result["by_user"] = {name: results[0] for name, results in groups.items() if results[0]["rows"]}
        if len(self.targets) > 1:
            result["labels"] = {target.name: own for target, own in zip(self.targets, everyone, strict=True)}
        return result

    def export(self, bundle: Path) -> None:
        learner, names = self.learner, [target.name for target in self.targets]
        export_model(bundle / "models/ranker", learner.predict, signature(learner.features), names, learner.variables)

    def _results(self, split: str, by_user: bool) -> dict[str, list[dict[str, Any]]]:
        data, workers = self._data, self._session.workers
        user_id = data.id_of(Tags.USER_ID) if by_user else None
        states: dict[str, list[LabelMetrics]] = {
            group: [metrics_for(target.kind) for target in self.targets]
            for group in (("all", "warm", "cold") if user_id else ("all",))
        }
        with progress.step(f"ranking, evaluating on {split}", len(workers.share(data.rows(split)))) as advance:
            for batch in data.scan(split, self.learner.inputs.column_names):
                scores = self.predict(batch)
                members: dict[str, Any] = {"all": slice(None)}
                if user_id:
                    cold = data.encoder.unknown(user_id, batch[user_id])
                    members |= {"warm": ~cold, "cold": cold}
                for group, rows in members.items():
                    for target, state in zip(self.targets, states[group], strict=True):
                        state.add(batch[target.name][rows], scores[target.name][rows])
                advance(len(scores[self.targets[0].name]))
        everyones = workers.gather(states)
        return {
            group: [merged(own[group][n] for own in everyones).result(t.mean) for n, t in enumerate(self.targets)]
            for group in states
        }


def train_ranker(session: Session, data: TrainingData) -> tuple[LabelModel, RankingSettings, dict[str, Any]]:
    """The model, the settings that repeat its best epoch, and how the learning went."""
    assert session.job.ranking is not None
    settings = ranking_settings(session.job.ranking, data.schema, data.rows("train"), data.has("valid"))
    model, results = fit_ranker(session, "ranking", data, settings)
    return model, replace(settings, epochs=results["best_epoch"]), results


def fit_ranker(
    session: Session, name: str, data: TrainingData, settings: RankingSettings
) -> tuple[LabelModel, dict[str, Any]]:
    with guarded(session, name, data.schema, settings):
        # A single pass meets each row once and cannot memorise it, so it needs no decay.
        counts = None if session.job.ranking and session.job.ranking.epochs == 1 else data.code_counts
        learner = Ranker(data.schema, settings, data.targets, session.job.seed, counts)
        model = LabelModel(session, data, learner)
        monitor = Monitor("valid loss", model.validation_loss, higher_is_better=False) if data.has("valid") else None
        state = fit(session, name, data, learner, settings, monitor)
    return model, learning_results(state, settings, monitor)
