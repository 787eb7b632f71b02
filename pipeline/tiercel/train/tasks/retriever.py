"""A two-tower model with the terms that validation adds to it: features in, vectors out."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from merlin.schema import Tags

from tiercel.bundle import layout
from tiercel.frameworks.interface import HistoryTerm
from tiercel.loader.arrays import Batch, to_batch
from tiercel.models.problems import RetrievalProblem
from tiercel.models.settings import RetrievalSettings
from tiercel.signals.blend import Blend, expected_counts
from tiercel.signals.item_item import ItemItem, fit_item_item
from tiercel.signals.popularity import Popularity
from tiercel.store.processed import SEEN, SPLITS
from tiercel.train.data import TrainingData, user_tables
from tiercel.train.loop.preparation import build_learner, run_in_pieces
from tiercel.train.session import Session

MOST_ITEM_ITEM_EVENTS = 3_000_000
TYPICAL_ROWS = 512


@dataclass(frozen=True)
class EventFacts:
    """What retrieval needs to know of a job's events."""

    has_times: bool
    history: str | None  # the column of the history that preprocessing built
    positive_label: str | None


class Retriever:
    """A user's vector is [tower / temperature, item-to-item, 1] and an item's is [tower, item-to-item, added score].

    `counts` [items] are the positive training rows.
    """

    def __init__(
        self, session: Session, data: TrainingData, settings: RetrievalSettings, counts: np.ndarray, facts: EventFacts
    ) -> None:
        self._session, self._data, self.counts = session, data, counts
        targets = data.targets if settings.model == "joint" else []
        self.problem = RetrievalProblem(data.schema, settings, data.catalogue, counts, session.seed, targets)
        self.learner = build_learner(session, self.problem, ["query", "item"])
        self._unordered_history = None if facts.has_times else facts.history
        self.takes_item_item = self._unordered_history is not None
        untrained_can_trend = facts.has_times and not counts.all()
        self._typical_rows = data.sample(self.problem.user_features, TYPICAL_ROWS) if untrained_can_trend else None

    def weights_changed(self) -> None:
        """Forget what was worked out from the earlier weights."""
        for name in ("item_embeddings", "_expected_counts"):
            vars(self).pop(name, None)

    @cached_property
    def item_embeddings(self) -> np.ndarray:
        """[items, dim], from the item tower."""
        return run_in_pieces(self._session, self.learner, "item", self._data.catalogue)["vector"]

    def user_vectors(self, users: pa.Table, blend: Blend) -> np.ndarray:
        """[users, width], for rows of a processed table of users."""
        parts = [self._scaled_queries(to_batch(users.select(self.problem.user_features.column_names)))]
        if blend.item_item:
            parts.append(self._item_item.user_vectors(users[SEEN].combine_chunks()))
        return np.concatenate([*parts, np.ones((len(users), 1), np.float32)], axis=1)

    def every_users_vector(self, blend: Blend) -> np.ndarray:
        """As they stand after all events."""
        users = self._data.view.users
        tables = user_tables(users, range(pq.read_metadata(users).num_rows))
        return np.concatenate([self.user_vectors(table, blend) for table in tables])

    def item_vectors(self, blend: Blend, now: Popularity) -> np.ndarray:
        """[items, width]"""
        linear = [np.float32(blend.item_item) * self._item_item.outputs] if blend.item_item else []
        added = blend.item_scores(now, self.counts, self._expected_counts if blend.trend else self.counts)
        return np.concatenate([self.item_embeddings, *linear, added[:, None]], axis=1)

    def prepare_item_item(self) -> None:
        """All workers call this together, before any of them needs the model alone."""
        _ = self._item_item

    def export_towers(self, bundle: Path, blend: Blend) -> None:
        """For a user whom the bundle does not hold, the history stands in for all their items."""
        history = None
        if blend.item_item and self._unordered_history:
            by_code = np.zeros((len(self.problem.nums_by_code), self._item_item.inputs.shape[1]), np.float32)
            by_code[self._data.catalogue[self.problem.item_id]] = self._item_item.inputs
            history = HistoryTerm(self._unordered_history, by_code)
        self.learner.export("query", bundle / layout.QUERY_MODEL, history)
        self._session.heartbeat.beat()
        self.learner.export("item", bundle / layout.ITEM_MODEL)

    def _scaled_queries(self, features: Batch) -> np.ndarray:
        vectors = run_in_pieces(self._session, self.learner, "query", features)["vector"]
        return vectors / np.float32(self.problem.settings.temperature)

    @cached_property
    def _expected_counts(self) -> np.ndarray:
        if self._typical_rows is None:
            return self.counts
        return expected_counts(self.counts, self._scaled_queries(self._typical_rows), self.item_embeddings)

    @cached_property
    def _item_item(self) -> ItemItem:
        """Fitted on the training rows, of a sample of the users if they are many."""
        data, workers = self._data, self._session.workers
        user_id, item_id = data.schema.select_by_tag(Tags.USER_ID).first.name, self.problem.item_id
        stride = -(-data.rows(SPLITS[0]) // MOST_ITEM_ITEM_EVENTS)
        pairs = [np.empty((2, 0), np.int32)]
        for batch in data.scan(SPLITS[0], [user_id, item_id]):
            both = np.stack([batch[user_id], self.problem.nums_by_code[batch[item_id]]])
            pairs.append(both[:, batch[user_id] % stride == 0])
        users, items = np.concatenate(workers.gather(np.concatenate(pairs, axis=1)), axis=1)
        self._session.heartbeat.enter("retrieval, fitting the item-to-item term", patient=True)
        fitted = fit_item_item(users, items, len(self.counts), self._session.seed) if workers.leads else None
        return workers.broadcast(fitted)
