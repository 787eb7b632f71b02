"""The losses: one for labels, and for retrieval a softmax over a sample that stands in for the whole catalogue."""

from collections.abc import Mapping, Sequence

import tensorflow as tf

from tiercel.frameworks.tensorflow.layers.placement import on_gpu
from tiercel.frameworks.tensorflow.layers.sums import added
from tiercel.models.sequence import BLOCKED
from tiercel.models.targets import Target

_LEAST_CHANCE = 1e-30


def predictions(targets: Sequence[Target], outputs: Sequence[tf.Tensor]) -> dict[str, tf.Tensor]:
    """Each label's probability or value, from its output [rows]."""
    return {
        target.name: tf.sigmoid(output) if target.kind == "binary" else output * target.deviation + target.mean
        for target, output in zip(targets, outputs, strict=True)
    }


def label_loss(targets: Sequence[Target], outputs: Sequence[tf.Tensor], batch: Mapping[str, tf.Tensor]) -> tf.Tensor:
    """Log loss, or half the squared error in deviations, weighted and summed over rows and labels."""
    losses = []
    for target, output in zip(targets, outputs, strict=True):
        labels, weights = batch[target.name], target.weights_in(batch)
        if target.kind == "binary":
            loss = target.weight * tf.nn.sigmoid_cross_entropy_with_logits(labels, output)
        else:
            loss = target.weight * (tf.square(output - (labels - target.mean) / target.deviation) / 2)
        losses.append(loss if weights is None else loss * weights)
    return tf.reduce_sum(added(losses))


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
    if on_gpu(chosen):
        logits = tf.matmul(queries / temperature, candidates, transpose_b=True) - log_q
        return tf.nn.sparse_softmax_cross_entropy_with_logits(chosen, logits)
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
        # Transposing the small factor and the result is quicker than transposing `chances`.
        return for_left, tf.transpose(tf.matmul(weighted, chances, transpose_a=True)) - pulled, None, None

    return -tf.math.log(tf.gather(chances, chosen, batch_dims=1) + _LEAST_CHANCE), gradient


def next_item_loss(
    queries: tf.Tensor, wanted: tf.Tensor, negatives: tf.Tensor, log_q: tf.Tensor, blocked: tf.Tensor
) -> tf.Tensor:
    """Each row's loss, of a softmax over its wanted item and the negatives that all rows share.

    queries and wanted [rows, dim]; negatives [sampled, dim]; log_q [sampled]; blocked [any, 2], pairs of a row and a
    negative that it leaves out. The wanted item is always there, so it needs no correction.
    """
    own = tf.reduce_sum(queries * wanted, 1)
    candidates = tf.pad(negatives, [[0, 1], [0, 0]])  # The last column of the logits is for the wanted item.
    # The correction and the wanted item's logit ride in the product.
    extras = tf.stack([tf.pad(-log_q, [[0, 1]]), tf.pad(tf.zeros_like(log_q), [[0, 1]], constant_values=1)], 1)
    left = tf.concat([queries, tf.stack([tf.ones_like(own), own], 1)], 1)
    logits = tf.matmul(left, tf.concat([candidates, extras], 1), transpose_b=True)
    logits = tf.tensor_scatter_nd_add(logits, blocked, tf.fill(tf.shape(blocked)[:1], BLOCKED))
    chances = tf.stop_gradient(tf.nn.softmax(logits))
    own_chance = chances[:, -1]
    # This has the loss's gradient, and spares the passes over the logits that the softmax's own would make.
    slope = tf.reduce_sum(queries * (chances @ candidates), 1) + (own_chance - 1) * own
    return slope - tf.stop_gradient(slope) - tf.math.log(own_chance + _LEAST_CHANCE)
