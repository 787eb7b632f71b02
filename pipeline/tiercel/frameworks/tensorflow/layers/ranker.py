"""What the built-in rankers share: embeddings, a wide part, a prior and the heads."""

from collections.abc import Mapping

import tensorflow as tf

from tiercel.frameworks.tensorflow.layers.embeddings import EmbeddingTable, FieldEmbeddings, LookUp
from tiercel.frameworks.tensorflow.layers.heads import Heads
from tiercel.frameworks.tensorflow.layers.numeric import numbers
from tiercel.frameworks.tensorflow.layers.wide import WidePart
from tiercel.frameworks.tensorflow.randomness import RandomSource
from tiercel.models.columns import Fields, numeric_columns
from tiercel.models.problems import RankingProblem


class Ranker(tf.keras.layers.Layer):
    """Features to [rows, labels]. `deep` maps a look-up and numbers [rows, width], either may be None, to units."""

    looks_up_once = True  # So the gradient's ids are already distinct.

    def __init__(self, problem: RankingProblem, deep: tf.keras.layers.Layer) -> None:
        super().__init__()
        fields, self._numeric = Fields(problem.features), numeric_columns(problem.features)
        table = EmbeddingTable(problem.features, problem.first_table())
        self.embeddings = FieldEmbeddings(fields, table, problem.unknown_rates)
        self.wide = WidePart(fields, len(problem.targets))
        self.deep = deep
        self.heads = Heads(problem.targets)
        self._prior = problem.prior()

    def call(self, inputs: Mapping[str, tf.Tensor], random: RandomSource | None = None) -> tf.Tensor:
        values = numbers(inputs, self._numeric) if len(self._numeric) else None
        found = self.embeddings.look_up(inputs, random) if self.embeddings.fields.names else None
        if found and random and self._prior:
            self.add_loss(self._penalty(found))
        return self.heads(tf.concat([self.wide.terms(found, values), self.deep.units(found, values)], 1))

    def prior_loss(self) -> list[tf.Tensor]:
        """The last training call's share of the embeddings' prior, already summed over its rows."""
        return self.losses

    def _penalty(self, found: LookUp) -> tf.Tensor:
        shares, half_precisions = self._prior  # type: ignore[misc]
        uses = tf.math.unsorted_segment_sum(tf.ones_like(found.slots, tf.float32), found.slots, tf.size(found.ids))
        squares = tf.linalg.matvec(tf.square(found.vectors), half_precisions)
        return tf.reduce_sum(uses * tf.gather(shares, found.ids) * squares)
