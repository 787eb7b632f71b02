"""A job's models, in the order in which each needs the other: train, choose, judge, learn from all events."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from tiercel.bundle.retrieval import RetrievalModel
from tiercel.job.schema import Job
from tiercel.ranking.ordering import Ordering
from tiercel.signals.item_to_item import ItemToItem
from tiercel.signals.towers import ItemPrior, Towers
from tiercel.store.processed import SPLITS
from tiercel.train.data import TrainingData
from tiercel.train.loop.learnt_weights import save_weights
from tiercel.train.session import Session
from tiercel.train.tasks.candidate_ranking import CandidateRanker
from tiercel.train.tasks.list_evaluation import JUDGED_USERS, SAMPLE_USERS, users_to_judge
from tiercel.train.tasks.ranking import LabelModel, RankingTask
from tiercel.train.tasks.retrieval import RetrievalSteps, Retriever

Ranker = LabelModel | CandidateRanker


@dataclass
class TrainedModels:
    """What the bundle and metrics.json are written from."""

    results: dict[str, dict[str, Any]] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)
    exports: list[Callable[[Path], None]] = field(default_factory=list)  # each saves some networks into a bundle
    retrieval: RetrievalModel | None = None
    learnt_splits: int = 1  # how many some network has learnt from

    @contextmanager
    def timed(self, name: str) -> Iterator[None]:
        """Add the block's time to `seconds`."""
        started = time.monotonic()
        yield
        self.seconds[name] = round(self.seconds.get(name, 0) + time.monotonic() - started, 2)


def train_models(session: Session, data: TrainingData, job: Job) -> TrainedModels:
    """Every worker calls this."""
    models, retrieval = TrainedModels(), None
    if job.retrieval:
        steps = RetrievalSteps(session, data, job)
        retrieval = steps, _train_retriever(models, steps)
    ranker, task = _train_ranker(models, session, data, job, retrieval)
    with models.timed("evaluation"):
        _evaluate_ranker(models, data, ranker, "valid")
        if retrieval:
            retriever = _evaluate_retriever(models, data, job, *retrieval, ranker)
        # Its candidates may need retrieval to have caught up, so a ranker without a label is tested with that.
        if not isinstance(ranker, CandidateRanker):
            _evaluate_ranker(models, data, ranker, "test")
        if retrieval and data.has("test"):
            retriever = steps.relearn_weights(retriever)
    if job.refit:
        with models.timed("refit"):
            all_events = data.like(data.view.refit)
            if retrieval:
                retriever = steps.refit(retriever, all_events)
            for part in filter(None, (task, ranker)):
                part.refit(all_events)
            models.learnt_splits = len(SPLITS)
    elif any(map(data.rows, SPLITS[1:])):
        with models.timed("catch_up"):
            if retrieval:
                retriever = steps.catch_up(retriever, "test")
            if task and job.ranking and job.ranking.catch_up:
                task.catch_up()
                models.learnt_splits = len(SPLITS)
            # A joint model's label head has caught up with its towers.
            learnt_splits = retriever.learnt_splits if retrieval and not task else models.learnt_splits
            if isinstance(ranker, LabelModel) and learnt_splits == len(SPLITS):
                ranker.refit(data)
    if retrieval:
        data.move_to_today()
        retriever = retriever.having_learnt(retriever.learnt_splits)
        models.retrieval = steps.model(retriever, (data.view.refit if job.refit else data.view).users)
        models.exports += [task.export for task in retriever.tasks.values()]
        models.learnt_splits = max(models.learnt_splits, retriever.learnt_splits)
    if ranker:
        models.exports.append(ranker.export)
    if ranker and job.ranking:
        models.exports.append(partial(save_weights, section="ranking", learner=ranker.learner))
    if models.retrieval and isinstance(ranker, CandidateRanker):
        models.retrieval = replace(models.retrieval, candidate_ranking=ranker.record)
        models.learnt_splits = max(models.learnt_splits, 2)
    return models


def _train_retriever(models: TrainedModels, steps: RetrievalSteps) -> Retriever:
    with models.timed("retrieval"):
        retriever = steps.train()
    learning = {name: task.results for name, task in retriever.tasks.items()}
    with models.timed("evaluation"):
        retriever, figures = steps.order(retriever)
    models.results["retrieval"] = learning.pop(Towers.name) | learning | _ordering_results(retriever.ordering, figures)
    return retriever


