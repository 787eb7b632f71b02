"""A two-tower model with the terms that validation adds to it: features in, vectors out."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tiercel.bundle import layout
from tiercel.job.schema import Job
from tiercel.loader.arrays import Batch, to_batch
from tiercel.models.problems import RetrievalProblem
from tiercel.models.settings import RetrievalSettings
from tiercel.signals.item_terms import ItemTerms, expected_counts
from tiercel.signals.popularity import Counts
from tiercel.store.processed import LIKED
from tiercel.train.data import TrainingData, user_tables
from tiercel.train.loop.preparation import build_learner, run_in_pieces
from tiercel.train.session import Session

TYPICAL_ROWS = 512


@dataclass(frozen=True)
class EventFacts:
    """What retrieval needs to know of a job's events."""

    has_times: bool
    liked: str | None  # the column that is 1 for the events that teach a liking, if not all do
    is_weighted: bool
    sessions_are_users: bool

    @classmethod
    def of(cls, job: Job) -> "EventFacts":
        """From the job alone."""
        label = job.positive_label
        liked = LIKED if job.events.is_weighted else label.output if label else None
        return cls(job.events.time is not None, liked, job.events.is_weighted, job.sessions_are_users)


class Retriever:
    """A user's vector is [tower / temperature, 1] and an item's is [tower, added score].

    `counts` [items] are the positive training rows, and `weight` is the column that weighs a row's loss.
    """

    def __init__(
        self,
        session: Session,
        data: TrainingData,
        settings: RetrievalSettings,
        counts: np.ndarray,
        facts: EventFacts,
        weight: str | None,
    ) -> None:
        self._session, self._data, self.counts = session, data, counts
        targets = data.targets if settings.model == "joint" else []
        self.problem = RetrievalProblem(data.schema, settings, data.catalogue, counts, session.seed, targets, weight)
        self.learner = build_learner(session, self.problem, ["query", "item"])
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

    def user_vectors(self, users: pa.Table) -> np.ndarray:
        """[users, dim + 1], for rows of a processed table of users."""
        queries = self._scaled_queries(to_batch(users.select(self.problem.user_features.column_names)))
        return np.concatenate([queries, np.ones((len(users), 1), np.float32)], axis=1)

    def every_users_vector(self) -> np.ndarray:
        """As they stand after all events."""
        users = self._data.view.users
        tables = user_tables(users, range(pq.read_metadata(users).num_rows))
        return np.concatenate([self.user_vectors(table) for table in tables])

    def item_vectors(self, terms: ItemTerms, now: Counts) -> np.ndarray:
        """[items, dim + 1]"""
        added = terms.item_scores(now, self.counts, self.expected(terms))
        return np.concatenate([self.item_embeddings, added[:, None]], axis=1)

    def expected(self, terms: ItemTerms) -> np.ndarray:
        """[items]: the counts that the trend is measured against."""
        return self._expected_counts if terms.trend else self.counts

    def export_towers(self, bundle: Path) -> None:
        """Save both networks."""
        self.learner.export("query", bundle / layout.QUERY_MODEL)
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
