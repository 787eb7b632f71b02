"""The shallow part of a ranker, which keeps it sound on data too small for its deep part."""

from collections.abc import Callable

import merlin.models.tf as mm
import numpy as np
import tensorflow as tf
from merlin.schema import Tags

from tiercel.models.embeddings import FieldEmbeddings, LookUp, is_history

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
        describing = [column for column in fields.columns if not is_history(column)]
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
            terms.append(_summed(found.vectors[:, : self._labels], found.scalar_slots))
            terms += [found.pooled[name][0][:, : self._labels] for name in self._lists]
            if all(self._sides):
                users, items = (tf.add_n([self._field(found, name) for name in side]) for side in self._sides)
                terms.append(self.factors(users * items))
        return tf.add_n(terms)

    def _field(self, found: LookUp, name: str) -> tf.Tensor:
        if name in found.pooled:
            return found.pooled[name][0]
        return tf.gather(found.vectors, found.scalar_slots[:, self._scalars.index(name)])


@tf.custom_gradient
def _summed(weights: tf.Tensor, slots: tf.Tensor) -> tuple[tf.Tensor, object]:
    """Each row's sum of `weights` [distinct, labels] at `slots` [rows, fields]. Counting beats a segment sum here."""

    def gradient(upstream: tf.Tensor) -> tuple[tf.Tensor, None]:
        flat, size = tf.reshape(slots, [-1]), tf.shape(weights)[0]
        spread = (
            tf.reshape(tf.broadcast_to(own[:, None], tf.shape(slots)), [-1]) for own in tf.unstack(upstream, axis=1)
        )
        return tf.stack([tf.raw_ops.Bincount(arr=flat, size=size, weights=values) for values in spread], 1), None

    return tf.reduce_sum(tf.gather(weights, slots), 1), gradient


def weight_decay(fields: FieldEmbeddings, labels: int, counts: np.ndarray) -> Callable[[LookUp], tf.Tensor]:
    """A batch's share of the embeddings' prior: over an epoch, each row of the table is penalised once."""
    describing = sum(not is_history(column) for column in fields.columns)
    precisions = np.where(np.arange(fields.table.dim) < labels, LINEAR_PRECISION * describing, FACTOR_PRECISION)
    shares = tf.constant(np.where(counts > 0, 1 / np.maximum(counts, 1), 0), tf.float32)

    def penalty(found: LookUp) -> tf.Tensor:
        uses = tf.math.unsorted_segment_sum(tf.ones_like(found.slots, tf.float32), found.slots, tf.size(found.ids))
        squares = tf.linalg.matvec(tf.square(found.vectors), precisions.astype(np.float32) / 2)
        return tf.reduce_sum(uses * tf.gather(shares, found.ids) * squares)

    return penalty
