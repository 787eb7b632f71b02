"""Fitting the signals on the events up to some split, the same on every worker."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

from tiercel.features.popularity import Counts
from tiercel.ranking.blend import Blend
from tiercel.ranking.candidates import Weights
from tiercel.signals.interface import Networks, Options, Shape, Signal, Source
from tiercel.signals.registry import SIGNALS
from tiercel.signals.towers import Towers
from tiercel.store.timelines import Timelines
from tiercel.train.data import TrainingData
from tiercel.train.session import Session

MOST_EVENTS = 5_000_000  # for each worker


class SignalFitter:
    """`read_timelines` takes a number of splits, and a bound on the events. Every worker makes each call."""

    def __init__(
        self, session: Session, data: TrainingData, shape: Shape, read_timelines: Callable[[int, int], Timelines]
    ) -> None:
        self._session, self._data, self.shape, self._read_timelines = session, data, shape, read_timelines
        self._splits = 0
        self._fitted: dict[tuple, Signal] = {}  # on so many splits
        self._timelines: Callable[[], Timelines]

    def counts(self, splits: int) -> Counts:
        """Of each item's events in the first so many splits."""
        return self._data.counts(splits, self.shape.section.include_seen or self.shape.of_baskets)

    def options(self, name: str) -> list[Options]:
        """A signal's settings for validation to choose among, the default first."""
        return list(SIGNALS[name].options(self.shape, self.counts(1)))

    def signal(self, name: str, splits: int, options: Options | None, networks: Networks | None = None) -> Signal:
        """As it stands after the first so many splits. Without `options`, it has its defaults."""
        kind, options, splits = SIGNALS[name], options or self.options(name)[0], self._data.last_filled(splits)
        if splits != self._splits:
            self._splits, self._fitted = splits, {}
            self._timelines = cache(partial(self._read_timelines, splits, self._session.most_events(MOST_EVENTS)))
        title = f"retrieval, fitting {name.replace('_', ' ')}"

        def divide(part: str, work: Callable[[Any], Any], pieces: Sequence[Any]) -> list[Any]:
            return self._session.divided(f"{title}, {part}", work, pieces)

        source = Source(self.counts(splits), self._timelines, {name: networks} if networks else {}, divide)
        if networks:  # They change as they train.
            return kind.fit(source, options)
        if (key := (name, *options.items())) not in self._fitted:
            self._session.heartbeat.enter(title, patient=True)
            self._fitted[key] = kind.fit(source, options)
        return self._fitted[key]

    def blend(
        self, splits: int, weights: Weights, options: Mapping[str, Options], networks: Mapping[str, Networks]
    ) -> Blend:
        """The signals that `weights` names, as they stand after the first so many splits."""
        if self.shape.section.index != "exact":  # A second scan would undo what an index saves.
            networks = {
                n: own if n == Towers.name else replace(own, search=lambda _: None) for n, own in networks.items()
            }
        return Blend([self.signal(name, splits, options.get(name), networks.get(name)) for name in weights], weights)
