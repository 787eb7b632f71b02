"""The blend that completes baskets. It is fitted on whole sessions, where the users' one is fitted on timelines."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from tiercel import progress
from tiercel.bundle.stored_signals import WeightedSignals
from tiercel.encoding.list_columns import as_lists
from tiercel.evaluate.retrieval_metrics import DEPTH, MODEL, RetrievalMetrics, Truth
from tiercel.recommend.pipeline import ListMaker, ListOptions, Queries
from tiercel.search.exact import ExactSearch
from tiercel.search.popular import PopularSearch
from tiercel.signals.baselines import Baselines
from tiercel.signals.blend import TOWERS, Blend, Weights
from tiercel.signals.crowd import Popularity, Trend
from tiercel.signals.interface import Histories, Signal
from tiercel.signals.learning import DEFAULT_WEIGHTS, LEAST_USERS, Choices, best_weights, helpful_signals
from tiercel.signals.linear import ITEM_TO_ITEM_PENALTIES, CoOccurrence, ItemToItem, LinearSignal
from tiercel.signals.popularity import Counts
from tiercel.store.processed import SPLITS
from tiercel.store.timelines import EVENT_ITEMS, Timelines
from tiercel.train.data import TrainingData
from tiercel.train.session import Session

MOST_EVENTS = 5_000_000
BASKETS_AT_ONCE, MOST_JUDGED = 4_096, 100_000  # The blend is learnt on the first part alone.


class BasketTask:
    """The leader alone does the work. `item_vectors` gives the towers' after so many splits."""

    def __init__(self, session: Session, data: TrainingData, item_vectors: Callable[[int], np.ndarray]) -> None:
        self._session, self._data, self._item_vectors = session, data, item_vectors
        self._items = pq.read_metadata(data.view.items).num_rows
        self._weights: Weights = {name: DEFAULT_WEIGHTS[name] for name in (TOWERS, ItemToItem.name, CoOccurrence.name)}
        self._fitted: tuple[int, dict[str, Signal]] = 0, {}

    def choose(self) -> dict[str, Any]:
        """Learn the weights on validation, if it has enough baskets. Every worker calls this."""
        progress.say("baskets: blending on validation")
        return self._on_the_leader(self._choose)

    def evaluate(self, split: str) -> dict[str, Any]:
        """Each basket is judged on a seeded share of its items, from the rest. Every worker calls this."""
        return self._on_the_leader(lambda: self._evaluate(split))

    def export(self) -> WeightedSignals:
        """As they stand after all events."""
        signals = self._signals(len(SPLITS))
        return WeightedSignals([signals[name] for name in self._weights if name != TOWERS], self._weights)

    def _on_the_leader(self, work: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        self._session.heartbeat.enter("retrieval, completing baskets", patient=True)
        return self._session.workers.broadcast(work() if self._session.workers.leads else None)

    def _choose(self) -> dict[str, Any]:
        for known, truth in self._held_out("valid", BASKETS_AT_ONCE):
            choices = self._choices(list(self._signals(1)), known, truth)
            if len(choices.gains) >= LEAST_USERS:
                self._weights = best_weights(self._choices(helpful_signals(choices), known, truth))
        return {"weights": self._weights}

    def _choices(self, names: list[str], known: Timelines, truth: Truth) -> Choices:
        blend = self._blend(1, dict.fromkeys(names, ()))
        vectors, barred = Queries.of_baskets(known, blend.item_vectors).vectors, (known.rows, known.item_nums)
        pools = blend.pools(vectors, Histories(known), barred, self._allowed("valid"))
        return Choices.joined([Choices(pool, truth.gains(pool.item_nums, rows)) for rows, pool in pools])

    def _evaluate(self, split: str) -> dict[str, Any]:
        splits, options = SPLITS.index(split), ListOptions(DEPTH, allow=self._allowed(split))
        popular = self._counts(splits).baselines()
        maker = ListMaker(self._blend(splits, self._weights), PopularSearch(popular["popularity"]))
        linear = {name: each for name, each in self._signals(splits).items() if isinstance(each, LinearSignal)}
        baselines, state = Baselines(popular, linear, include_seen=False), RetrievalMetrics(popular["popularity"])
        for known, truth in self._held_out(split, MOST_JUDGED):
            lists = maker.top(Queries.of_baskets(known, maker.blend.item_vectors), options).item_nums
            others = baselines.lists(len(known), known, lists.shape[1], (known.rows, known.item_nums), options.allow)
            state.add({MODEL: lists, **others}, truth, np.zeros(len(known), bool), known.lengths)
        return state.result()

    def _blend(self, splits: int, weights: Weights) -> Blend:
        items, signals = self._item_vectors(splits), self._signals(splits)
        search: ExactSearch = self._session.framework.search(items)
        return Blend(search, items, [signals[name] for name in weights if name != TOWERS], weights)

    def _signals(self, splits: int) -> dict[str, Signal]:
        if self._fitted[0] != splits:
            baskets, now = self._baskets(range(splits)), self._counts(splits)
            baskets = baskets.take(np.arange(0, len(baskets), 1 + len(baskets.item_nums) // MOST_EVENTS))
            signals: list[Signal] = [CoOccurrence.fit(baskets, self._items), Popularity.fit(now)]
            signals += [Trend.fit(now)] if now.has_times else []
            with progress.step("baskets, fitting item to item", len(np.unique(baskets.item_nums)), "items") as advance:
                signals.append(ItemToItem.fit(baskets, self._items, ITEM_TO_ITEM_PENALTIES[0], advance))
            self._fitted = splits, {signal.name: signal for signal in signals}
        return self._fitted[1]

    def _counts(self, splits: int) -> Counts:
        return Counts.read(self._data.view.popularity, self._items, splits, repeats_count=True)

    def _allowed(self, split: str) -> np.ndarray | None:
        known = self._data.view.known_items(split)
        return None if known is None else np.arange(known)

    def _baskets(self, splits: range) -> Timelines:
        """Those of two items or more."""
        wanted = [("split", "in", list(splits))]
        baskets = Timelines.of(pq.read_table(self._data.view.baskets, columns=[EVENT_ITEMS], filters=wanted))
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
