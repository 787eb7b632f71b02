"""One side of a two-tower model."""

from collections.abc import Mapping
from typing import Any

import merlin.models.tf as mm
import numpy as np
import tensorflow as tf
from merlin.schema import Schema

from tiercel.frameworks.tensorflow.layers.embeddings import EmbeddingTable, FieldEmbeddings
from tiercel.frameworks.tensorflow.layers.numeric import numbers, numeric_columns
from tiercel.frameworks.tensorflow.randomness import Noise


class Tower(mm.Block):
    """Features to unit vectors [rows, dim]: a learnt mix of their embeddings.

    A sum keeps a history in the items' own space, where an item is near the items chosen with it from the first step.
    """

    def __init__(
        self, schema: Schema, table: EmbeddingTable, unknown_rates: Mapping[str, float], dropout: float = 0.0
    ) -> None:
        super().__init__()
        self.set_schema(schema)
        self._dropout = dropout
        self.fields = FieldEmbeddings(schema, table, unknown_rates, histories_add_up=True)
        names = self.fields.field_names
        self.mix = tf.Variable(np.array([1 / names.count(name) for name in names], np.float32), name="mix")
        self.offset = tf.Variable(tf.zeros(table.dim), name="offset")
        self._numeric = numeric_columns(schema)
        if len(self._numeric):
            self.hidden = mm.MLPBlock([2 * table.dim])
            small = tf.keras.initializers.RandomNormal(stddev=0.01)
            self.projection = mm.MLPBlock([table.dim], activation="linear", kernel_initializer=small)

    def call(self, inputs: Mapping[str, tf.Tensor], noise: Noise | None = None) -> tf.Tensor:
        vectors = self.offset + self.fields.look_up(inputs, noise).mixed(self.mix)
        if len(self._numeric):
            vectors += self.projection(self.hidden(numbers(inputs, self._numeric)))
        if noise is not None:
            vectors = noise.dropout(vectors, self._dropout)
        return tf.math.l2_normalize(vectors, 1)

    def compute_output_shape(self, input_shape: Any) -> tf.TensorShape:
        return tf.TensorShape([None, self.fields.table.dim])