def _ordering_results(ordering: Ordering, figures: dict[str, Any]) -> dict[str, Any]:
    blend = {"weights": ordering.weights, **figures}
    return {
        "blend": blend | asdict(ItemPrior(**ordering.options[Towers.name])),
        "signals": blend | dict(ordering.options.get(ItemToItem.name, {})),
        "fallback": ordering.fallback,
        **({"together": {"weights": ordering.basket_weights}} if ordering.basket_weights else {}),
    }


def _train_ranker(
    models: TrainedModels,
    session: Session,
    data: TrainingData,
    job: Job,
    retrieval: tuple[RetrievalSteps, Retriever] | None,
) -> tuple[Ranker | None, RankingTask | None]:
    """What scores rows, and the task that trains its network if it has one of its own."""
    results, task = models.results, None
    if retrieval and job.ranking and job.ranks_candidates:
        with models.timed("ranking"):
            ranker = CandidateRanker.trained(session, data, job, partial(retrieval[0].candidates, retrieval[1]))
        results |= {"ranking": ranker.results} if ranker else {}
        return ranker, None
    if job.ranking:
        with models.timed("ranking"):
            task = RankingTask(session, data, job.ranking)
            results["ranking"] = task.train()
        label_model = LabelModel(session, data, job, task)
    elif retrieval and (towers := retrieval[1].tasks[Towers.name]).learner.problem.targets:
        # A joint model's label head has no training of its own to report.
        results["ranking"] = {key: results["retrieval"][key] for key in ("model", "rows_per_second")}
        label_model = LabelModel(session, data, job, towers)
    else:
        return None, None
    with models.timed("calibration"):
        results["ranking"] |= label_model.fit(calibrate=job.ranking is None or job.ranking.calibrate)
    return label_model, task


def _evaluate_ranker(models: TrainedModels, data: TrainingData, ranker: Ranker | None, split: str) -> None:
    if ranker and data.has(split) and (figures := ranker.evaluate(split)):
        models.results["ranking"][split] = figures


def _evaluate_retriever(
    models: TrainedModels,
    data: TrainingData,
    job: Job,
    steps: RetrievalSteps,
    retriever: Retriever,
    ranker: Ranker | None,
) -> Retriever:
    """Weigh the ranker, judge validation, catch up with it, and judge the test."""
    assert job.retrieval is not None
    results, is_forced = models.results["retrieval"], job.retrieval.rerank is True
    ranker_before = ranker.reranker if ranker and job.retrieval.rerank is not False else None
    reranker = ranker_before("valid") if ranker_before else None
    rerank = None
    if reranker:
        rerank = (
            ranker.weigh(is_forced) if isinstance(ranker, CandidateRanker) else steps.weigh_ranker(retriever, reranker)
        )
    # Without validation, an earlier model's weight stands.
    weight = rerank["weight"] if rerank else (retriever.ordering.rerank_weight or float(is_forced)) if reranker else 0.0
    weight = 1.0 if reranker and job.objectives else weight
    in_context = (rerank or {}).get("with_context", {})
    ordering = replace(retriever.ordering, rerank_weight=weight, context_weight=in_context.get("weight", weight))
    retriever = replace(retriever, ordering=ordering)
    if data.has("valid"):
        (results["valid"],) = steps.evaluate(
            retriever, "valid", reranker, [weight], SAMPLE_USERS if data.has("test") else JUDGED_USERS
        )
        _evaluate_baskets(results, steps, retriever, "valid")
    retriever = steps.catch_up(retriever, "valid")
    if data.has("test"):
        retriever = steps.scan_test(retriever)
        reranker = ranker_before("test") if ranker_before else None
        weights = [0.0, rerank["best_weight"]] if rerank else [weight]
        figures = steps.evaluate(retriever, "test", reranker, weights, users_to_judge(results.get("valid", {})))
        results["test"] = figures[-1 if weight else 0]
        _evaluate_baskets(results, steps, retriever, "test")
        if rerank:
            rerank |= {"test_without": figures[0].get("ndcg@10"), "test_with": figures[1].get("ndcg@10")}
        if isinstance(ranker, CandidateRanker) and ranker.add_test(partial(steps.candidates, retriever)):
            _evaluate_ranker(models, data, ranker, "test")
            in_context |= ranker.test_figures_in_context(in_context["best_weight"]) if in_context else {}
    results |= {"rerank": rerank} if rerank else {}
    return retriever


def _evaluate_baskets(results: dict[str, Any], steps: RetrievalSteps, retriever: Retriever, split: str) -> None:
    if (figures := steps.evaluate_baskets(retriever, split)) is not None:
        results["together"][split] = figures
