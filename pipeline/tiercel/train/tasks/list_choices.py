"""What validation settles about the lists: the towers' added score, the blend and the reranking."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from tiercel import progress
from tiercel.job.schema import Retrieval
from tiercel.recommend.pipeline import Reranker
from tiercel.signals.blend import TOWERS, Weights
from tiercel.signals.item_terms import ItemTerms, best_terms, starting_terms
from tiercel.signals.learning import DEFAULT_WEIGHTS, LEAST_USERS, Choices, best_weights, helpful_signals
from tiercel.train.session import Session
from tiercel.train.tasks.list_evaluation import ListEvaluator, ListSettings
from tiercel.train.tasks.signal_fitting import SignalFitter

RERANK_WEIGHTS = [0.5, 1.0, 2.0]


class ListChooser:
    """Every worker makes each call. Where `validation` is None, the defaults stand. `chosen` has the result so far."""

    def __init__(self, session: Session, section: Retrieval, fitter: SignalFitter, has_periods: bool) -> None:
        self._session, self._section, self._fitter = session, section, fitter
        self._has_trend = has_periods and section.signals.trend
        starts = starting_terms(self._has_trend)
        self.starting_terms: list[ItemTerms] = [t for t in starts if section.signals.popularity or not t.popularity]
        self.chosen = ListSettings(self.starting_terms[0])
        self._learnt_from: Choices | None = None  # only the leader's

    def choose_terms(self, validation: ListEvaluator | None) -> None:
        """The towers' added score, and the list for unknown users."""
        if validation is None:
            return
        free = ["popularity", "untrained"] if self._section.signals.popularity else ["untrained"]
        free += ["trend", "half_life"] if self._has_trend else []
        self._session.heartbeat.enter("retrieval, weighing popularity and trend")
        progress.say("retrieval: weighing popularity and trend on validation")
        terms = best_terms(self.starting_terms, free, validation.terms_measure())
        self.chosen = ListSettings(terms, validation.best_fallback(terms))

    def choose_blend(self, validation: ListEvaluator | None) -> dict[str, Any]:
        """Returns the weights, what was dropped, and validation's NDCG@10 with the blend and without."""
        fitter, plain = self._fitter, self.chosen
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
        self.chosen = blended if fitter.names else plain
        dropped = [name for name in tried if name not in fitter.names]
        return {"weights": self.chosen.weights or {}, "dropped": dropped, "penalty": fitter.penalty, **figures}

    def refit_blend(self, test: ListEvaluator) -> None:
        """Once the test has been judged, learn from its choices too. One period alone says little of trends."""
        earlier = self._learnt_from

        def learn(choices: Choices) -> Weights | None:
            return best_weights(Choices.joined([earlier, choices])) if earlier else None

        if self.chosen.weights and (weights := self._learnt(test, learn)):
            self.chosen = replace(self.chosen, weights=weights)

    def choose_reranking(self, validation: ListEvaluator, reranker: Reranker) -> dict[str, Any]:
        """`retrieval.rerank` of metrics.json."""
        without, *measures = validation.measures(self.chosen, reranker, [0.0, *RERANK_WEIGHTS])
        best = RERANK_WEIGHTS[measures.index(max(measures))]
        weight = best if self._section.rerank is True or max(measures) > without else 0.0
        return {"weight": weight, "best_weight": best, "valid_without": without, "valid_with": max(measures)}

    def _learn_weights(self, validation: ListEvaluator) -> Weights | None:
        """Drops the signals that do not help. None if too few users chose one of their candidates."""

        def learn(choices: Choices) -> Weights:
            self._learnt_from = choices
            return best_weights(choices)

        progress.say(f"retrieval: blending {', '.join(self._fitter.names).replace('_', ' ')} on validation")
        if (helpful := self._learnt(validation, helpful_signals)) is None:
            return None
        self._fitter.keep(helpful)
        return self._learnt(validation, learn)  # The dropped signals' candidates have gone too.

    def _learnt(self, split: ListEvaluator, learn: Callable[[Choices], Any]) -> Any:
        choices = split.choices(self.chosen.terms)
        self._session.heartbeat.enter("retrieval, learning the blend", patient=True)
        is_enough = choices is not None and len(choices.gains) >= LEAST_USERS
        return self._session.workers.broadcast(learn(choices) if choices and is_enough else None)
