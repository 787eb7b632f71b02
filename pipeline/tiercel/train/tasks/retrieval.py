"""Training a retriever, and choosing on validation rows how its lists are made."""

from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tiercel.bundle.stored_signals import StoredSignals, WeightedSignals
from tiercel.bundle.update_state import UpdateState
from tiercel.bundle.writing import RetrievalExport
from tiercel.errors import InputError
from tiercel.frameworks.interface import Learner
from tiercel.job.schema import Retrieval
from tiercel.models.settings import retrieval_settings
from tiercel.recommend.pipeline import Reranker
from tiercel.signals.blend import TOWERS_ALONE
from tiercel.signals.interface import Signal
from tiercel.signals.learning import DEFAULT_WEIGHTS
from tiercel.store.processed import PAIR_WEIGHT, REPEAT, SPLITS, WEIGHT
from tiercel.train.data import TrainingData
from tiercel.train.loop.preparation import fit, within_memory
from tiercel.train.loop.trainer import Monitor, learning_results
from tiercel.train.session import Session
from tiercel.train.tasks.baskets import BasketTask
from tiercel.train.tasks.candidate_rows import CandidateLists
from tiercel.train.tasks.catching_up import catch_up
from tiercel.train.tasks.list_choices import ListChooser
from tiercel.train.tasks.list_evaluation import ListEvaluator, mean_of
from tiercel.train.tasks.retriever import EventFacts, Retriever
from tiercel.train.tasks.signal_fitting import SignalFitter


