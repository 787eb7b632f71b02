"""DLRM and Deep & Cross (version 2), as Merlin models over one embedding table."""

from collections.abc import Sequence
from typing import Any

import merlin.models.tf as mm
import numpy as np
import tensorflow as tf
from merlin.schema import Schema, Tags

from tiercel.models.embeddings import EmbeddingTable, FieldEmbeddings, vocabulary_sizes
from tiercel.models.heads import Target, heads_for, label_loss, predictions
from tiercel.models.interaction import DenseInteraction
from tiercel.models.learner import Concat, Learner, Tensors, only, sample_batch
from tiercel.models.noise import Noise
from tiercel.models.numbers import numbers, numeric_columns
from tiercel.models.settings import RankingSettings

INITIAL_DEVIATION = 0.05


class RankerBody(mm.Block):
    """Features to a direct term for each label, followed by the deep network's last units.

    The direct terms are a logistic regression: the first columns of the embeddings, summed, and a weight for each
    number. They keep a ranker sound on data too small for its deep part.
    """

    def __init__(self, schema: Schema, table: EmbeddingTable, settings: RankingSettings, labels: int) -> None:
        super().__init__()
        self._labels, self._dropout = labels, settings.dropout
        self.table = table
        self.fields = FieldEmbeddings(schema, table, dict.fromkeys(schema.column_names, settings.dropout))
        self._numeric = numeric_columns(schema)
        if len(self._numeric):
            self.direct = tf.keras.layers.Dense(labels, use_bias=False, kernel_initializer="zeros")

    def call(self, inputs: Tensors, noise: Noise | None = None) -> tf.Tensor:
        values = numbers(inputs, self._numeric) if len(self._numeric) else None
        fields, sums = self.fields.look_up(inputs, noise, self._labels) if self.fields.field_names else (None, None)
        direct = [term for term in (sums, None if values is None else self.direct(values)) if term is not None]
        return tf.concat([tf.add_n(direct), self.deep_units(fields, values)], 1)

    def deep_units(self, fields: tf.Tensor | None, values: tf.Tensor | None) -> tf.Tensor:
        """From embeddings [rows, fields, dim] and numbers [rows, width], either of which may be absent."""
        raise NotImplementedError


class DLRMBody(RankerBody):
    def __init__(self, schema: Schema, table: EmbeddingTable, settings: RankingSettings, labels: int) -> None:
        super().__init__(schema, table, settings, labels)
        fields = len(self.fields.field_names) + bool(len(self._numeric))
        self.bottom = mm.MLPBlock(settings.bottom) if len(self._numeric) else None
        self.interaction = DenseInteraction(fields, settings.top[0]) if fields > 1 else None
        self.shortcut = tf.keras.layers.Dense(settings.top[0])
        self.top = mm.MLPBlock(settings.top[1:]) if settings.top[1:] else tf.identity

    def deep_units(self, fields: tf.Tensor | None, values: tf.Tensor | None) -> tf.Tensor:
        """Without numbers, the sum of the embeddings takes the bottom network's way around the interaction."""
        if self.bottom is None:
            bottom = tf.reduce_sum(fields, 1)
        else:
            bottom = self.bottom(values)
            fields = bottom[:, None] if fields is None else tf.concat([fields, bottom[:, None]], 1)
        first = self.shortcut(bottom)
        if self.interaction is not None:
            first += self.interaction(fields)
        return self.top(tf.nn.relu(first))


class DCNBody(RankerBody):
    def __init__(self, schema: Schema, table: EmbeddingTable, settings: RankingSettings, labels: int) -> None:
        super().__init__(schema, table, settings, labels)
        self.cross = mm.CrossBlock(settings.cross_layers)
        self.deep = mm.MLPBlock(settings.deep)

    def deep_units(self, fields: tf.Tensor | None, values: tf.Tensor | None) -> tf.Tensor:
        flat = None if fields is None else tf.reshape(fields, [-1, fields.shape[1] * fields.shape[2]])
        return self.deep(self.cross(tf.concat([part for part in (flat, values) if part is not None], 1)))


class RankingModel(mm.Model):
    """A Merlin `Model` that hands a step's noise to its body, and takes lists padded rather than ragged."""

    def build(self, input_shape: Any = None) -> None:
        self.built = True

    def call(self, inputs: Tensors, noise: Noise | None = None, **kwargs: Any) -> Tensors:
        return self.last(self.first(inputs, noise=noise))


class Ranker(Learner):
    look_ups = 1

    def __init__(self, schema: Schema, settings: RankingSettings, targets: Sequence[Target], seed: int) -> None:
        self._targets = targets
        self.features = schema.excluding_by_tag(Tags.TARGET)
        self.inputs = self.features + schema.select_by_name([target.name for target in targets])
        deviations = np.where(np.arange(settings.embedding_dim) < len(targets), 0, INITIAL_DEVIATION)
        self.table = EmbeddingTable(vocabulary_sizes(self.features), settings.embedding_dim, deviations, seed)
        body = {"dlrm": DLRMBody, "dcn": DCNBody}[settings.model](self.features, self.table, settings, len(targets))
        self.model = RankingModel(body, heads_for(targets), schema=self.features)
        self.predict(sample_batch(self.features))

    def loss(self, batch: Tensors, noise: Noise, concat: Concat) -> tf.Tensor:
        return label_loss(self._targets, self.model(only(batch, self.features), noise=noise), batch)

    def predict(self, features: Tensors) -> dict[str, tf.Tensor]:
        return predictions(self._targets, self.model(only(features, self.features)))
