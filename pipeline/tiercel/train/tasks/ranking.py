"""Training, judging and exporting a model that predicts labels."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import pyarrow.parquet as pq
from merlin.schema import Tags
from threadpoolctl import threadpool_limits

from tiercel import progress
from tiercel.bundle import layout
from tiercel.features.position import in_slot, top_slot
from tiercel.frameworks.interface import Learner
from tiercel.job.features import features_of
from tiercel.job.model_specs import spec_of
from tiercel.job.schema import Job, Ranking
from tiercel.loader.arrays import Batch
from tiercel.models.problems import RankingProblem
from tiercel.models.settings import ranking_settings
from tiercel.models.targets import Target
from tiercel.ranking.reranker import Goal, Reranker
from tiercel.store.processed import ID, SPLITS
from tiercel.tabular.columns import Rows
from tiercel.train.data import TrainingData
from tiercel.train.loop.preparation import build_learner, fit, run_in_pieces, within_memory
from tiercel.train.loop.trainer import Monitor, learning_results
from tiercel.train.session import Session
from tiercel.train.tasks.catching_up import catch_up
from tiercel.train.tasks.ranking_ensemble import EnsembleFitter, FittedEnsemble
from tiercel.train.tasks.ranking_evaluation import RankingEvaluator
from tiercel.train.tasks.ranking_rows import labelled


class HasLearner(Protocol):
    """A ranking or a retrieval task."""

    @property
    def learner(self) -> Learner:
        """The model as last trained."""


class LabelModel:
    """A trained ranker, or the label head of a joint model, with the ensemble around it. Call `fit` first."""

    _fitted: FittedEnsemble

    def __init__(self, session: Session, data: TrainingData, job: Job, task: HasLearner) -> None:
        # The task is held and not its learner, which a refit has to free.
        self._session, self._data, self._job, self._task = session, data, job, task
        self._top_slot = top_slot(features_of(job), data.encoder)

    @property
    def learner(self) -> Learner:
        """The network as last trained."""
        return self._task.learner

    def fit(self, calibrate: bool) -> dict[str, Any]:
        """Fit the baselines and, if `calibrate`, the ensemble. Returns what was chosen, for metrics.json.

        With too few validation rows, a warm start keeps the choices of the bundle that it started from.
        """
        progress.say(f"ranking: fitting the regression baseline{' and the ensemble' if calibrate else ''}")
        earlier = _earlier_results(self._session).get("stack", {})
        self._fitted = fit_ensemble(self._session, self._data, self._job, self.learner, calibrate, earlier)
        return {"stack": self._fitted.choices(), "features": self._fitted.features}

    def refit(self, data: TrainingData) -> None:
        """Follow the network, once that has learnt from all splits of `data`. Validation's choices stay."""
        self._data = data
        self._fitted = fit_ensemble(self._session, data, self._job, self.learner, True, self._fitted.choices(), SPLITS)

    def predict(self, features: Batch) -> Batch:
        """Each label's probability or value, [rows], as reranking gets it from the bundle.

        It is averaged over any features of the event that the rows lack.
        """
        ensemble, contexts = self._fitted.ensemble, self._fitted.contexts

        def in_context(rows: Rows) -> Batch:
            return ensemble(rows, self._network(dict(rows)))

        features, quick = in_slot(features, self._top_slot), not self._job.objectives
        return contexts.average(in_context, features, quick) if contexts else in_context(features)

    def reranker(self, split: str, completed: Callable[[Batch], Batch] = dict) -> Reranker:
        """Scores candidates as the bundle would have just before the split. `completed` may add features to rows."""
        data, context = self._data, self.learner.problem.features.excluding_by_tag([Tags.USER, Tags.ITEM])
        nulls = {} if self._fitted.contexts else data.nulls(context.column_names)
        state, ids = data.point_in_time(self._job, split), pq.read_table(data.view.items, columns=[ID])[ID]

        def predict(rows: Batch) -> Batch:
            return self.predict(completed(state.encoded(rows, data.encoder) if state else rows))

        return Reranker(predict, Goal.of(self._job), data.catalogue | data.entity_keys(Tags.ITEM_ID, ids), nulls)

    def evaluate(self, split: str) -> dict[str, Any]:
        """The split's section of metrics.json."""
        evaluator = RankingEvaluator(self._session, self._data, self.learner.problem, self._network)
        return evaluator.evaluate(split, self._fitted, self._top_slot)

    def export(self, bundle: Path) -> None:
        """Save all that the bundle scores with."""
        self.learner.export("ranker", bundle / layout.RANKER_MODEL)
        self._fitted.ensemble.save(bundle / layout.RANKER_MODEL)
        if self._fitted.contexts:
            self._fitted.contexts.save(bundle / layout.RANKER_MODEL)

    def _network(self, features: Batch) -> Batch:
        return run_in_pieces(self._session, self.learner, "ranker", features)


