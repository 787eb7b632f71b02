"""DLRM's pairwise dot products and the layer after them, fused."""

import numpy as np
import tensorflow as tf


class DenseInteraction(tf.keras.layers.Layer):
    """[rows, fields, dim] to [rows, units]: Merlin's `DotProductInteraction`, then a dense layer without a bias.

    Picking the triangle out of every row's products costs more than the products. The kernel is spread over the square
    instead, which is done once a batch.
    """

    def __init__(self, fields: int, units: int) -> None:
        super().__init__()
        left, right = np.triu_indices(fields, 1)
        slots = np.full((fields, fields), len(left), np.int64)
        slots[left, right] = slots[right, left] = np.arange(len(left))
        self._slots = slots.reshape(-1)
        self.kernel = self.add_weight("kernel", [len(left), units], initializer="glorot_uniform")

    def call(self, inputs: tf.Tensor, on_gpu: bool = False) -> tf.Tensor:
        square = tf.gather(tf.pad(self.kernel / 2, [[0, 1], [0, 0]]), self._slots)
        return tf.matmul(_products(inputs), square) if on_gpu else _interact(inputs, square)


def _products(fields: tf.Tensor) -> tf.Tensor:
    return tf.reshape(tf.matmul(fields, fields, transpose_b=True), [-1, fields.shape[1] ** 2])


@tf.custom_gradient
def _interact(fields: tf.Tensor, square: tf.Tensor) -> tuple[tf.Tensor, object]:
    """`square` [fields * fields, units] is symmetric, so one product gives the gradient of both factors."""
    count, products = fields.shape[1], _products(fields)

    def gradient(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        slopes = tf.reshape(tf.matmul(upstream, 2 * square, transpose_b=True), [-1, count, count])
        # Transposing the small factor and the result takes a third less time than transposing `products`.
        return tf.matmul(slopes, fields), tf.transpose(tf.matmul(upstream, products, transpose_a=True))

    return tf.matmul(products, square), gradient
