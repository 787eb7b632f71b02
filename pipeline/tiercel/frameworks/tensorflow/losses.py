"""The retrieval loss: a softmax over a sample of the catalogue that stands in for all of it."""

import numpy as np
import tensorflow as tf

_LEAST_CHANCE = 1e-30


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
    return _cross_entropy(queries / temperature, candidates, chosen, log_q)


@tf.custom_gradient
def _cross_entropy(left: tf.Tensor, right: tf.Tensor, chosen: tf.Tensor, log_q: tf.Tensor) -> tuple[tf.Tensor, object]:
    """The logits are passed over once: the correction rides in the product, and the rest is done on its factors."""
    ones = tf.ones_like(left[:, :1])
    logits = tf.matmul(tf.concat([left, ones], 1), tf.concat([right, -log_q[:, None]], 1), transpose_b=True)
    chances = tf.nn.softmax(logits)

    def gradient(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, None, None]:
        weights = upstream[:, None]
        weighted = left * weights
        pulled = tf.math.unsorted_segment_sum(weighted, chosen, tf.shape(right)[0])
        for_left = (tf.matmul(chances, right) - tf.gather(right, chosen)) * weights
        return for_left, tf.matmul(chances, weighted, transpose_a=True) - pulled, None, None

    return -tf.math.log(tf.gather(chances, chosen, batch_dims=1) + _LEAST_CHANCE), gradient
