"""Two towers over one embedding table and, for `joint`, a head that predicts labels from their vectors."""

from collections.abc import Mapping, Sequence

import merlin.models.tf as mm
import numpy as np
import tensorflow as tf
from merlin.schema import Schema

from tiercel.frameworks.tensorflow.layers.embeddings import EmbeddingTable, FieldEmbeddings
from tiercel.frameworks.tensorflow.layers.heads import Heads
from tiercel.frameworks.tensorflow.layers.numeric import numbers
from tiercel.frameworks.tensorflow.randomness import RandomSource
from tiercel.models.columns import Fields, numeric_columns
from tiercel.models.problems import RetrievalProblem
from tiercel.models.targets import Target


def build(schema: Schema, problem: RetrievalProblem) -> "TwoTower":
    """`model: two_tower` and `model: joint`"""
    return TwoTower(problem)


class TwoTower(tf.keras.layers.Layer):
    """Holds the towers. The learner scales their vectors to length 1."""

    def __init__(self, problem: RetrievalProblem) -> None:
        super().__init__()
        table = EmbeddingTable(problem.features, problem.first_table())
        query = Tower(problem.user_features, table, problem.unknown_rates, problem.settings.dropout)
        self.candidate_encoder = Tower(problem.item_features, table, problem.unknown_rates)
        self.query_encoder = query  # In stored weights, the item tower comes first.
        self.label_head = LabelHead(table.dim, problem.targets) if problem.targets else None


class Tower(tf.keras.layers.Layer):
    """Features to [rows, dim]: a learnt mix of their embeddings, plus a small network over their numbers.

    A sum keeps a history in the items' own space, where an item is near the items chosen with it from the first step.
    """

    def __init__(
        self, schema: Schema, table: EmbeddingTable, unknown_rates: Mapping[str, float], dropout: float = 0.0
    ) -> None:
        super().__init__()
        fields, self._numeric, self._dropout = Fields(schema, histories_add_up=True), numeric_columns(schema), dropout
        self.embeddings = FieldEmbeddings(fields, table, unknown_rates)
        shares = [1 / fields.names.count(name) for name in fields.names]
        self.mix = tf.Variable(np.array(shares, np.float32), name="mix")
        self.offset = tf.Variable(tf.zeros(table.dim), name="offset")
        if len(self._numeric):
            self.hidden = mm.MLPBlock([2 * table.dim])
            small = tf.keras.initializers.RandomNormal(stddev=0.01)
            self.projection = mm.MLPBlock([table.dim], activation="linear", kernel_initializer=small)

    def call(self, inputs: Mapping[str, tf.Tensor], random: RandomSource | None = None) -> tf.Tensor:
        vectors = self.offset + self.embeddings.look_up(inputs, random).mixed(self.mix)
        if len(self._numeric):
            vectors += self.projection(self.hidden(numbers(inputs, self._numeric)))
        return vectors if random is None else random.dropout(vectors, self._dropout)


class LabelHead(tf.keras.layers.Layer):
    """A user's and an item's unit vectors, [rows, dim] each, to [rows, labels]."""

    def __init__(self, dim: int, targets: Sequence[Target]) -> None:
        super().__init__()
        self._scale, self._labels = np.sqrt(dim), len(targets)  # Scaled, a unit vector's entries have a deviation of 1.
        self.hidden = mm.MLPBlock([dim])
        self.heads = Heads(targets)

    def call(self, inputs: Sequence[tf.Tensor]) -> tf.Tensor:
        queries, items = inputs[0] * self._scale, inputs[1]
        units = self.hidden(tf.concat([queries, items * self._scale, queries * items], 1))
        return self.heads(tf.pad(units, [[0, 0], [self._labels, 0]]))
