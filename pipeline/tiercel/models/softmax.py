"""The retrieval loss: a softmax over a sample of the catalogue that stands in for all of it."""

import numpy as np
import tensorflow as tf


def log_inclusion(frequencies: np.ndarray, batch_rows: float, sampled: int) -> np.ndarray:
    """The log of each item's chance to be a candidate in a step: the logQ correction.

    `frequencies` [items] are shares of the positive rows. Items with none are never sampled.
    """
    known = frequencies > 0
    expected = batch_rows * frequencies + sampled * known / max(known.sum(), 1)
    return np.log(np.maximum(-np.expm1(-expected), 1e-12)).astype(np.float32)


def sampled_softmax_loss(
    queries: tf.Tensor,
    candidates: tf.Tensor,
    chosen: tf.Tensor,
    log_q: tf.Tensor,
    temperature: float,
) -> tf.Tensor:
    """Each row's loss.

    queries [rows, dim]; candidates [distinct items, dim]; chosen [rows], places among the candidates; log_q [distinct
    items]. Candidates are distinct, so no row has its own item as a negative. The correction is not scaled by the
    temperature.
    """
    # The correction rides along as one more dimension, which saves two passes over the logits.
    left = tf.concat([queries / temperature, tf.ones_like(queries[:, :1])], 1)
    right = tf.concat([candidates, -log_q[:, None]], 1)
    return _cross_entropy(left, right, chosen)


@tf.custom_gradient
def _cross_entropy(left: tf.Tensor, right: tf.Tensor, chosen: tf.Tensor) -> tuple[tf.Tensor, object]:
    """Softmax cross-entropy of `left @ right.T`. Row weights are applied to the thin factors, not to the logits."""
    losses, slopes = tf.raw_ops.SparseSoftmaxCrossEntropyWithLogits(
        features=tf.matmul(left, right, transpose_b=True), labels=chosen
    )

    def gradient(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, None]:
        weights = upstream[:, None]
        return tf.matmul(slopes, right) * weights, tf.matmul(slopes, left * weights, transpose_a=True), None

    return losses, gradient
