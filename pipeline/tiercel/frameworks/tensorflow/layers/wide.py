"""The wide part of a ranker, which keeps it sound on data too small for its deep part."""

import tensorflow as tf

from tiercel.frameworks.tensorflow.layers.embeddings import LookUp
from tiercel.frameworks.tensorflow.layers.placement import on_gpu
from tiercel.frameworks.tensorflow.layers.sums import added
from tiercel.models.columns import Fields, descriptive


class WidePart(tf.keras.layers.Layer):
    """For each label, a logistic regression plus a matrix factorisation of the user's fields by the item's.

    The regression's weights for ids are the first columns of their embeddings, one for each label. A label past
    the last column has none, and its head reads the other labels' terms.
    """

    def __init__(self, fields: Fields, labels: int) -> None:
        super().__init__()
        self._labels, self._scalars = labels, fields.scalars
        self._lists = tuple(column.name for column in descriptive(fields.columns) if column.is_list)
        self._sides = fields.sides()
        self.numeric = tf.keras.layers.Dense(labels, use_bias=False, kernel_initializer="zeros")
        if pairs := len(self._sides[0]) * len(self._sides[1]):
            start = tf.keras.initializers.Constant(min(1.0, (2 / pairs) ** 0.5))
            self.factors = tf.keras.layers.Dense(labels, use_bias=False, kernel_initializer=start)

    def terms(self, found: LookUp | None, values: tf.Tensor | None) -> tf.Tensor:
        """[rows, labels], from embeddings and numbers [rows, width]. Either may be absent."""
        terms = [] if values is None else [self.numeric(values)]
        if found:
            summed = _summed if on_gpu(found.slots) else _summed_on_cpu
            terms.append(summed(self._first_columns(found.vectors), found.scalar_slots))
            terms += [self._first_columns(found.pooled[name][0]) for name in self._lists]
            if all(self._sides):
                users, items = (added([self._field(found, name) for name in side]) for side in self._sides)
                terms.append(self.factors(users * items))
        return added(terms)

    def _first_columns(self, vectors: tf.Tensor) -> tf.Tensor:
        missing = self._labels - vectors.shape[1]
        return tf.pad(vectors, [[0, 0], [0, missing]]) if missing > 0 else vectors[:, : self._labels]

    def _field(self, found: LookUp, name: str) -> tf.Tensor:
        if name in found.pooled:
            return found.pooled[name][0]
        return found.scalar(self._scalars.index(name))


def _summed(weights: tf.Tensor, slots: tf.Tensor) -> tf.Tensor:
    """Each row's sum of `weights` [distinct, labels] at `slots` [rows, fields]."""
    return tf.reduce_sum(tf.gather(weights, slots), 1)


@tf.custom_gradient
def _summed_on_cpu(weights: tf.Tensor, slots: tf.Tensor) -> tuple[tf.Tensor, object]:
    """A weighted count gives the gradient much faster than a segment sum, but its GPU kernel refuses weights."""

    def gradient(upstream: tf.Tensor) -> tuple[tf.Tensor, None]:
        # One row of input for each label: a flat input is counted by several threads, in an order that varies.
        labels = upstream.shape[1]
        places = tf.tile(tf.reshape(slots, [1, -1]), [labels, 1])
        spread = tf.reshape(tf.tile(tf.transpose(upstream)[:, :, None], [1, 1, slots.shape[1]]), [labels, -1])
        return tf.transpose(tf.raw_ops.DenseBincount(input=places, size=tf.shape(weights)[0], weights=spread)), None

    return _summed(weights, slots), gradient
