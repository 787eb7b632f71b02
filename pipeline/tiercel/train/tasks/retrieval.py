"""Training a retriever, and choosing on validation rows how its lists are made."""

from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from tiercel import progress
from tiercel.bundle.writing import RetrievalExport
from tiercel.errors import InputError
from tiercel.frameworks.interface import Learner
from tiercel.job.schema import Retrieval
from tiercel.models.settings import retrieval_settings
from tiercel.recommend.pipeline import Reranker
from tiercel.signals.blend import Blend, best_blend, starting_blends
from tiercel.signals.popularity import Popularity
from tiercel.store.processed import REPEAT, SPLITS
from tiercel.train.data import TrainingData
from tiercel.train.loop.preparation import fit, within_memory
from tiercel.train.loop.trainer import Monitor, learning_results
from tiercel.train.session import Session
from tiercel.train.tasks.list_evaluation import SAMPLE_USERS, ListEvaluator, ListSettings, mean_of
from tiercel.train.tasks.ranking import LabelModel
from tiercel.train.tasks.retriever import EventFacts, Retriever

RERANK_WEIGHTS = [0.5, 1.0, 2.0]
# The item-to-item term makes vectors seven times as wide, so past this many items fewer users weigh the terms.
LARGE_CATALOGUE = 16_000


