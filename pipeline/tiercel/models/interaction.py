"""DLRM's pairwise dot products and the layer after them, fused."""

from typing import Any

import merlin.models.tf as mm
import numpy as np
import tensorflow as tf


class DenseInteraction(mm.Block):
    """[rows, fields, dim] to [rows, units]: Merlin's `DotProductInteraction`, then a dense layer without a bias.

    Picking the triangle out of every row's products costs more than the products. The kernel is spread over the square
    instead, which is done once a batch.
    """

    def __init__(self, fields: int, units: int) -> None:
        super().__init__()
        left, right = np.triu_indices(fields, 1)
        slots = np.full((fields, fields), len(left), np.int32)
        slots[left, right] = slots[right, left] = np.arange(len(left))
        self._slots = slots.reshape(-1)
        self.kernel = self.add_weight("kernel", [len(left), units], initializer="glorot_uniform")

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        square = tf.gather(tf.pad(self.kernel / 2, [[0, 1], [0, 0]]), self._slots)
        return tf.matmul(tf.reshape(_products(inputs), [-1, len(self._slots)]), square)

    def compute_output_shape(self, input_shape: Any) -> tf.TensorShape:
        return tf.TensorShape([None, self.kernel.shape[1]])


@tf.custom_gradient
def _products(fields: tf.Tensor) -> tuple[tf.Tensor, object]:
    """The kernel is symmetric, and so is the gradient that comes back: one product serves for both factors."""
    return tf.matmul(fields, fields, transpose_b=True), lambda upstream: 2 * tf.matmul(upstream, fields)
