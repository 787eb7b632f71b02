import merlin.models.tf as mm
import numpy as np
import scipy.special
import tensorflow as tf
from merlin.models.tf.outputs.base import DotProduct
from merlin.schema import Tags

from tiercel.frameworks.tensorflow.losses import sampled_softmax_loss
from tiercel.models.problems import log_inclusion


def test_the_loss_equals_stock_merlins_in_batch_loss(schema):
    queries, items = np.random.default_rng(0).normal(size=(2, 6, 4)).astype("f")
    output = mm.ContrastiveOutput(
        DotProduct(), "in-batch", schema=schema.select_by_tag(Tags.ITEM_ID), logits_temperature=0.5
    )
    stock = output({"query": queries, "candidate": items}, features={"item": tf.range(3, 9)[:, None]}, training=True)
    expected = tf.nn.softmax_cross_entropy_with_logits(stock.targets, stock.outputs)
    np.testing.assert_allclose(sampled_softmax_loss(queries, items, tf.range(6), tf.zeros(6), 0.5), expected, atol=1e-5)


def test_the_correction_is_not_divided_by_the_temperature():
    log_q = tf.math.log([0.8, 0.2])
    for temperature in (1.0, 0.1):
        loss = sampled_softmax_loss(tf.zeros([1, 2]), tf.ones([2, 2]), tf.constant([0]), log_q, temperature)
        np.testing.assert_allclose(np.exp(-loss), [0.2], atol=1e-6)


def test_the_gradient_equals_tensorflows_own():
    queries, items = (tf.Variable(tf.random.stateless_normal([rows, 4], [rows, 0])) for rows in (5, 7))
    chosen, log_q, weights = tf.constant([0, 3, 3, 6, 1]), -tf.range(7.0), tf.range(5.0)
    with tf.GradientTape(persistent=True) as tape:
        found = sampled_softmax_loss(queries, items, chosen, log_q, 0.3) * weights
        logits = tf.matmul(queries, items, transpose_b=True) / 0.3 - log_q
        expected = tf.nn.sparse_softmax_cross_entropy_with_logits(chosen, logits) * weights
    for ours, theirs in zip(*(tape.gradient(loss, [queries, items]) for loss in (found, expected)), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_corrected_candidates_estimate_the_whole_catalogues_softmax():
    rng = np.random.default_rng(1)
    frequencies, logits = scipy.special.softmax(rng.normal(0, 2, 500)), rng.normal(size=500)
    corrected = np.exp(logits - log_inclusion(frequencies, 64, 32))
    draws = (np.unique(np.r_[rng.choice(500, 64, p=frequencies), rng.integers(0, 500, 32)]) for _ in range(2000))
    np.testing.assert_allclose(np.mean([corrected[nums].sum() for nums in draws]), np.exp(logits).sum(), rtol=0.03)
