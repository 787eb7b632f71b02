"""Training, judging and exporting a model that predicts labels."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from merlin.schema import Tags
from threadpoolctl import threadpool_limits

from tiercel import progress
from tiercel.bundle import layout
from tiercel.frameworks.interface import Learner
from tiercel.job.schema import Ranking
from tiercel.loader.arrays import Batch
from tiercel.models.problems import RankingProblem
from tiercel.models.settings import ranking_settings
from tiercel.recommend.pipeline import Reranker
from tiercel.tabular.stack import Stack
from tiercel.train.data import TrainingData
from tiercel.train.loop.preparation import build_learner, fit, run_in_pieces, within_memory
from tiercel.train.loop.trainer import Monitor, learning_results
from tiercel.train.session import Session
from tiercel.train.tasks.ranking_evaluation import RankingEvaluator
from tiercel.train.tasks.ranking_stack import Baseline, StackFitter, stack_results


class HasLearner(Protocol):
    """A ranking or a retrieval task."""

    @property
    def learner(self) -> Learner:
        """The model as last trained."""


class LabelModel:
    """A trained ranker, or the label head of a joint model, with the stack that follows it. Call `fit` first."""

    _stack: Stack
    _baselines: dict[str, Baseline]

    def __init__(self, session: Session, data: TrainingData, task: HasLearner) -> None:
        # The task is held and not its learner, which a refit has to free.
        self._session, self._data, self._task = session, data, task

    @property
    def learner(self) -> Learner:
        """The network as last trained."""
        return self._task.learner

    def fit(self, calibrate: bool) -> dict[str, Any]:
        """Fit the baselines and, if `calibrate`, the stack. Returns what validation chose, for metrics.json."""
        progress.say(f"ranking: fitting the regression baseline{' and calibrating' if calibrate else ''}")
        self._baselines, self._stack = self._on_the_leader(lambda fitter: fitter.fit(self._network, calibrate))
        return {"stack": stack_results(self._stack)}

    def refit(self, data: TrainingData) -> None:
        """Follow the network, once that has been trained afresh on `data`."""
        self._data = data
        self._stack = self._on_the_leader(lambda fitter: fitter.refit(self._stack, self._baselines))

    def predict(self, features: Batch) -> Batch:
        """Each label's probability or value, [rows], as the bundle gives it."""
        return self._stack(features, self._network(features))

    def reranker(self) -> Reranker:
        """Scores candidates by the first label."""
        problem = self.learner.problem
        first, context = problem.targets[0], problem.features.excluding_by_tag([Tags.USER, Tags.ITEM])
        nulls = self._data.nulls(context.column_names)
        return Reranker(lambda rows: self.predict(rows)[first.name], first.kind, self._data.catalogue, nulls)

    def evaluate(self, split: str) -> dict[str, Any]:
        """The split's section of metrics.json."""
        evaluator = RankingEvaluator(self._session, self._data, self.learner.problem, self._network)
        return evaluator.evaluate(split, self._stack, self._baselines)

    def export(self, bundle: Path) -> None:
        """Save all that the bundle scores with."""
        self.learner.export("ranker", bundle / layout.RANKER_MODEL)
        self._stack.save(bundle / layout.RANKER_MODEL)

    def _network(self, features: Batch) -> Batch:
        return run_in_pieces(self._session, self.learner, "ranker", features)

    def _on_the_leader(self, work: Callable[[StackFitter], Any]) -> Any:
        """One worker with one thread fits for all, so that the result does not depend on how many there are."""
        session, result = self._session, None
        session.heartbeat.enter("ranking, fitting the baseline and the stack", patient=True)
        if session.workers.leads:
            with threadpool_limits(1, "blas"):
                result = work(StackFitter(session, self._data, self.learner.problem))
        return session.workers.broadcast(result)


class RankingTask:
    """Call `train`, and perhaps `refit`. `learner` is the model as last trained."""

    learner: Learner

    def __init__(self, session: Session, data: TrainingData, section: Ranking) -> None:
        self._session, self._data = session, data
        on_gpu = session.framework.gpu is not None
        self._settings = ranking_settings(section, data.schema, data.rows("train"), data.has("valid"), on_gpu)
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
            network = partial(run_in_pieces, session, self.learner, "ranker")
            measure = RankingEvaluator(session, data, problem, network).validation_loss
            monitor = Monitor("valid loss", measure, higher_is_better=False) if data.has("valid") else None
            state = fit(session, name, data, self.learner, monitor)
        return learning_results(state, settings, monitor)
