"""Fitting the signals on the events up to some split, the same on every worker."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from tiercel import progress
from tiercel.job.schema import Retrieval
from tiercel.signals.blend import SIGNALS
from tiercel.signals.crowd import Popularity, Trend
from tiercel.signals.interface import Histories, Signal
from tiercel.signals.linear import ITEM_TO_ITEM_PENALTIES, CoOccurrence, ItemToItem, LinearSignal, NextItem
from tiercel.signals.popularity import Counts
from tiercel.signals.repeats import Repeats
from tiercel.signals.ridge import MOST_OUTPUT_ITEMS
from tiercel.signals.sequence import SequenceSignal
from tiercel.store.processed import SPLITS
from tiercel.store.timelines import LONGEST_TIMELINE, Timelines
from tiercel.train.data import TrainingData, user_tables
from tiercel.train.session import Session
from tiercel.train.tasks.retriever import EventFacts
from tiercel.train.tasks.sequence import SequenceTask

MOST_EVENTS = 5_000_000
# Past so many items a fit takes too long to try several penalties.
MOST_ITEMS_FOR_A_CHOICE = 60_000
# A transformer learns nothing from fewer events that the linear signals do not.
LEAST_SEQUENCE_EVENTS = 20_000


class SignalFitter:
    """`names` are the signals that the job allows and its data supports. Every worker makes each call."""

    def __init__(self, session: Session, data: TrainingData, section: Retrieval, facts: EventFacts) -> None:
        self._session, self._data, self._section = session, data, section
        self._items = len(next(iter(data.catalogue.values())))
        trained, has_times = self.counts(splits=1), facts.has_times
        self._baselines = ["item_to_item", "co_occurrence"] if facts.sessions_are_users else ["item_to_item"]
        asked_for = bool(section.sequence.model_dump(exclude_none=True))
        applies = {
            "sequence": has_times
            and data.has("valid")
            and (asked_for or trained.counts.sum() >= LEAST_SEQUENCE_EVENTS),
            "next_item": has_times,
            "repeats": section.include_seen,
            "trend": trained.has_times,
        }
        allowed = section.signals.model_dump()
        self.names = [name for name in SIGNALS if data.has_timelines and allowed.get(name) and applies.get(name, True)]
        self.sequence: SequenceTask | None = None
        if "sequence" in self.names:
            self.sequence = SequenceTask(session, data, section.sequence, section.include_seen)
        self.penalty = ITEM_TO_ITEM_PENALTIES[0]
        self._splits, self._fitted = 0, dict[str, Signal]()

    def counts(self, splits: int) -> Counts:
        """Of each item's events in the first so many splits."""
        return Counts.read(self._data.view.popularity, self._items, splits, self._section.include_seen)

    def keep(self, names: Iterable[str]) -> None:
        """Drop the other signals."""
        self.names = list(names)
        if "sequence" not in self.names:
            self.sequence = None

    def signals(self, splits: int) -> list[Signal]:
        """Those of `names`, as they stand after the first so many splits."""
        return [self._sequence_signal() if name == "sequence" else self._fit(name, splits) for name in self.names]

    def baselines(self, splits: int) -> dict[str, LinearSignal]:
        """The signals that lists are compared with, whether or not the blend has them."""
        fitted = [self._fit(name, splits) for name in self._baselines if self._data.has_timelines]
        return {signal.name: signal for signal in fitted if isinstance(signal, LinearSignal)}

    def choose_penalty(self, measure: Callable[[LinearSignal], float]) -> None:
        """Item to item's, by a figure on validation. One that is better than the default ends the search."""
        name = ItemToItem.name
        if not self._data.has_timelines or np.count_nonzero(self.counts(splits=1).counts) > MOST_ITEMS_FOR_A_CHOICE:
            return
        default = self.baselines(splits=1)[name]
        to_beat = measure(default)
        for self.penalty in ITEM_TO_ITEM_PENALTIES[1:]:
            del self._fitted[name]
            if measure(self.baselines(splits=1)[name]) > to_beat:
                return
        self.penalty, self._fitted[name] = ITEM_TO_ITEM_PENALTIES[0], default

    def histories(self, timelines: Timelines) -> Histories:
        """What the signals need of these users. A worker may call this alone."""
        return Histories(timelines, self.sequence.user_vectors(timelines) if self.sequence else None)

    def every_users_history(self) -> Histories:
        """As they stand after all events. A worker may call this alone."""
        users = self._data.view.users
        tables = user_tables(users, range(pq.read_metadata(users).num_rows))
        return self.histories(Timelines.joined([Timelines.of(table).last(LONGEST_TIMELINE) for table in tables]))

    def _sequence_signal(self) -> Signal:
        assert self.sequence is not None
        signal = SequenceSignal({"item_vectors": self.sequence.item_vectors()})
        if self._section.index == "exact":  # A second scan would undo what an index saves.
            signal.search = self._session.framework.search(signal.arrays["item_vectors"])
        return signal

    def _fit(self, name: str, splits: int) -> Signal:
        splits = max(number + 1 for number in range(splits) if self._data.has(SPLITS[number]))
        if splits != self._splits:
            self._splits, self._fitted = splits, {}
        if name not in self._fitted:
            workers = self._session.workers
            self._session.heartbeat.enter(f"retrieval, fitting {name}", patient=True)
            arrays = self._arrays_of(name, splits) if workers.leads else None
            self._fitted[name] = SIGNALS[name](workers.broadcast(arrays))
        return self._fitted[name]

    def _arrays_of(self, name: str, splits: int) -> dict[str, Any]:
        if name in ("popularity", "trend"):
            return (Popularity.fit if name == "popularity" else Trend.fit)(self.counts(splits)).arrays
        timelines = self._data.timelines(splits, MOST_EVENTS)
        if name == "repeats":
            return Repeats.fit(timelines, self._items).arrays
        if name == "co_occurrence":
            return CoOccurrence.fit(timelines, self._items).arrays
        chosen = min(len(np.unique(timelines.item_nums)), MOST_OUTPUT_ITEMS)
        with progress.step(f"retrieval, fitting {name.replace('_', ' ')}", chosen, "items") as advance:
            if name == "next_item":
                return NextItem.fit(timelines, self._items, advance).arrays
            return ItemToItem.fit(timelines, self._items, self.penalty, advance).arrays