class RetrievalTask:
    """Call `train`, `choose_and_evaluate`, perhaps `refit`, and then `export`."""

    _retriever: Retriever
    _chosen: ListSettings

    def __init__(self, session: Session, data: TrainingData, section: Retrieval, facts: EventFacts) -> None:
        self._session, self._data, self._section, self._facts = session, data, section, facts
        self._trained = self._popularity(splits=1)
        counts = self._trained.counts
        if not counts.any():
            raise InputError("No training event is positive, so retrieval has nothing to learn. Check `events.label`.")
        rows = data.rows("train") if section.model == "joint" else int(counts.sum())
        on_card = session.framework.card is not None
        self._settings = retrieval_settings(section, rows, len(counts), data.has("valid"), on_card)
        self._validation: ListEvaluator | None = None

    @property
    def learner(self) -> Learner:
        """The model as last trained."""
        return self._retriever.learner

    def train(self) -> dict[str, Any]:
        """Returns how the learning went."""
        session, data, settings = self._session, self._data, self._settings
        with within_memory(session, "retrieval", data.schema, settings):
            self._retriever = Retriever(session, data, settings, self._trained.counts, self._facts)
            if data.has("valid"):
                self._validation = self._evaluator("valid")
                if not self._validation.can_choose():
                    session.warn(
                        "No validation user chose a new item, so retrieval cannot stop early or choose settings."
                    )
                    self._validation = None
            monitor = None
            if self._validation:
                monitor = Monitor("valid ndcg", partial(self._measure, self._validation), higher_is_better=True)
            state = fit(session, "retrieval", data, self.learner, monitor, self._rows_learnt_from(data))
        self._retriever.weights_changed()
        self._settings = replace(settings, epochs=state.best_epoch)
        return learning_results(state, settings, monitor)

    def choose_and_evaluate(self, ranker: LabelModel | None) -> dict[str, Any]:
        """Settle the blend and the reranking on validation, and then judge each split. Returns both."""
        reranker = ranker.reranker() if ranker and self._section.rerank is not False else None
        self._chosen = self._choose_blend()
        rerank = self._choose_reranking(self._validation, reranker) if reranker and self._validation else None
        weight = rerank["weight"] if rerank else float(self._section.rerank is True)
        chosen = self._chosen = replace(self._chosen, rerank_weight=weight)
        results: dict[str, Any] = {"rerank": rerank} if rerank else {}
        results |= {"blend": asdict(chosen.blend), "fallback": chosen.fallback}
        with_index = self._section.index == "faiss"
        for split in filter(self._data.has, SPLITS[1:]):
            if split == "test" and rerank:
                weights = 0.0, rerank["best_weight"]
                without, reranked = self._evaluator(split).evaluate(chosen, reranker, weights, with_index)
                rerank |= {"test_without": without.get("ndcg@10"), "test_with": reranked.get("ndcg@10")}
                results[split] = reranked if weight else without
            else:
                (results[split],) = self._evaluator(split).evaluate(chosen, reranker, [weight], with_index)
        return results

    def refit(self, data: TrainingData) -> None:
        """Train afresh on all events, for as many epochs as were best."""
        del self._retriever, self._validation  # Their memory is needed for the new model.
        with within_memory(self._session, "retrieval-refit", data.schema, self._settings):
            counts = self._popularity(len(SPLITS)).counts
            self._retriever = Retriever(self._session, data, self._settings, counts, self._facts)
            fit(self._session, "retrieval-refit", data, self.learner, None, self._rows_learnt_from(data))
        if self._chosen.blend.item_item:
            self._retriever.prepare_item_item()

    def export(self, bundle: Path) -> RetrievalExport:
        """Save the towers, and return the vectors as they stand after all events."""
        retriever, blend, now = self._retriever, self._chosen.blend, self._popularity(len(SPLITS))
        retriever.export_towers(bundle, blend)
        return RetrievalExport(
            item_vectors=retriever.item_vectors(blend, now),
            user_vectors=retriever.every_users_vector(blend),
            popularity=now.fallbacks(blend.half_life)[self._chosen.fallback],
            embedding_dim=retriever.item_embeddings.shape[1],
            rerank_weight=self._chosen.rerank_weight,
            baselines=now.baselines(),
        )

    def _choose_blend(self) -> ListSettings:
        retriever, validation = self._retriever, self._validation
        starts, terms = starting_blends(self._trained.has_times), ["popularity", "untrained"]
        if self._trained.has_times:
            terms += ["trend", "half_life"]
        if retriever.takes_item_item:
            retriever.prepare_item_item()
            starts, terms = [Blend(item_item=4.0), *starts], [*terms, "item_item"]
        if validation is None:
            return ListSettings(starts[0])
        if retriever.takes_item_item and len(retriever.counts) > LARGE_CATALOGUE:
            validation = self._validation = self._evaluator("valid", SAMPLE_USERS // 4)
        self._session.heartbeat.enter("retrieval, choosing the blend")
        progress.say("retrieval: weighing popularity and trend on validation")
        blend = best_blend(starts, terms, validation.blend_measure())
        return ListSettings(blend, validation.best_fallback(blend))

    def _choose_reranking(self, validation: ListEvaluator, reranker: Reranker) -> dict[str, Any]:
        without, *measures = validation.rerank_measures(self._chosen, reranker, [0.0, *RERANK_WEIGHTS])
        best = RERANK_WEIGHTS[measures.index(max(measures))]
        weight = best if self._section.rerank is True or max(measures) > without else 0.0
        return {"weight": weight, "best_weight": best, "valid_without": without, "valid_with": max(measures)}

    def _measure(self, validation: ListEvaluator) -> float:
        """The best of a few blends, since the one that will be chosen is not known yet."""
        self._retriever.weights_changed()
        measure = validation.blend_measure()
        return max(mean_of(measure(blend)) for blend in starting_blends(self._trained.has_times))

    def _evaluator(self, split: str, sample: int = SAMPLE_USERS) -> ListEvaluator:
        return ListEvaluator(self._session, self._data, self._retriever, split, self._section.include_seen, sample)

    def _popularity(self, splits: int) -> Popularity:
        items = len(next(iter(self._data.catalogue.values())))
        return Popularity(self._data.view.popularity, items, splits, self._section.include_seen)

    def _rows_learnt_from(self, data: TrainingData) -> dict[str, int]:
        """Positive rows, and only a user's first on an item unless seen items may be recommended."""
        if self._section.model == "joint":
            return {}
        where = {self._facts.positive_label: 1} if self._facts.positive_label else {}
        return where | ({REPEAT: 0} if data.has_column(REPEAT) and not self._section.include_seen else {})
