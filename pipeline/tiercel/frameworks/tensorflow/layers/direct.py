"""The shallow part of a ranker, which keeps it sound on data too small for its deep part."""

from collections.abc import Callable

import merlin.models.tf as mm
import numpy as np
import tensorflow as tf
from merlin.schema import Tags

from tiercel.frameworks.tensorflow.layers.embeddings import FieldEmbeddings, LookUp, descriptive
from tiercel.frameworks.tensorflow.layers.sums import added

# Precisions of normal priors. The first is for each field, so that the sum over fields has one prior however many.
LINEAR_PRECISION = 0.4
FACTOR_PRECISION = 8.0


class DirectTerms(mm.Block):
    """For each label, a logistic regression plus a matrix factorisation of the user's fields by the item's.

    The regression's weights for ids are the first columns of their embeddings, one for each label.
    """

    def __init__(self, fields: FieldEmbeddings, labels: int) -> None:
        super().__init__()
        self._labels, self._scalars = labels, fields.scalars
        describing = descriptive(fields.columns)
        self._lists = tuple(column.name for column in describing if column.is_list)
        self._sides = [tuple(c.name for c in describing if tag in c.tags) for tag in (Tags.USER, Tags.ITEM)]
        self.numeric = tf.keras.layers.Dense(labels, use_bias=False, kernel_initializer="zeros")
        if pairs := len(self._sides[0]) * len(self._sides[1]):
            start = tf.keras.initializers.Constant(min(1.0, (2 / pairs) ** 0.5))
            self.factors = tf.keras.layers.Dense(labels, use_bias=False, kernel_initializer=start)

    def terms(self, found: LookUp | None, values: tf.Tensor | None) -> tf.Tensor:
        """[rows, labels]"""
        terms = [] if values is None else [self.numeric(values)]
        if found:
            summed = _summed if _on_gpu() else _summed_on_cpu
            terms.append(summed(found.vectors[:, : self._labels], found.scalar_slots))
            terms += [found.pooled[name][0][:, : self._labels] for name in self._lists]
            if all(self._sides):
                users, items = (added([self._field(found, name) for name in side]) for side in self._sides)
                terms.append(self.factors(users * items))
        return added(terms)

    def _field(self, found: LookUp, name: str) -> tf.Tensor:
        if name in found.pooled:
            return found.pooled[name][0]
        return found.scalar(self._scalars.index(name))


def _on_gpu() -> bool:
    return bool(tf.config.get_visible_devices("GPU"))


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


def weight_decay(fields: FieldEmbeddings, labels: int, counts: np.ndarray) -> Callable[[LookUp], tf.Tensor]:
    """A batch's share of the embeddings' prior: over an epoch, each row of the table is penalised once."""
    describing = len(descriptive(fields.columns))
    precisions = np.where(np.arange(fields.table.dim) < labels, LINEAR_PRECISION * describing, FACTOR_PRECISION)
    shares = tf.constant(np.where(counts > 0, 1 / np.maximum(counts, 1), 0), tf.float32)

    def penalty(found: LookUp) -> tf.Tensor:
        uses = tf.math.unsorted_segment_sum(tf.ones_like(found.slots, tf.float32), found.slots, tf.size(found.ids))
        squares = tf.linalg.matvec(tf.square(found.vectors), precisions.astype(np.float32) / 2)
        return tf.reduce_sum(uses * tf.gather(shares, found.ids) * squares)

    return penalty
