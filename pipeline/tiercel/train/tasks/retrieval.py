"""Training a retriever, and choosing on validation rows how its lists are made."""

from dataclasses import asdict, replace
from typing import Any

from tiercel import progress
from tiercel.errors import InputError
from tiercel.models.settings import RetrievalSettings, retrieval_settings
from tiercel.signals.blend import Blend, best_blend, starting_blends
from tiercel.signals.popularity import Popularity
from tiercel.store.processed import REPEAT, SPLITS
from tiercel.train.data import TrainingData
from tiercel.train.loop.preparation import fit, guarded
from tiercel.train.loop.trainer import Monitor, learning_results
from tiercel.train.session import Session
from tiercel.train.tasks.list_evaluation import SAMPLE_USERS, Choices, Judge, mean_of
from tiercel.train.tasks.ranking import LabelModel
from tiercel.train.tasks.retriever import Retriever

RERANK_WEIGHTS = [0.5, 1.0, 2.0]
# The item-to-item term makes vectors seven times as wide, so past this many items fewer users weigh the terms.
LARGE_CATALOGUE = 16_000


class RetrievalTask:
    def __init__(self, session: Session, data: TrainingData) -> None:
        assert session.job.retrieval is not None
        self._session, self._data, self._section = session, data, session.job.retrieval
        self._trained = self.popularity(splits=1)
        if not self._trained.counts.any():
            raise InputError("No training event is positive, so retrieval has nothing to learn. Check `events.label`.")
        rows = data.rows("train") if self._section.model == "joint" else int(self._trained.counts.sum())
        self._settings = retrieval_settings(self._section, rows, len(self._trained.counts), data.has("valid"))
        self._judge: Judge | None = None
        self.results: dict[str, Any] = {}

    def train(self) -> Retriever:
        session, data, settings = self._session, self._data, self._settings
        with guarded(session, "retrieval", data.schema, settings):
            retriever = Retriever(session, data, settings, self._trained.counts)
            judge = Judge(session, data, retriever, "valid") if data.has("valid") else None
            if judge and not judge.can_choose:
                session.warn("No validation user chose a new item, so retrieval cannot stop early or choose settings.")
            elif judge:
                self._judge = judge
            monitor = self._monitor(self._judge) if self._judge else None
            state = fit(session, "retrieval", data, retriever.learner, settings, monitor, self._rows_learnt_from(data))
        self.results = learning_results(state, settings, monitor)
        return retriever

    def refit(self, data: TrainingData, choices: Choices) -> Retriever:
        """Train afresh on all events, for as many epochs as were best."""
        settings: RetrievalSettings = replace(self._settings, epochs=self.results["best_epoch"])
        with guarded(self._session, "retrieval-refit", data.schema, settings):
            retriever = Retriever(self._session, data, settings, self.popularity(len(SPLITS)).counts)
            fit(self._session, "retrieval-refit", data, retriever.learner, settings, None, self._rows_learnt_from(data))
        if choices.blend.item_item:
            retriever.prepare_item_item()
        return retriever

    def choose(self, retriever: Retriever, ranker: LabelModel | None) -> Choices:
        starts, terms = starting_blends(self._trained.has_times), ["popularity", "untrained"]
        if self._trained.has_times:
            terms += ["trend", "half_life"]
        if retriever.takes_item_item:
            retriever.prepare_item_item()
            starts, terms = [Blend(item_item=4.0), *starts], [*terms, "item_item"]
        forced = self._section.rerank is True
        if (judge := self._judge) is None:
            return Choices(starts[0], rerank_weight=float(forced))
        if retriever.takes_item_item and len(retriever.counts) > LARGE_CATALOGUE:
            judge = Judge(self._session, self._data, retriever, "valid", SAMPLE_USERS // 4)
        self._session.heartbeat.enter("retrieval, choosing the blend")
        progress.say("retrieval: weighing popularity and trend on validation")
        blend = best_blend(starts, terms, judge.blend_measure())
        choices = Choices(blend, judge.best_fallback(blend))
        if ranker is None or self._section.rerank is False:
            return choices
        without, *measures = judge.rerank_measures(choices, ranker, [0.0, *RERANK_WEIGHTS])
        best = RERANK_WEIGHTS[measures.index(max(measures))]
        choices = replace(choices, rerank_weight=best if forced or max(measures) > without else 0.0)
        self.results["rerank"] = {
            "weight": choices.rerank_weight,
            "best_weight": best,
            "valid_without": without,
            "valid_with": max(measures),
        }
        return choices

    def evaluate(self, retriever: Retriever, choices: Choices, ranker: LabelModel | None) -> None:
        self.results |= {"blend": asdict(choices.blend), "fallback": choices.fallback}
        for split in filter(self._data.has, SPLITS[1:]):
            judge = Judge(self._session, self._data, retriever, split)
            if split == "test" and (rerank := self.results.get("rerank")):
                without, reranked = judge.evaluate(choices, ranker, [0.0, rerank["best_weight"]])
                rerank |= {"test_without": without.get("ndcg@10"), "test_with": reranked.get("ndcg@10")}
                self.results[split] = reranked if choices.rerank_weight else without
            else:
                (self.results[split],) = judge.evaluate(choices, ranker, [choices.rerank_weight])

    def popularity(self, splits: int) -> Popularity:
        items = len(next(iter(self._data.catalogue.values())))
        return Popularity(self._data.view.popularity, items, splits, self._section.include_seen)

    def _monitor(self, judge: Judge) -> Monitor:
        starts = starting_blends(self._trained.has_times)
        return Monitor(
            "valid ndcg", lambda: max(map(mean_of, map(judge.blend_measure(), starts))), higher_is_better=True
        )

    def _rows_learnt_from(self, data: TrainingData) -> dict[str, int]:
        """Positive rows, and only a user's first on an item unless seen items may be recommended."""
        if self._section.model == "joint":
            return {}
        label = self._session.job.positive_label
        where = {label.output: 1} if label else {}
        return where | ({REPEAT: 0} if data.has_column(REPEAT) and not self._section.include_seen else {})
