"""A job's models, in the order in which each needs the other: train, choose, judge, refit, export."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from tiercel.bundle.writing import RetrievalExport
from tiercel.job.schema import Job
from tiercel.recommend.pipeline import Reranker
from tiercel.train.data import TrainingData
from tiercel.train.loop.warm_start import save_weights
from tiercel.train.session import Session
from tiercel.train.tasks.candidate_ranking import CandidateRanker
from tiercel.train.tasks.ranking import LabelModel, RankingTask
from tiercel.train.tasks.retrieval import RetrievalTask
from tiercel.train.tasks.retriever import EventFacts


class Models:
    """Every worker makes each call but `export`. `results` and `seconds` grow into those of metrics.json."""

    def __init__(self, session: Session, data: TrainingData, job: Job) -> None:
        self._session, self._data, self._job = session, data, job
        self.retrieval = RetrievalTask(session, data, job.retrieval, EventFacts.of(job)) if job.retrieval else None
        self._ranking = RankingTask(session, data, job.ranking) if job.ranking and job.events.label else None
        self._ranker: LabelModel | CandidateRanker | None = None
        self.results: dict[str, dict[str, Any]] = {}
        self.seconds: dict[str, float] = {}

    def train(self) -> None:
        """Learn from the training rows, and settle on validation all but the reranking."""
        session, job, retrieval, results = self._session, self._job, self.retrieval, self.results
        for section, task in (("retrieval", retrieval), ("ranking", self._ranking)):
            if task:
                with self._timed(section):
                    results[section] = task.train()
        if retrieval:
            with self._timed("evaluation"):
                results["retrieval"] |= retrieval.choose()
        if retrieval and job.ranking and job.ranks_candidates:
            ranker = CandidateRanker(session, self._data, job.ranking, retrieval.candidates)
            with self._timed("ranking"):
                if learning := ranker.train():
                    self._ranker, results["ranking"] = ranker, learning
        elif (task := self._ranking or retrieval) and task.learner.problem.targets:
            self._ranker = LabelModel(session, self._data, task)
            if not self._ranking:  # A joint model's label head has no training of its own to report.
                results["ranking"] = {key: results["retrieval"][key] for key in ("model", "rows_per_second")}
            with self._timed("calibration"):
                results["ranking"] |= self._ranker.fit(calibrate=job.ranking is None or job.ranking.calibrate)

    def evaluate(self) -> None:
        """The ranker's test comes last, since its candidates may need retrieval to have caught up."""
        with self._timed("evaluation"):
            self._evaluate_ranker("valid")
            reranker, rerank = self._choose_reranking()
            if self.retrieval:
                self.retrieval.evaluate(self.results["retrieval"], reranker, rerank)
            self._evaluate_ranker("test")
            if isinstance(self._ranker, CandidateRanker) and rerank and (in_context := rerank.get("with_context")):
                in_context |= self._ranker.figures_in_context("test", in_context["best_weight"])

    def refit(self) -> None:
        """Learn from all events."""
        with self._timed("refit"):
            data = TrainingData(self._session, self._data.view.refit, self._job.events.label)
            for task in (self.retrieval, self._ranking, self._ranker):
                if task:
                    task.refit(data)

    def export(self, bundle: Path) -> RetrievalExport | None:
        """Save the networks and their weights. Returns what the rest of the bundle is made from."""
        export, ranker = self.retrieval.export(bundle) if self.retrieval else None, self._ranker
        if self.retrieval:
            save_weights(bundle, "retrieval", self.retrieval.learner)
        if ranker:
            ranker.export(bundle)
        if ranker and self._job.ranking:
            save_weights(bundle, "ranking", ranker.learner)
        if export and isinstance(ranker, CandidateRanker):
            return replace(export, candidate_ranking=ranker.record)
        return export

    def _choose_reranking(self) -> tuple[Reranker | None, dict[str, Any] | None]:
        section, ranker = self._job.retrieval, self._ranker
        if not (self.retrieval and section and ranker) or section.rerank is False:
            return None, None
        if isinstance(ranker, CandidateRanker):
            return ranker.reranker(), ranker.choose_reranking(is_forced=section.rerank is True)
        return ranker.reranker(), self.retrieval.choose_reranking(ranker.reranker())

    def _evaluate_ranker(self, split: str) -> None:
        if self._ranker and self._data.has(split) and (figures := self._ranker.evaluate(split)):
            self.results["ranking"][split] = figures

    @contextmanager
    def _timed(self, name: str) -> Iterator[None]:
        started = time.monotonic()
        yield
        self.seconds[name] = round(self.seconds.get(name, 0) + time.monotonic() - started, 2)