class RetrievalTask:
    """Call `train`, `choose`, `evaluate`, perhaps `refit`, and then `finish` and `export`."""

    _retriever: Retriever
    _signals: list[Signal]  # as they stand after all events

    def __init__(self, session: Session, data: TrainingData, section: Retrieval, facts: EventFacts) -> None:
        self._session, self._data, self._section, self._facts = session, data, section, facts
        self._fitter = SignalFitter(session, data, section, facts)
        self._trained = self._fitter.counts(splits=1)
        counts = self._trained.counts
        if not counts.any():
            raise InputError("No training event is positive, so retrieval has nothing to learn. Check `events.label`.")
        rows = data.rows("train") if section.model == "joint" else int(counts.sum())
        on_gpu = session.framework.gpu is not None
        self._settings = retrieval_settings(section, rows, len(counts), data.has("valid"), on_gpu)
        self._validation: ListEvaluator | None = None
        self._chooser = ListChooser(session, section, self._fitter, self._trained.has_times)
        self._baskets = BasketTask(session, data, self._item_vectors) if data.view.baskets.exists() else None
        self.has_caught_up = False  # whether the networks have learnt from the validation rows
        if not data.has_timelines:
            session.warn(
                f"{data.view.root} was written by an earlier Tiercel, so the lists come from the towers alone. "
                "For better ones, use a new --run-dir."
            )

    @property
    def learner(self) -> Learner:
        """The model as last trained."""
        return self._retriever.learner

    def train(self) -> dict[str, Any]:
        """Returns how the learning went."""
        session, data, settings = self._session, self._data, self._settings
        with within_memory(session, "retrieval", data.schema, settings):
            self._retriever = self._new_retriever(data, self._trained.counts)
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
        results = learning_results(state, settings, monitor)
        if self._validation is None:
            self._fitter.keep(name for name in self._fitter.names if name in DEFAULT_WEIGHTS)
        elif self._fitter.sequence:
            results["sequence"] = self._fitter.sequence.train(self._validation.sequence_measure)
        return results

    def choose(self) -> dict[str, Any]:
        """Settle the blend on validation. Returns what was chosen."""
        self._chooser.choose_terms(self._validation)
        results: dict[str, Any] = {"signals": self._chooser.choose_blend(self._validation)}
        results |= {"blend": asdict(self._chooser.chosen.terms), "fallback": self._chooser.chosen.fallback}
        return results | ({"together": self._baskets.choose()} if self._baskets else {})

    def choose_reranking(self, reranker: Reranker) -> dict[str, Any] | None:
        """The weight of a ranker that has a label, with the figures that it was chosen by."""
        return self._chooser.choose_reranking(self._validation, reranker) if self._validation else None

    def candidates(self, split: str, most_users: int) -> CandidateLists | None:
        """The lists that a ranker without a label learns from, or is judged on."""
        return self._evaluator(split).candidates(self._chooser.chosen, most_users)

    def evaluate(self, results: dict[str, Any], reranker: Reranker | None, rerank: dict[str, Any] | None) -> None:
        """Judge validation, catch up with it and judge the test. The figures are added to `results`."""
        weight = rerank["weight"] if rerank else float(reranker is not None and self._section.rerank is True)
        chosen = self._chooser.chosen = replace(self._chooser.chosen, rerank_weight=weight)
        with_index = self._section.index == "faiss"
        if self._data.has("valid"):
            (results["valid"],) = self._evaluator("valid").evaluate(chosen, reranker, [weight], with_index)
            self._evaluate_baskets("valid", results)
            if self._section.catch_up and self._data.has_timelines:
                self._catch_up()
        if self._data.has("test"):
            weights = [0.0, rerank["best_weight"]] if rerank else [weight]
            figures = self._evaluator("test").evaluate(chosen, reranker, weights, with_index)
            results["test"] = figures[-1 if weight else 0]
            self._evaluate_baskets("test", results)
            if rerank:
                rerank |= {"test_without": figures[0].get("ndcg@10"), "test_with": figures[1].get("ndcg@10")}
        results |= {"rerank": rerank} if rerank else {}

    def finish(self) -> None:
        """Fit the signals on all events. Every worker calls this before the leader exports."""
        self._signals = self._fitter.signals(len(SPLITS))

    def refit(self, data: TrainingData) -> None:
        """Train the towers afresh on all events, for as many epochs as were best. The sequence encoder catches up."""
        if self._data.has("test"):
            self._chooser.refit_blend(self._evaluator("test"))
        del self._retriever, self._validation  # Their memory is needed for the new model.
        with within_memory(self._session, "retrieval-refit", data.schema, self._settings):
            counts = self._fitter.counts(len(SPLITS)).counts
            self._retriever = self._new_retriever(data, counts)
            fit(self._session, "retrieval-refit", data, self.learner, None, self._rows_learnt_from(data))
        if self._fitter.sequence:
            self._fitter.sequence.catch_up(data, len(SPLITS), "sequence-refit")

    def export(self, bundle: Path) -> RetrievalExport:
        """Save the networks, and return the vectors and signals as they stand after all events."""
        retriever, fitter, chosen = self._retriever, self._fitter, self._chooser.chosen
        now, signals, state = fitter.counts(len(SPLITS)), None, None
        retriever.export_towers(bundle)
        if fitter.sequence:
            fitter.sequence.export(bundle)
        if self._data.has_timelines:
            histories, terms, expected = fitter.every_users_history(), chosen.terms, retriever.expected(chosen.terms)
            for_users = WeightedSignals(self._signals, chosen.weights or TOWERS_ALONE)
            for_baskets = self._baskets.export() if self._baskets else None
            signals = StoredSignals(histories, terms.trend_scores(now, expected), for_users, for_baskets)
            times, scale = histories.timelines.times, (self._data.view.manifest() or {}).get("weight_scale", 1.0)
            newest = None if times is None else int(times.max())
            state = UpdateState(now.cells, retriever.counts, expected, terms, chosen.fallback, scale, newest)
        return RetrievalExport(
            item_vectors=retriever.item_vectors(chosen.terms, now),
            user_vectors=retriever.every_users_vector(),
            popularity=now.fallbacks(chosen.terms.half_life)[chosen.fallback],
            embedding_dim=retriever.item_embeddings.shape[1],
            rerank_weight=chosen.rerank_weight,
            baselines=now.baselines(),
            signals=signals,
            update_state=state,
        )

    def _new_retriever(self, data: TrainingData, counts: np.ndarray) -> Retriever:
        """Where repeats are left out, a user's first event on an item bears the weight of their weightiest."""
        weight = PAIR_WEIGHT if REPEAT in self._rows_learnt_from(data) else WEIGHT
        facts = self._facts
        return Retriever(self._session, data, self._settings, counts, facts, weight if facts.is_weighted else None)

    def _item_vectors(self, splits: int) -> np.ndarray:
        return self._retriever.item_vectors(self._chooser.chosen.terms, self._fitter.counts(splits))

    def _evaluate_baskets(self, split: str, results: dict[str, Any]) -> None:
        if self._baskets:
            results["together"][split] = self._baskets.evaluate(split)

    def _catch_up(self) -> None:
        # A joint model's label head has been judged, and calibrated on these rows, so its weights have to stay.
        if self._section.model != "joint":
            catch_up(self._session, self._data, self.learner, self._rows_learnt_from(self._data), self._settings.epochs)
            self._retriever.weights_changed()
            self.has_caught_up = True
        if self._fitter.sequence:
            self._fitter.sequence.catch_up(self._data, splits=2, name="sequence-catch-up")
            self.has_caught_up = True

    def _measure(self, validation: ListEvaluator) -> float:
        """The best of a few added scores, since the one that will be chosen is not known yet."""
        self._retriever.weights_changed()
        measure = validation.terms_measure()
        return max(mean_of(measure(terms)) for terms in self._chooser.starting_terms)

    def _evaluator(self, split: str) -> ListEvaluator:
        return ListEvaluator(
            self._session, self._data, self._retriever, self._fitter, split, self._section.include_seen
        )

    def _rows_learnt_from(self, data: TrainingData) -> dict[str, int]:
        """Positive rows, and only a user's first on an item unless seen items may be recommended."""
        if self._section.model == "joint":
            return {}
        where = {self._facts.liked: 1} if self._facts.liked else {}
        return where | ({REPEAT: 0} if data.has_column(REPEAT) and not self._section.include_seen else {})
