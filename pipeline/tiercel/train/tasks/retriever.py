"""A trained two-tower model with the terms that validation adds to it: vectors in, vectors out."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import tensorflow as tf
from merlin.schema import Tags

from tiercel.bundle.writing import RetrievalExport
from tiercel.frameworks.tensorflow.export import export_model
from tiercel.frameworks.tensorflow.layers.heads import Target
from tiercel.frameworks.tensorflow.learner import Tensors, signature
from tiercel.frameworks.tensorflow.models.two_tower import TwoTower
from tiercel.job.features import features_of
from tiercel.loader.arrays import Batch, to_batch
from tiercel.models.settings import RetrievalSettings
from tiercel.signals.blend import Blend, expected_counts
from tiercel.signals.item_item import ItemItem, fit_item_item
from tiercel.signals.popularity import Popularity
from tiercel.store.processed import SEEN, SPLITS
from tiercel.train.data import TrainingData, user_tables
from tiercel.train.inference import on_arrays
from tiercel.train.session import Session

MOST_ITEM_ITEM_EVENTS = 3_000_000
TYPICAL_ROWS = 512


class Retriever:
    """A user's vector is [tower / temperature, item-to-item, 1] and an item's is [tower, item-to-item, added score]."""

    def __init__(self, session: Session, data: TrainingData, settings: RetrievalSettings, counts: np.ndarray) -> None:
        """`counts` are each item's positive training rows."""
        self._session, self._data, self.counts = session, data, counts
        targets: list[Target] = data.targets if settings.model == "joint" else []
        self.learner = learner = TwoTower(data.schema, settings, data.catalogue, counts, session.job.seed, targets)
        beat = session.heartbeat.beat
        self._queries = on_arrays(lambda x: {"vector": learner.queries(x)}, learner.user_features, beat)
        self._items = on_arrays(lambda x: {"vector": learner.items(x)}, learner.item_features, beat)
        history = next((feature.name for feature in features_of(session.job) if feature.role == "history"), None)
        self.has_history = history is not None
        self._unordered_history = None if session.job.events.time else history
        self.takes_item_item = self._unordered_history is not None
        untrained_can_trend = session.job.events.time is not None and not counts.all()
        self._typical_rows = data.sample(learner.user_features, TYPICAL_ROWS) if untrained_can_trend else None

    def user_vectors(self, users: pa.Table, with_item_item: bool) -> np.ndarray:
        parts = [self._scaled_queries(to_batch(users.select(self.learner.user_features.column_names)))]
        if with_item_item:
            parts.append(self._item_item.user_vectors(users[SEEN].combine_chunks()))
        return np.concatenate([*parts, np.ones((len(users), 1), np.float32)], axis=1)

    def blender(self, now: Popularity) -> Callable[[Blend], np.ndarray]:
        """Gives the item vectors for a blend, from the weights as they are at this call."""
        embeddings, expected = self._items(self._data.catalogue)["vector"], self.counts
        if self._typical_rows is not None:
            expected = expected_counts(self.counts, self._scaled_queries(self._typical_rows), embeddings)

        def item_vectors(blend: Blend) -> np.ndarray:
            linear = [np.float32(blend.item_item) * self._item_item.outputs] if blend.item_item else []
            return np.concatenate([embeddings, *linear, blend.item_scores(now, self.counts, expected)[:, None]], axis=1)

        return item_vectors

    def prepare_item_item(self) -> None:
        """All workers call this together, before any of them needs the model alone."""
        _ = self._item_item

    def export(
        self, bundle: Path, blend: Blend, now: Popularity, fallback: str, rerank_weight: float
    ) -> RetrievalExport:
        learner, users = self.learner, self._data.view.users
        for name, function, features in (
            ("query", lambda x: {"vector": self._query_graph(x, bool(blend.item_item))}, learner.user_features),
            ("item", lambda x: {"vector": learner.items(x)}, learner.item_features),
        ):
            export_model(bundle / "models" / name, function, signature(features), ["vector"], learner.variables)
        tables = user_tables(users, range(pq.read_metadata(users).num_rows))
        return RetrievalExport(
            item_vectors=self.blender(now)(blend),
            user_vectors=np.concatenate([self.user_vectors(table, bool(blend.item_item)) for table in tables]),
            popularity=now.fallbacks(blend.half_life)[fallback],
            embedding_dim=learner.settings.embedding_dim,
            rerank_weight=rerank_weight,
            baselines=now.baselines(),
        )

    def _scaled_queries(self, features: Batch) -> np.ndarray:
        return self._queries(features)["vector"] / np.float32(self.learner.settings.temperature)

    def _query_graph(self, features: Tensors, with_item_item: bool) -> tf.Tensor:
        """`user_vectors` for a user whom the bundle does not hold; their history stands in for all their items."""
        tower = self.learner.queries(features) / self.learner.settings.temperature
        parts = [tower]
        if with_item_item and self._unordered_history:
            by_code = np.zeros((len(self.learner.nums_by_code), self._item_item.inputs.shape[1]), np.float32)
            by_code[self._data.catalogue[self.learner.item_id]] = self._item_item.inputs
            summed = tf.reduce_sum(tf.gather(by_code, features[self._unordered_history]), 1)
            parts.append(tf.math.l2_normalize(summed, 1))
        return tf.concat([*parts, tf.ones_like(tower[:, :1])], 1)

    @cached_property
    def _item_item(self) -> ItemItem:
        """Fitted on the training rows, of a sample of the users if they are many."""
        data, workers = self._data, self._session.workers
        user_id, item_id = data.schema.select_by_tag(Tags.USER_ID).first.name, self.learner.item_id
        stride = -(-data.rows(SPLITS[0]) // MOST_ITEM_ITEM_EVENTS)
        pairs = [np.empty((2, 0), np.int32)]
        for batch in data.scan(SPLITS[0], [user_id, item_id]):
            both = np.stack([batch[user_id], self.learner.nums_by_code[batch[item_id]]])
            pairs.append(both[:, batch[user_id] % stride == 0])
        users, items = np.concatenate(workers.gather(np.concatenate(pairs, axis=1)), axis=1)
        self._session.heartbeat.enter("retrieval, fitting the item-to-item term", patient=True)
        seed = self._session.job.seed
        return workers.broadcast(fit_item_item(users, items, len(self.counts), seed) if workers.leads else None)
