"""Training a retriever, judging it and exporting it. Each step returns what it has fitted."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pyarrow.parquet as pq

from tiercel.bundle.entities import Entities
from tiercel.bundle.retrieval import RetrievalModel, popular_lists
from tiercel.errors import InputError
from tiercel.evaluate.retrieval_metrics import LEAST_USERS
from tiercel.frameworks.interface import Learner
from tiercel.job.schema import Job
from tiercel.ranking.blend import TOWERS_ALONE, Blend
from tiercel.ranking.candidates import Choices
from tiercel.ranking.ordering import Ordering
from tiercel.ranking.reranker import Reranker, fitted_weight, objective_figures
from tiercel.recommend.pipeline import ListMaker
from tiercel.search.faiss_index import IndexSearch, build_index
from tiercel.search.popular import PopularSearch
from tiercel.signals.baselines import BASELINES, BASKET_BASELINES, Baselines
from tiercel.signals.interface import Networks, Search, Shape, Users
from tiercel.signals.registry import signals_for
from tiercel.signals.sequence import Transformer
from tiercel.signals.towers import ItemPrior, Towers
from tiercel.store.event_log import Pace
from tiercel.store.processed import SPLITS
from tiercel.train.data import TrainingData
from tiercel.train.session import Session
from tiercel.train.tasks.baskets import Baskets
from tiercel.train.tasks.candidate_rows import CandidateLists
from tiercel.train.tasks.first_blend import FirstBlend
from tiercel.train.tasks.list_choices import fit_ordering, standing_ordering, with_learnt_weights
from tiercel.train.tasks.list_evaluation import ListEvaluator, Scan, Tables
from tiercel.train.tasks.sequence import SequenceTask
from tiercel.train.tasks.signal_fitting import SignalFitter
from tiercel.train.tasks.towers import TowerTask

Measure = Callable[[Networks], float]
_EVENTS_FOR_A_PACE = 200_000


class NetworkTask(Protocol):
    """A signal's networks. Making one trains them on the training split, until a measure stops rising."""

    learner: Learner
    results: dict[str, Any]

    def networks(self) -> Networks:
        """With the weights as they are now."""

    def catch_up(self, splits: int) -> bool:
        """Fine-tune on those of the first so many splits that are new to it. Returns whether it did."""

    def refit(self, data: TrainingData) -> None:
        """Learn from all events, which `data` has as its training split."""

    def export(self, bundle: Path) -> None:
        """Save the networks."""


FURTHER_NETWORKS: dict[str, Callable[[Session, TrainingData, Job, Measure | None], NetworkTask]] = {
    Transformer.name: SequenceTask,
}


@dataclass(frozen=True)
class Retriever:
    """What has been fitted so far."""

    tasks: Mapping[str, NetworkTask]
    networks: Mapping[str, Networks]
    ordering: Ordering
    learnt_from: Tables | None = None  # the leader's tables behind the ordering
    learnt_splits: int = 1  # how many the networks have learnt from
    first_blend: FirstBlend | None = None  # until the ordering has been fitted
    scans: Mapping[str, Scan] = field(default_factory=dict)  # by split, with these networks and weights

    def having_learnt(self, splits: int) -> "Retriever":
        """After its tasks' weights have changed."""
        networks = {name: task.networks() for name, task in self.tasks.items()}
        return replace(self, networks=networks, learnt_splits=splits, scans={})


