"""The blend that completes baskets. It is fitted on whole sessions, where the users' one is fitted on timelines."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from tiercel import progress
from tiercel.encoding.list_columns import as_lists
from tiercel.evaluate.retrieval_metrics import DEPTH, MODEL, RetrievalMetrics, Truth
from tiercel.ranking.blend import Blend
from tiercel.ranking.candidates import Choices, Weights
from tiercel.ranking.fitting import accepted_parts, are_enough
from tiercel.recommend.pipeline import ListMaker, ListOptions, Queries
from tiercel.search.limits import Limits
from tiercel.search.popular import PopularSearch
from tiercel.signals.baselines import BASKET_BASELINES, Baselines
from tiercel.signals.interface import Shape
from tiercel.signals.registry import signals_for
from tiercel.signals.towers import Towers
from tiercel.store.event_log import EventLog
from tiercel.store.processed import SPLITS
from tiercel.store.timelines import Timelines
from tiercel.train.data import TrainingData
from tiercel.train.session import Session
from tiercel.train.tasks.list_choices import learnt_weights, standing_weights
from tiercel.train.tasks.signal_fitting import SignalFitter

BASKETS_AT_ONCE, MOST_JUDGED = 4_096, 100_000  # The blend is learnt on the first part alone.
_PHASE = "retrieval, completing baskets"


class Baskets:
    """Every worker makes each call, and the leader does the work. `towers` are as they stand at that moment."""

    def __init__(self, session: Session, data: TrainingData, shape: Shape) -> None:
        self._session, self._data = session, data
        self._fitter = SignalFitter(session, data, replace(shape, of_baskets=True), self._earlier_baskets)

    def fit_weights(self, towers: Towers) -> Weights:
        """On validation, if it has enough baskets."""
        session, names = self._session, signals_for(self._fitter.shape)
        if self._data.has("valid"):
            progress.say("baskets: blending on validation")
            choices = self._choices(self.blend(towers, 1, dict.fromkeys(names, ())))
            if kept := session.on_the_leader(
                _PHASE, lambda: choices and are_enough(choices) and accepted_parts(choices)
            ):
                return learnt_weights(session, self._choices(self.blend(towers, 1, dict.fromkeys(kept, ()))))
        return standing_weights(names, session.earlier_ordering.basket_weights if session.earlier_ordering else None)

    def blend(self, towers: Towers, splits: int, weights: Weights) -> Blend:
        """As it stands after the first so many splits."""
        return Blend([towers, *(self._fitter.signal(name, splits, None) for name in list(weights)[1:])], weights)

    def evaluate(self, towers: Towers, weights: Weights, split: str) -> dict[str, Any]:
        """Each basket is judged on a seeded share of its items, from the rest."""
        splits, options = SPLITS.index(split), ListOptions(DEPTH, allow=self._allowed(split))
        counts = self._fitter.counts(splits)
        maker = ListMaker(self.blend(towers, splits, weights), PopularSearch(counts.targets))
        baselines = Baselines(
            counts.baselines(), [self._fitter.signal(n, splits, None) for n in BASKET_BASELINES], False
        )

        def judge() -> dict[str, Any]:
            state = RetrievalMetrics(counts.events)
            for known, truth in self._held_out(split, MOST_JUDGED):
                queries = Queries.of_baskets(known, towers)
                lists = maker.top(queries, options).item_nums
                others = baselines.lists(known, lists.shape[1], Limits(queries.barred, options.allow))
                state.add({MODEL: lists, **others}, truth, np.zeros(len(known), bool), known.lengths)
            return state.result()

        return self._session.on_the_leader(_PHASE, judge)

    def _choices(self, blend: Blend) -> Choices | None:
        """Only the leader's."""
        parts = []
        for known, truth in self._held_out("valid", BASKETS_AT_ONCE) if self._session.workers.leads else ():
            queries = Queries.of_baskets(known, blend.towers)
            for rows, table in blend.candidates(queries.users, Limits(queries.barred, self._allowed("valid"))):
                parts.append(Choices.of(table, truth.gains(table.item_nums, rows), len(table.item_nums)))
        return Choices.joined(parts) if parts else None

    def _allowed(self, split: str) -> np.ndarray | None:
        known = self._data.view.known_items(split)
        return None if known is None else np.arange(known)

    def _earlier_baskets(self, splits: int, most_events: int) -> Timelines:
        baskets = self._baskets(range(splits))
        return baskets.take(np.arange(0, len(baskets), 1 + len(baskets.item_nums) // most_events))

    def _baskets(self, splits: range) -> Timelines:
        """Those of two items or more."""
        baskets = EventLog.of(pq.read_table(self._data.view.baskets, filters=[("split", "in", list(splits))]))
        return baskets.take(np.flatnonzero(baskets.lengths > 1))

    def _held_out(self, split: str, most: int) -> Iterator[tuple[Timelines, Truth]]:
        """The known items of some baskets, and their others. A basket's items are stored shuffled."""
        number, rng = SPLITS.index(split), np.random.default_rng(self._session.seed)
        baskets = self._baskets(range(number, number + 1))
        order = rng.permutation(len(baskets))[:most]
        for start in range(0, len(order), BASKETS_AT_ONCE):
            some = baskets.take(order[start : start + BASKETS_AT_ONCE])
            is_hidden = some.ages < rng.integers(1, some.lengths)[some.rows]
            hidden = some.where(is_hidden)
            yield some.where(~is_hidden), Truth(as_lists(hidden.item_nums, hidden.lengths), None)
