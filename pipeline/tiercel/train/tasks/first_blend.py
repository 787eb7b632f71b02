"""The blend of the towers and the signals that need no training. A further network is judged by what it adds to it."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from tiercel import progress
from tiercel.ranking.blend import Blend
from tiercel.ranking.candidates import Choices
from tiercel.ranking.fitting import are_enough, likeliest_scores, log_likelihood
from tiercel.signals.interface import Networks, Options
from tiercel.signals.towers import Towers
from tiercel.train.session import Session
from tiercel.train.tasks.list_evaluation import ListEvaluator
from tiercel.train.tasks.signal_fitting import SignalFitter

LEAST_GAIN = 0.003  # of the lift, for a network or further epochs of it to be worth their time


class FirstBlend:
    """The validation users' candidates from the signals `names`. Every worker makes each call."""

    def __init__(
        self, session: Session, fitter: SignalFitter, validation: ListEvaluator, names: Sequence[str], towers: Networks
    ) -> None:
        self._session, self._fitter, self._validation = session, fitter, validation
        self.options = {name: self._best_options(name) for name in names}
        progress.say(f"retrieval: blending {', '.join(names).replace('_', ' ')} on validation")
        blend = fitter.blend(1, dict.fromkeys(names, ()), self.options, {Towers.name: towers})
        self.towers, self._own = blend.towers, [(own.choosers(), own.choices()) for own in validation.scan(blend)]
        self._choices = validation.leaders([choices for _, choices in self._own])

    def choices(self, names: Sequence[str], networks: Mapping[str, Networks]) -> Choices | None:
        """The leader's table, with the features of `names` in their order.

        Further networks bring no candidates, and one that adds next to nothing is left out.
        """
        further = {name: self._features(name, networks[name]) for name in names if name not in self.options}
        added = {name: own for name, own in further.items() if self._lift_of(name, own) > 1 + LEAST_GAIN}
        if self._choices is None:
            return None
        features = {**self._choices.candidates.features, **added}
        return self._choices.with_features({name: features[name] for name in names if name in features})

    def lift(self, name: str, networks: Networks) -> float:
        """How many times likelier the users' choices are with this signal than without, as a geometric mean."""
        return self._lift_of(name, self._features(name, networks))

    def _lift_of(self, name: str, features: np.ndarray) -> float:
        def measure() -> float:
            if self._choices is None or not are_enough(self._choices):
                return 1.0
            gain = log_likelihood(self._choices.with_features(self._scores | {name: features})) - self._without
            return float(np.exp(gain / len(features)))

        return self._session.workers.broadcast(measure() if self._session.workers.leads else None)

    @cached_property
    def _scores(self) -> dict[str, np.ndarray]:
        """One feature for each signal, which makes a fit quick."""
        assert self._choices is not None
        return likeliest_scores(self._choices)

    @cached_property
    def _without(self) -> float:
        assert self._choices is not None
        return log_likelihood(self._choices.with_features(self._scores))

    def _features(self, name: str, networks: Networks) -> np.ndarray:
        """For the rows of the leader's table."""
        signal, parts = self._fitter.signal(name, 1, None, networks), []
        for users, choices in self._own:
            features = signal.evidence(Blend([signal]).encoded(users)).features(choices.candidates.item_nums)
            parts.append(choices.with_features({name: features}))
        joined = self._validation.leaders(parts)
        return joined.candidates.features[name] if joined else np.empty(0)

    def _best_options(self, name: str) -> Options:
        """By the signal's own lists. The first that is better than the default ends the search."""
        default, *others = self._fitter.options(name)
        if name == Towers.name or not others:  # The towers' prior is fitted on the table.
            return default

        def figure(options: Options) -> float:
            return self._validation.alone(self._fitter.signal(name, 1, options))

        to_beat = figure(default)
        return next((each for each in others if figure(each) > to_beat), default)