class RetrievalSteps:
    """The steps for one job's data. Every worker makes each call, and none depends on another but by its arguments."""

    def __init__(self, session: Session, data: TrainingData, job: Job) -> None:
        assert job.retrieval is not None
        self._session, self._data, self._job, self._section = session, data, job, job.retrieval
        counts = data.counts(1, job.retrieval.include_seen)
        if not counts.choices.any():
            raise InputError("No training event is positive, so retrieval has nothing to learn. Check `events.label`.")
        shape = Shape(job.retrieval, job.events.time is not None, counts.has_times, int(counts.choices.sum()))
        self._fitter = SignalFitter(session, data, shape, data.timelines)
        self._baskets = Baskets(session, data, shape) if data.view.baskets.exists() else None
        self._validation = self._evaluator("valid") if data.has("valid") else None
        if self._validation and not self._validation.can_choose():
            self._validation = None
            session.warn(
                f"Fewer than {LEAST_USERS} known users chose a new item in validation, so retrieval keeps its "
                f"{'earlier' if session.earlier_ordering else 'default'} settings. Raise `split.valid`."
            )

    def train(self) -> Retriever:
        """The networks, with the ordering that stands until validation has been asked."""
        names = signals_for(self._fitter.shape)
        ordering, validation = standing_ordering(self._session, self._fitter, names), self._validation
        alone = partial(self._measure, validation) if validation else None
        towers = TowerTask(self._session, self._data, self._job, alone, is_blended=len(ordering.weights) > 1)
        further = [name for name in (names if validation else ordering.weights) if name in FURTHER_NETWORKS]
        others = [name for name in names if name not in further]
        first = FirstBlend(self._session, self._fitter, validation, others, towers.networks()) if validation else None
        tasks: dict[str, NetworkTask] = {Towers.name: towers}
        for name in further:
            measure = partial(first.lift, name) if first else None
            tasks[name] = FURTHER_NETWORKS[name](self._session, self._data, self._job, measure)
        return Retriever(tasks, {}, ordering, first_blend=first).having_learnt(1)

    def order(self, retriever: Retriever) -> tuple[Retriever, dict[str, Any]]:
        """Fit the ordering on validation. Also returns the figures behind it."""
        fitter = self._fitter
        figures: dict[str, Any] = {"dropped": []}
        validation, first = self._validation, retriever.first_blend
        if (
            validation
            and first
            and (fitted := fit_ordering(self._session, fitter, validation, first, retriever.networks))
        ):
            ordering, scan, tables, figures = fitted
            retriever = replace(retriever, ordering=ordering, learnt_from=tables, scans={"valid": scan})
        ordering = replace(retriever.ordering, basket_weights=None)
        if self._baskets:
            ordering = replace(ordering, basket_weights=self._baskets.fit_weights(self._towers(retriever, 1)))
        tasks = {name: task for name, task in retriever.tasks.items() if name in ordering.weights}
        networks = {name: retriever.networks[name] for name in tasks}
        return replace(retriever, tasks=tasks, networks=networks, ordering=ordering, first_blend=None), figures

    def weigh_ranker(self, retriever: Retriever, reranker: Reranker) -> dict[str, Any] | None:
        """`retrieval.rerank` of metrics.json, for a ranker that has a label. None without validation."""
        if self._validation is None:
            return None
        choices = self._validation.head_choices(self._maker(retriever, 1, reranker), retriever.scans.get("valid"))
        weigh = (
            objective_figures
            if self._job.objectives
            else partial(fitted_weight, is_forced=self._section.rerank is True)
        )
        return self._session.on_the_leader(
            "retrieval, weighing the ranker", lambda: weigh(choices) if choices else None
        )

    def candidates(self, retriever: Retriever, split: str, most_users: int) -> CandidateLists | None:
        """The lists that a ranker without a label learns from, or is judged on."""
        return self._evaluator(split).candidates(self._maker(retriever, SPLITS.index(split), None), most_users)

    def evaluate(
        self, retriever: Retriever, split: str, reranker: Reranker | None, rerank_weights: list[float], users: int
    ) -> list[dict[str, Any]]:
        """The split's figures with each weight for the ranker, from at most so many users."""
        splits, fitter, options = SPLITS.index(split), self._fitter, retriever.ordering.options
        names = BASKET_BASELINES if self._job.sessions_are_users else BASELINES
        signals, counts = [fitter.signal(name, splits, options.get(name)) for name in names], fitter.counts(splits)
        baselines = Baselines(counts.baselines(), signals, self._section.include_seen)
        retriever = self._with_index(retriever)
        maker, scan = self._maker(retriever, splits, reranker), retriever.scans.get(split)
        figures = self._evaluator(split).evaluate(maker, rerank_weights, baselines, counts, users, scan)
        # The ordering was fitted on the validation users.
        return [own | {"held_out": split != "valid" or self._validation is None} for own in figures]

    def evaluate_baskets(self, retriever: Retriever, split: str) -> dict[str, Any] | None:
        """None for a job without sessions."""
        if not (self._baskets and (weights := retriever.ordering.basket_weights)):
            return None
        return self._baskets.evaluate(self._towers(retriever, SPLITS.index(split)), weights, split)

    def catch_up(self, retriever: Retriever, split: str) -> Retriever:
        """Let the networks learn from the held-out splits up to this one."""
        splits = SPLITS.index(split) + 1
        if not self._section.catch_up:
            return retriever
        have_learnt = [task.catch_up(splits) for task in retriever.tasks.values()]
        return retriever.having_learnt(splits) if any(have_learnt) else retriever

    def scan_test(self, retriever: Retriever) -> Retriever:
        """Find the sampled test users' candidates, for their figures and then for `relearn_weights`."""
        if (earlier := retriever.learnt_from) is None:
            return retriever
        evaluator, blend, kinds = self._evaluator("test"), self._blend(retriever, 2), list(earlier)
        scan = list(evaluator.scan(blend, kinds))
        later, scan = evaluator.tables(scan, kinds), [users.narrowed(blend) for users in scan]
        tables = {
            kind: Choices.joined([own, new]) if own and (new := later[kind]) else own for kind, own in earlier.items()
        }
        return replace(retriever, learnt_from=tables, scans={"test": scan})

    def relearn_weights(self, retriever: Retriever) -> Retriever:
        """Once the test has been judged, the weights learn from its choices too. One period says little of trends."""
        if retriever.learnt_from is None:
            return retriever
        ordering = with_learnt_weights(self._session, self._fitter, retriever.ordering, retriever.learnt_from)
        return replace(retriever, ordering=ordering, learnt_from=None, scans={})

    def refit(self, retriever: Retriever, data: TrainingData) -> Retriever:
        """Learn from all events, which `data` has as its training split."""
        for task in retriever.tasks.values():
            task.refit(data)
        return retriever.having_learnt(len(SPLITS))

    def model(self, retriever: Retriever, users: Path) -> RetrievalModel:
        """As it stands after all events, for the table of `users`. Only the leader's has their vectors."""
        splits, ordering, manifest = len(SPLITS), retriever.ordering, self._data.view.manifest() or {}
        blend, weights = self._blend(retriever, splits), ordering.basket_weights
        for_baskets = (
            self._baskets.blend(blend.towers, splits, weights).signals[1:] if self._baskets and weights else ()
        )
        popular = popular_lists(self._fitter.counts(splits), ordering, blend.towers)
        pace = Pace.of(self._data.timelines(splits, _EVENTS_FOR_A_PACE))
        self._session.heartbeat.enter("retrieval, encoding the users", patient=True)
        return RetrievalModel(
            ordering,
            blend.signals,
            self._vectors_of(blend, users) if self._session.workers.leads else {},
            **popular,
            basket_signals=for_baskets,
            pace=pace,
            weight_scale=manifest.get("weight_scale", 1.0),
            trained_until=(manifest.get("times") or [None])[-1],
        )

    def _measure(self, validation: ListEvaluator, networks: Networks) -> float:
        """With the best of the towers' priors, since the one that will be chosen is not known yet."""
        towers, counts = self._fitter.blend(1, TOWERS_ALONE, {}, {Towers.name: networks}).towers, self._fitter.counts(1)
        terms = [towers.weighed_terms(counts, ItemPrior(**own)) for own in self._fitter.options(Towers.name)]
        return validation.towers_alone(towers, [np.sum(list(own.values()), axis=0) for own in terms])

    def _towers(self, retriever: Retriever, splits: int) -> Towers:
        return self._fitter.blend(splits, {Towers.name: ()}, retriever.ordering.options, retriever.networks).towers

    def _blend(self, retriever: Retriever, splits: int) -> Blend:
        ordering = retriever.ordering
        blend = self._fitter.blend(splits, ordering.weights, ordering.options, retriever.networks)
        return replace(blend, by_novelty=ordering.by_novelty)

    def _maker(self, retriever: Retriever, splits: int, reranker: Reranker | None) -> ListMaker:
        blend = self._blend(retriever, splits)
        popular = popular_lists(self._fitter.counts(splits), retriever.ordering, blend.towers)["popularity"]
        return ListMaker(blend, PopularSearch(popular), reranker)

    def _with_index(self, retriever: Retriever) -> Retriever:
        """With the search that the bundle will have."""
        if self._section.index == "exact":
            return retriever
        towers = retriever.networks[Towers.name]
        users = np.concatenate([towers.users(part.features) for part in Entities.parts_of(self._data.view.users)])

        def search(items: np.ndarray) -> Search:
            self._session.heartbeat.enter("retrieval, building the index", patient=True)
            return IndexSearch.load(
                *build_index(items, users, self._session.seed), self._session.framework.search(items)
            )

        networks = {**retriever.networks, Towers.name: replace(towers, search=search)}
        return replace(retriever, networks=networks, scans={})

    def _evaluator(self, split: str) -> ListEvaluator:
        return ListEvaluator(self._session, self._data, self._job, split)

    def _vectors_of(self, blend: Blend, users: Path) -> dict[str, np.ndarray]:
        tables = self._session.counted(Entities.parts_of(users), pq.read_metadata(users).num_rows, "users")
        parts = [blend.encoded(Users(part.log.timelines(), part.features)).vectors for part in tables]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