def fit_ensemble(
    session: Session,
    data: TrainingData,
    job: Job,
    learner: Learner,
    calibrate: bool,
    earlier: Mapping[str, Any],
    splits: Sequence[str] = SPLITS[:1],
) -> FittedEnsemble:
    """One worker with one thread fits for all, so that the result does not depend on how many there are."""
    splits, fitted = [split for split in splits if data.rows(split)], None
    ranges = _label_ranges(session, data, learner.problem.targets, splits)
    session.heartbeat.enter("ranking, fitting the baseline and the ensemble", patient=True)
    if session.workers.leads:
        with threadpool_limits(1, "blas"):
            network = partial(run_in_pieces, session, learner, "ranker")
            fitted = EnsembleFitter(session, data, job, learner.problem, network, splits).fit(
                calibrate, earlier, ranges
            )
    return session.workers.broadcast(fitted)


def _label_ranges(
    session: Session, data: TrainingData, targets: Sequence[Target], splits: Sequence[str]
) -> dict[str, tuple[float, float]]:
    """The least and the greatest training value of each regression label."""
    ranges = {}
    for target in (target for target in targets if target.kind != "binary"):
        names = [name for name in (target.name, target.row_weights) if name]
        values = (labelled(batch, target)[0][target.name] for split in splits for batch in data.scan(split, names))
        own = [end for some in values if len(some) for end in (some.min(), some.max())]
        if ends := [float(end) for part in session.workers.gather(own) for end in part]:
            ranges[target.name] = min(ends), max(ends)
    return ranges


def _earlier_results(session: Session) -> dict[str, Any]:
    """`ranking` in the metrics of the bundle that a warm start began from. It is empty without one."""
    return session.earlier_metrics.get("ranking", {})


class RankingTask:
    """Call `train`, and perhaps `catch_up` or `refit`. `learner` is the model as last trained."""

    learner: Learner

    def __init__(self, session: Session, data: TrainingData, section: Ranking) -> None:
        self._session, self._data = session, data
        on_gpu = session.framework.gpu is not None
        self._settings = ranking_settings(section, data.schema, data.rows("train"), data.has("valid"), on_gpu)
        if section.epochs is None and not data.has("valid") and (best := _earlier_results(session).get("best_epoch")):
            self._settings = replace(self._settings, epochs=best)
        # A single pass meets each row once and cannot memorise it, so it needs no prior. Only our own rankers have one.
        self._has_prior = section.epochs != 1 and spec_of(section.model).has_prior

    def train(self) -> dict[str, Any]:
        """Returns how the learning went."""
        results = self._fit("ranking", self._data)
        self._settings = replace(self._settings, epochs=results["best_epoch"])
        return results

    def catch_up(self) -> None:
        """Fine-tune on the held-out splits."""
        catch_up(self._session, self._data, self.learner, "ranking-final", SPLITS[1:])

    def refit(self, data: TrainingData) -> None:
        """Train afresh on all events, for as many epochs as were best."""
        del self.learner  # Its memory is needed for the new model.
        self._fit("ranking-refit", data)

    def _fit(self, name: str, data: TrainingData) -> dict[str, Any]:
        session, settings = self._session, self._settings
        with within_memory(session, name, data.schema, settings) as shards:
            counts = data.code_counts if self._has_prior else None
            problem = RankingProblem(data.schema, settings, data.targets, session.seed, counts)
            self.learner = build_learner(session, problem, ["ranker"], shards)
            network = partial(run_in_pieces, session, self.learner, "ranker")
            measure = RankingEvaluator(session, data, problem, network).validation_loss
            monitor = Monitor("valid loss", measure, higher_is_better=False) if data.has("valid") else None
            state = fit(session, name, data, self.learner, monitor)
        return learning_results(state, settings, monitor)
