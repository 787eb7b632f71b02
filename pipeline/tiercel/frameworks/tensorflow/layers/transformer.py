"""Causal self-attention over rows that may each hold several users."""

import numpy as np
import tensorflow as tf

from tiercel.frameworks.tensorflow.randomness import RandomSource
from tiercel.models.sequence import BLOCKED, NORM_EPSILON, SequenceProblem


def visible(segments: tf.Tensor) -> tf.Tensor:
    """[rows, length, length]: whether a position may see another, which is so if it is its segment's and not later."""
    places = tf.range(tf.shape(segments)[1])
    return tf.equal(segments[:, :, None], segments[:, None, :]) & (places[:, None] >= places)


class Transformer(tf.keras.layers.Layer):
    """Item vectors and marks, [rows, length, any], and `visible` [rows, length, length] to a vector at each position.

    Order enters only as a penalty on attention that grows with distance, so a user's place in a row does not matter.
    """

    def __init__(self, problem: SequenceProblem) -> None:
        super().__init__()
        settings = problem.settings
        self._dim, self._heads, self._dropout = settings.embedding_dim, settings.heads, settings.dropout
        self.gain = tf.Variable(tf.ones(self._dim), name="gain")
        self.bias = tf.Variable(tf.zeros(self._dim), name="bias")
        self.blocks = [_Weights(problem.first_layer(number)) for number in range(settings.layers)]
        self.marks = _Weights(problem.first_marks())

    def call(
        self, items: tf.Tensor, marks: tf.Tensor, visible: tf.Tensor, random: RandomSource | None = None
    ) -> tf.Tensor:
        rows, length, dim = tf.shape(items)[0], items.shape[1] or tf.shape(items)[1], self._dim

        def dropped(values: tf.Tensor) -> tf.Tensor:
            if random is None:
                return values
            return tf.reshape(random.dropout(tf.reshape(values, [rows, length * dim]), self._dropout), [-1, dim])

        places = tf.cast(tf.range(length), tf.float32)
        distances = tf.math.log(tf.abs(places[:, None] - places) + 1)
        hidden = BLOCKED * (1 - tf.cast(visible[:, None], tf.float32))
        marked = tf.reshape(marks, [-1, marks.shape[2]]) @ self.marks.table
        states = dropped(_normalised(tf.reshape(items, [-1, dim])) + marked)
        for block in self.blocks:
            penalties = hidden - tf.reshape(block.slopes, [-1, 1, 1]) * distances
            states += dropped(self._attention(_normalised(states) @ block.attend, penalties, length) @ block.merge)
            units = tf.nn.relu(tf.nn.bias_add(_normalised(states) @ block.expand, block.expand_bias))
            states += dropped(units @ block.contract)
        return tf.reshape(_normalised(states) * self.gain + self.bias, [rows, length, dim])

    def _attention(self, projected: tf.Tensor, penalties: tf.Tensor, length: int | tf.Tensor) -> tf.Tensor:
        """[rows * length, dim], from `projected` [rows * length, 3 * dim] and [rows, heads, length, length]."""
        width = self._dim // self._heads
        by_head = tf.transpose(tf.reshape(projected, [-1, length, 3, self._heads, width]), [2, 0, 3, 1, 4])
        queries, keys, values = tf.unstack(by_head, 3)
        weights = tf.nn.softmax(tf.matmul(queries, keys, transpose_b=True) * width**-0.5 + penalties)
        return tf.reshape(tf.transpose(weights @ values, [0, 2, 1, 3]), [-1, self._dim])


class _Weights(tf.keras.layers.Layer):
    """Some weights, as attributes."""

    def __init__(self, first: dict[str, np.ndarray]) -> None:
        super().__init__()
        for name, values in first.items():
            setattr(self, name, tf.Variable(values, name=name))


def _normalised(values: tf.Tensor) -> tf.Tensor:
    return values * tf.math.rsqrt(tf.reduce_mean(tf.square(values), -1, keepdims=True) + NORM_EPSILON)
