"""Training, judging and exporting a model that predicts labels."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from merlin.schema import Tags

from tiercel import progress
from tiercel.bundle import layout
from tiercel.evaluate.ranking_metrics import LabelMetrics, merged, metrics_for
from tiercel.frameworks.interface import Learner
from tiercel.job.schema import Ranking
from tiercel.loader.arrays import Batch
from tiercel.models.problems import RankingProblem
from tiercel.models.settings import ranking_settings
from tiercel.recommend.pipeline import Reranker
from tiercel.train.data import TrainingData
from tiercel.train.loop.preparation import build_learner, fit, run_in_pieces, within_memory
from tiercel.train.loop.trainer import Monitor, learning_results
from tiercel.train.session import Session


class LabelModel:
    """A ranker, or the label head of a joint model."""

    def __init__(self, session: Session, data: TrainingData, learner: Learner) -> None:
        self._session, self._data, self.learner = session, data, learner
        self.targets = data.targets

    def predict(self, features: Batch) -> Batch:
        """Each label's probability or value, [rows]."""
        return run_in_pieces(self._session, self.learner, "ranker", features)

    def reranker(self) -> Reranker:
        """Scores candidates by the first label."""
        first, context = self.targets[0], self.learner.problem.features.excluding_by_tag([Tags.USER, Tags.ITEM])
        nulls = self._data.nulls(context.column_names)
        return Reranker(lambda rows: self.predict(rows)[first.name], first.kind, self._data.catalogue, nulls)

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
        """Save the network that the bundle scores with."""
        self.learner.export("ranker", bundle / layout.RANKER_MODEL)

    def _results(self, split: str, by_user: bool) -> dict[str, list[dict[str, Any]]]:
        data, workers = self._data, self._session.workers
        user_id = data.id_of(Tags.USER_ID) if by_user else None
        states: dict[str, list[LabelMetrics]] = {
            group: [metrics_for(target.kind) for target in self.targets]
            for group in (("all", "warm", "cold") if user_id else ("all",))
        }
        with progress.step(f"ranking, evaluating on {split}", len(workers.share(data.rows(split)))) as advance:
            for batch in data.scan(split, self.learner.problem.inputs.column_names):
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


class RankingTask:
    """Call `train`, and perhaps `refit`. `learner` is the model as last trained."""

    learner: Learner

    def __init__(self, session: Session, data: TrainingData, section: Ranking) -> None:
        self._session, self._data = session, data
        on_card = session.framework.card is not None
        self._settings = ranking_settings(section, data.schema, data.rows("train"), data.has("valid"), on_card)
        # A single pass meets each row once and cannot memorise it, so it needs no prior. Only our own rankers have one.
        self._has_prior = section.epochs != 1 and section.model in ("dlrm", "dcn")

    def train(self) -> dict[str, Any]:
        """Returns how the learning went."""
        results = self._fit("ranking", self._data)
        self._settings = replace(self._settings, epochs=results["best_epoch"])
        return results

    def refit(self, data: TrainingData) -> None:
        """Train afresh on all events, for as many epochs as were best."""
        del self.learner  # Its memory is needed for the new model.
        self._fit("ranking-refit", data)

    def _fit(self, name: str, data: TrainingData) -> dict[str, Any]:
        session, settings = self._session, self._settings
        with within_memory(session, name, data.schema, settings):
            counts = data.code_counts if self._has_prior else None
            problem = RankingProblem(data.schema, settings, data.targets, session.seed, counts)
            self.learner = build_learner(session, problem, ["ranker"])
            measure = LabelModel(session, data, self.learner).validation_loss
            monitor = Monitor("valid loss", measure, higher_is_better=False) if data.has("valid") else None
            state = fit(session, name, data, self.learner, monitor)
        return learning_results(state, settings, monitor)
