"""DLRM and Deep & Cross (version 2), as Merlin models over one embedding table."""

from collections.abc import Sequence
from typing import Any

import merlin.models.tf as mm
import numpy as np
import tensorflow as tf
from merlin.schema import Schema, Tags

from tiercel.frameworks.tensorflow.layers.direct import DirectTerms, weight_decay
from tiercel.frameworks.tensorflow.layers.embeddings import EmbeddingTable, FieldEmbeddings, LookUp, vocabulary_sizes
from tiercel.frameworks.tensorflow.layers.heads import Target, heads_for, label_loss, predictions
from tiercel.frameworks.tensorflow.layers.interaction import DenseInteraction
from tiercel.frameworks.tensorflow.layers.numeric import numbers, numeric_columns
from tiercel.frameworks.tensorflow.layers.sums import added
from tiercel.frameworks.tensorflow.learner import Concat, Learner, Tensors, only, sample_batch
from tiercel.frameworks.tensorflow.randomness import Noise
from tiercel.models.settings import RankingSettings

INITIAL_DEVIATION = 0.05


class RankerBody(mm.Block):
    """Features to a direct term for each label, followed by the deep network's last units."""

    def __init__(
        self, schema: Schema, table: EmbeddingTable, settings: RankingSettings, labels: int, counts: np.ndarray | None
    ) -> None:
        """`counts` says how often each row of the table is used in an epoch; without it, embeddings do not decay."""
        super().__init__()
        self.fields = FieldEmbeddings(schema, table, dict.fromkeys(schema.column_names, settings.dropout))
        self._numeric = numeric_columns(schema)
        self.direct = DirectTerms(self.fields, labels)
        self._decay = None if counts is None else weight_decay(self.fields, labels, counts)
        self.make_deep_layers(settings)

    def call(self, inputs: Tensors, noise: Noise | None = None) -> tf.Tensor:
        values = numbers(inputs, self._numeric) if len(self._numeric) else None
        found = self.fields.look_up(inputs, noise) if self.fields.field_names else None
        if found and noise and self._decay:
            self.add_loss(self._decay(found))
        return tf.concat([self.direct.terms(found, values), self.deep_units(found, values)], 1)

    def make_deep_layers(self, settings: RankingSettings) -> None:
        raise NotImplementedError

    def deep_units(self, found: LookUp | None, values: tf.Tensor | None) -> tf.Tensor:
        """From embeddings and numbers [rows, width]. Either may be absent."""
        raise NotImplementedError


class DLRMBody(RankerBody):
    def make_deep_layers(self, settings: RankingSettings) -> None:
        fields = len(self.fields.field_names) + bool(len(self._numeric))
        self.bottom = mm.MLPBlock(settings.bottom) if len(self._numeric) else None
        self.interaction = DenseInteraction(fields, settings.top[0]) if fields > 1 else None
        self.shortcut = tf.keras.layers.Dense(settings.top[0])
        self.top = mm.MLPBlock(settings.top[1:]) if settings.top[1:] else tf.identity

    def deep_units(self, found: LookUp | None, values: tf.Tensor | None) -> tf.Tensor:
        """Without numbers, the sum of the embeddings takes the bottom network's way around the interaction."""
        bottom = None if self.bottom is None else self.bottom(values)
        stacked = found.fields(bottom) if found else None
        first = self.shortcut(tf.reduce_sum(stacked, 1) if bottom is None else bottom)
        if self.interaction is not None:
            first += self.interaction(stacked)
        return self.top(tf.nn.relu(first))


class DCNBody(RankerBody):
    def make_deep_layers(self, settings: RankingSettings) -> None:
        self.cross = mm.CrossBlock(settings.cross_layers)
        self.deep = mm.MLPBlock(settings.deep)

    def deep_units(self, found: LookUp | None, values: tf.Tensor | None) -> tf.Tensor:
        flat = [tf.reshape(found.fields(), [-1, len(self.fields.field_names) * self.fields.table.dim])] if found else []
        return self.deep(self.cross(tf.concat(flat if values is None else [*flat, values], 1)))


class RankingModel(mm.Model):
    """A Merlin `Model` that hands a step's noise to its body, and takes lists padded rather than ragged."""

    def build(self, input_shape: Any = None) -> None:
        self.built = True

    def call(self, inputs: Tensors, noise: Noise | None = None, **kwargs: Any) -> Tensors:  # type: ignore[override]
        return self.last(self.first(inputs, noise=noise))


class Ranker(Learner):
    dense_damping = 10.0  # The deep part has to learn more slowly than the shallow one, or it memorises.
    look_ups = 1

    def __init__(
        self,
        schema: Schema,
        settings: RankingSettings,
        targets: Sequence[Target],
        seed: int,
        counts: np.ndarray | None = None,
    ) -> None:
        self._targets = targets
        self.features = schema.excluding_by_tag(Tags.TARGET)
        self.inputs = self.features + schema.select_by_name([target.name for target in targets])
        deviations = np.where(np.arange(settings.embedding_dim) < len(targets), 0, INITIAL_DEVIATION)
        self.table = EmbeddingTable(vocabulary_sizes(self.features), settings.embedding_dim, deviations, seed)
        kind = {"dlrm": DLRMBody, "dcn": DCNBody}[settings.model]
        body = kind(self.features, self.table, settings, len(targets), counts)
        self.model = RankingModel(body, heads_for(targets), schema=self.features)
        self.predict(sample_batch(self.features))

    def loss(self, batch: Tensors, noise: Noise, concat: Concat) -> tf.Tensor:
        outputs = self.model(only(batch, self.features), noise=noise)
        return added([label_loss(self._targets, outputs, batch), *self.model.losses])

    def predict(self, features: Tensors) -> dict[str, tf.Tensor]:
        return predictions(self._targets, self.model(only(features, self.features)))
