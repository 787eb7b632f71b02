"""Merlin's `TwoTowerModelV2` with a loss over the whole catalogue, and optionally a like/dislike head."""

from collections.abc import Mapping, Sequence

import merlin.models.tf as mm
import numpy as np
import tensorflow as tf
from merlin.schema import Schema, Tags

from tiercel.frameworks.tensorflow.layers.embeddings import EmbeddingTable, vocabulary_of, vocabulary_sizes
from tiercel.frameworks.tensorflow.layers.heads import Target, heads_for, label_loss, predictions
from tiercel.frameworks.tensorflow.layers.tower import Tower
from tiercel.frameworks.tensorflow.learner import Concat, Learner, Tensors, only, sample_batch
from tiercel.frameworks.tensorflow.losses import log_inclusion, sampled_softmax_loss
from tiercel.frameworks.tensorflow.randomness import Noise
from tiercel.job.features import STREAK_TAG
from tiercel.models.settings import RetrievalSettings

INITIAL_DEVIATION = 0.05
CANDIDATE_MULTIPLE = 32
UNKNOWN_RATE = 0.05
# A user's id is hidden far more often where a history can stand in, since it only memorises what was already seen.
UNKNOWN_USER_RATE = 0.5


class TwoTower(Learner):
    """`catalogue` holds every item's features and `counts` its positive training rows.

    With `targets` the model is joint: it sees all rows, and retrieval learns from the positive ones.
    """

    dense_damping = 0.1
    look_ups = 2

    def __init__(
        self,
        schema: Schema,
        settings: RetrievalSettings,
        catalogue: Mapping[str, np.ndarray],
        counts: np.ndarray,
        seed: int,
        targets: Sequence[Target] = (),
    ) -> None:
        self.settings, self._targets = settings, targets
        features = schema.excluding_by_tag([Tags.TARGET, STREAK_TAG])
        self.user_features, self.item_features = features.select_by_tag(Tags.USER), features.select_by_tag(Tags.ITEM)
        self.features = self.user_features + self.item_features
        item_id = self.item_features.select_by_tag(Tags.ITEM_ID)
        self.item_id = item_id.first.name
        labels = schema.select_by_name([target.name for target in targets])
        self.inputs = self.features + labels if targets else self.user_features + item_id
        self._positive = next((target for target in targets if target.kind == "binary"), None)

        self.table = EmbeddingTable(vocabulary_sizes(self.features), settings.embedding_dim, INITIAL_DEVIATION, seed)
        rates = self._unknown_rates(vocabulary_of(item_id.first))
        query = Tower(self.user_features, self.table, rates, settings.dropout)
        item = Tower(self.item_features, self.table, rates)
        self.model = mm.TwoTowerModelV2(
            mm.Encoder(query, prep_features=False), mm.Encoder(item, prep_features=False), schema=self.features
        )
        self._label_head = [mm.MLPBlock([settings.embedding_dim]), heads_for(targets)] if targets else []
        sample = sample_batch(self.features)
        self._label_outputs(self.queries(sample), self.items(sample))

        self._catalogue = {name: tf.constant(catalogue[name]) for name in self.item_features.column_names}
        self.nums_by_code = np.zeros(item_id.first.int_domain.max + 1, np.int32)
        self.nums_by_code[catalogue[self.item_id]] = np.arange(len(counts))
        self._trained_items = tf.constant(np.flatnonzero(counts), tf.int32)
        positives = settings.batch_size * (self._positive.mean if self._positive else 1)
        frequencies = counts / counts.sum()
        self._log_q = tf.constant(log_inclusion(frequencies, min(positives, counts.sum()), settings.negatives))

    def queries(self, features: Tensors, noise: Noise | None = None) -> tf.Tensor:
        return self.model.query_encoder(only(features, self.user_features), noise=noise)

    def items(self, features: Tensors, noise: Noise | None = None) -> tf.Tensor:
        return self.model.candidate_encoder(only(features, self.item_features), noise=noise)

    def loss(self, batch: Tensors, noise: Noise, concat: Concat) -> tf.Tensor:
        queries = self.queries(batch, noise)
        item_nums = tf.gather(self.nums_by_code, batch[self.item_id])
        if self._positive is None:
            return self._retrieval_loss(queries, item_nums, noise, concat)
        liked = tf.where(batch[self._positive.name] > 0)[:, 0]
        retrieval = self._retrieval_loss(tf.gather(queries, liked), tf.gather(item_nums, liked), noise, concat)
        labels = label_loss(self._targets, self._label_outputs(queries, self.items(batch, noise)), batch)
        return self.settings.loss_weights["retrieval"] * retrieval + self.settings.loss_weights["label"] * labels

    def predict(self, features: Tensors) -> dict[str, tf.Tensor]:
        return predictions(self._targets, self._label_outputs(self.queries(features), self.items(features)))

    @property
    def dense_variables(self) -> list[tf.Variable]:
        return super().dense_variables + [v for block in self._label_head for v in block.trainable_variables]

    def _retrieval_loss(self, queries: tf.Tensor, item_nums: tf.Tensor, noise: Noise, concat: Concat) -> tf.Tensor:
        """Candidates are the global batch's items and a uniform sample. Workers swap only item numbers for that."""
        known = self._trained_items
        sampled = tf.gather(known, noise.integers(self.settings.negatives, known.shape[0]))
        everyones = concat(item_nums, "item_nums")
        nums, places = tf.unique(tf.concat([everyones, sampled, item_nums], 0))
        chosen = places[tf.size(everyones) + tf.size(sampled) :]
        # Fillers that no row can choose round the count up, since the CPU's kernels are compiled for each shape.
        fillers = [[0, CANDIDATE_MULTIPLE - tf.size(nums) % CANDIDATE_MULTIPLE]]
        log_q = tf.pad(tf.gather(self._log_q, nums), fillers, constant_values=1e4)
        nums = tf.pad(nums, fillers)
        features = {name: tf.gather(column, nums) for name, column in self._catalogue.items()}
        candidates = self.items(features, noise.for_shared_rows(tf.size(nums)))
        return tf.reduce_sum(sampled_softmax_loss(queries, candidates, chosen, log_q, self.settings.temperature))

    def _label_outputs(self, queries: tf.Tensor, items: tf.Tensor) -> Tensors:
        if not self._label_head:
            return {}
        hidden, heads = self._label_head
        scale = np.sqrt(self.table.dim)  # Gives the entries of a unit vector a deviation of about 1.
        scaled = queries * scale
        units = hidden(tf.concat([scaled, items * scale, scaled * items], 1))
        return heads(tf.pad(units, [[0, 0], [len(self._targets), 0]]))

    def _unknown_rates(self, item_vocabulary: str) -> dict[str, float]:
        coded = self.user_features.select_by_tag(Tags.CATEGORICAL)
        rates = dict.fromkeys(self.features.column_names, UNKNOWN_RATE)
        if any(vocabulary_of(column) == item_vocabulary for column in coded):
            rates |= dict.fromkeys(coded.select_by_tag(Tags.USER_ID).column_names, UNKNOWN_USER_RATE)
        return rates
