"""Training a retriever, and choosing on validation rows how its lists are made."""

from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from tiercel import progress
from tiercel.bundle.stored_signals import StoredSignals
from tiercel.bundle.writing import RetrievalExport
from tiercel.errors import InputError
from tiercel.frameworks.interface import Learner
from tiercel.job.schema import Retrieval
from tiercel.models.settings import retrieval_settings
from tiercel.recommend.pipeline import Reranker
from tiercel.signals.blend import TOWERS, Weights
from tiercel.signals.interface import Signal
from tiercel.signals.item_terms import ItemTerms, best_terms, starting_terms
from tiercel.signals.learning import DEFAULT_WEIGHTS, LEAST_USERS, Choices, best_weights, helpful_signals
from tiercel.store.processed import REPEAT, SPLITS
from tiercel.train.data import TrainingData
from tiercel.train.loop.preparation import fit, within_memory
from tiercel.train.loop.trainer import Monitor, learning_results
from tiercel.train.session import Session
from tiercel.train.tasks.catching_up import catch_up
from tiercel.train.tasks.list_evaluation import ListEvaluator, ListSettings, mean_of
from tiercel.train.tasks.ranking import LabelModel
from tiercel.train.tasks.retriever import EventFacts, Retriever
from tiercel.train.tasks.signal_fitting import SignalFitter

RERANK_WEIGHTS = [0.5, 1.0, 2.0]


class RetrievalTask:
    """Call `train`, `choose_and_evaluate`, perhaps `refit`, and then `export`."""

    _retriever: Retriever
    _chosen: ListSettings
    _signals: list[Signal]  # as they stand after all events

    def __init__(self, session: Session, data: TrainingData, section: Retrieval, facts: EventFacts) -> None:
        self._session, self._data, self._section, self._facts = session, data, section, facts
        self._fitter = SignalFitter(session, data, section, facts.has_times)
        self._trained = self._fitter.counts(splits=1)
        counts = self._trained.counts
        if not counts.any():
            raise InputError("No training event is positive, so retrieval has nothing to learn. Check `events.label`.")
        rows = data.rows("train") if section.model == "joint" else int(counts.sum())
        on_card = session.framework.card is not None
        self._settings = retrieval_settings(section, rows, len(counts), data.has("valid"), on_card)
        self._validation: ListEvaluator | None = None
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
        results = learning_results(state, settings, monitor)
        if self._validation is None:
            self._fitter.keep(name for name in self._fitter.names if name in DEFAULT_WEIGHTS)
        elif self._fitter.sequence:
            results["sequence"] = self._fitter.sequence.train(self._validation.sequence_measure)
        return results

    def choose_and_evaluate(self, ranker: LabelModel | None) -> dict[str, Any]:
        """Settle the blend and the reranking on validation, catch up with it, and judge each split."""
        reranker = ranker.reranker() if ranker and self._section.rerank is not False else None
        self._chosen = self._choose_terms()
        results: dict[str, Any] = {"blend": asdict(self._chosen.terms), "fallback": self._chosen.fallback}
        results["signals"] = self._choose_blend()
        rerank = self._choose_reranking(self._validation, reranker) if reranker and self._validation else None
        weight = rerank["weight"] if rerank else float(self._section.rerank is True)
        chosen = self._chosen = replace(self._chosen, rerank_weight=weight)
        with_index = self._section.index == "faiss"
        if self._data.has("valid"):
            (results["valid"],) = self._evaluator("valid").evaluate(chosen, reranker, [weight], with_index)
            if self._section.catch_up and self._data.has_timelines:
                self._catch_up()
        if self._data.has("test"):
            weights = [0.0, rerank["best_weight"]] if rerank else [weight]
            figures = self._evaluator("test").evaluate(chosen, reranker, weights, with_index)
            results["test"] = figures[-1 if weight else 0]
            if rerank:
                rerank |= {"test_without": figures[0].get("ndcg@10"), "test_with": figures[1].get("ndcg@10")}
        self._signals = self._fitter.signals(len(SPLITS))
        return results | ({"rerank": rerank} if rerank else {})

    def refit(self, data: TrainingData) -> None:
        """Train the towers afresh on all events, for as many epochs as were best. The sequence encoder catches up."""
        del self._retriever, self._validation  # Their memory is needed for the new model.
        with within_memory(self._session, "retrieval-refit", data.schema, self._settings):
            counts = self._fitter.counts(len(SPLITS)).counts
            self._retriever = Retriever(self._session, data, self._settings, counts, self._facts)
            fit(self._session, "retrieval-refit", data, self.learner, None, self._rows_learnt_from(data))
        if self._fitter.sequence:
            self._fitter.sequence.catch_up(data, len(SPLITS), "sequence-refit")
            self._signals = self._fitter.signals(len(SPLITS))

    def export(self, bundle: Path) -> RetrievalExport:
        """Save the networks, and return the vectors and signals as they stand after all events."""
        retriever, fitter, chosen = self._retriever, self._fitter, self._chosen
        now, signals = fitter.counts(len(SPLITS)), None
        retriever.export_towers(bundle)
        if fitter.sequence:
            fitter.sequence.export(bundle)
        if self._data.has_timelines:
            signals = StoredSignals(fitter.every_users_history(), self._signals, chosen.weights or {})
        return RetrievalExport(
            item_vectors=retriever.item_vectors(chosen.terms, now),
            user_vectors=retriever.every_users_vector(),
            popularity=now.fallbacks(chosen.terms.half_life)[chosen.fallback],
            embedding_dim=retriever.item_embeddings.shape[1],
            rerank_weight=chosen.rerank_weight,
            baselines=now.baselines(),
            signals=signals,
        )

    def _choose_terms(self) -> ListSettings:
        allowed, starts, validation = self._section.signals, self._starting_terms(), self._validation
        if validation is None:
            return ListSettings(starts[0])
        free = ["popularity", "untrained"] if allowed.popularity else ["untrained"]
        if self._trained.has_times and allowed.trend:
            free += ["trend", "half_life"]
        self._session.heartbeat.enter("retrieval, weighing popularity and trend")
        progress.say("retrieval: weighing popularity and trend on validation")
        terms = best_terms(starts, free, validation.terms_measure())
        return ListSettings(terms, validation.best_fallback(terms))

    def _starting_terms(self) -> list[ItemTerms]:
        allowed = self._section.signals
        starts = starting_terms(self._trained.has_times and allowed.trend)
        return [terms for terms in starts if allowed.popularity or not terms.popularity]

    def _choose_blend(self) -> dict[str, Any]:
        """Returns the weights, what was dropped, and validation's NDCG@10 with the blend and without."""
        fitter, validation, plain = self._fitter, self._validation, self._chosen
        tried, figures = fitter.names, {}
        if validation:
            fitter.choose_penalty(validation.item_to_item_measure)
        weights = self._learn_weights(validation) if validation and tried else None
        if weights is None:
            fitter.keep(name for name in fitter.names if name in DEFAULT_WEIGHTS)
            weights = {name: DEFAULT_WEIGHTS[name] for name in (TOWERS, *fitter.names)}
        blended = replace(plain, weights=weights)
        if validation and fitter.names:
            without, with_blend = (validation.measures(settings, None, [0.0])[0] for settings in (plain, blended))
            figures = {"valid_without": without, "valid_with": with_blend}
            if with_blend <= without:
                fitter.keep([])
        self._chosen = blended if fitter.names else plain
        dropped = [name for name in tried if name not in fitter.names]
        return {"weights": self._chosen.weights or {}, "dropped": dropped, "penalty": fitter.penalty, **figures}

    def _learn_weights(self, validation: ListEvaluator) -> Weights | None:
        """Drops the signals that do not help. None if too few users chose one of their candidates."""
        fitter, workers = self._fitter, self._session.workers

        def learnt(learn: Callable[[Choices], Any]) -> Any:
            choices = validation.choices(self._chosen.terms)
            self._session.heartbeat.enter("retrieval, learning the blend", patient=True)
            return workers.broadcast(learn(choices) if choices and len(choices.gains) >= LEAST_USERS else None)

        progress.say(f"retrieval: blending {', '.join(fitter.names).replace('_', ' ')} on validation")
        if (helpful := learnt(helpful_signals)) is None:
            return None
        fitter.keep(helpful)
        return learnt(best_weights)  # The dropped signals' candidates have gone too.

    def _catch_up(self) -> None:
        # A joint model's label head has been judged, and calibrated on these rows, so its weights have to stay.
        if self._section.model != "joint":
            catch_up(self._session, self._data, self.learner, self._rows_learnt_from(self._data), self._settings.epochs)
            self._retriever.weights_changed()
            self.has_caught_up = True
        if self._fitter.sequence:
            self._fitter.sequence.catch_up(self._data, splits=2, name="sequence-catch-up")
            self.has_caught_up = True

    def _choose_reranking(self, validation: ListEvaluator, reranker: Reranker) -> dict[str, Any]:
        without, *measures = validation.measures(self._chosen, reranker, [0.0, *RERANK_WEIGHTS])
        best = RERANK_WEIGHTS[measures.index(max(measures))]
        weight = best if self._section.rerank is True or max(measures) > without else 0.0
        return {"weight": weight, "best_weight": best, "valid_without": without, "valid_with": max(measures)}

    def _measure(self, validation: ListEvaluator) -> float:
        """The best of a few added scores, since the one that will be chosen is not known yet."""
        self._retriever.weights_changed()
        measure = validation.terms_measure()
        return max(mean_of(measure(terms)) for terms in self._starting_terms())

    def _evaluator(self, split: str) -> ListEvaluator:
        return ListEvaluator(
            self._session, self._data, self._retriever, self._fitter, split, self._section.include_seen
        )

    def _rows_learnt_from(self, data: TrainingData) -> dict[str, int]:
        """Positive rows, and only a user's first on an item unless seen items may be recommended."""
        if self._section.model == "joint":
            return {}
        where = {self._facts.positive_label: 1} if self._facts.positive_label else {}
        return where | ({REPEAT: 0} if data.has_column(REPEAT) and not self._section.include_seen else {})
