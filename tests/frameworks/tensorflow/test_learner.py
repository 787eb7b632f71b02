"""Users' Keras models and Merlin's stock ones, at their edges."""

import merlin.models.tf as mm
import numpy as np
import pytest
import tensorflow as tf
from merlin.schema import Schema, Tags

from tiercel.errors import InputError
from tiercel.frameworks.tensorflow.framework import TensorFlow
from tiercel.models.problems import RankingProblem


class Price(tf.keras.Model):
    def __init__(self, *layers):
        super().__init__()
        self.network = tf.keras.Sequential(layers)

    def call(self, features, training=False):
        return self.network(features["price"][:, None], training=training)


@pytest.fixture
def learner_of(learner_for, monkeypatch):
    def learner_of(function):
        monkeypatch.setattr(np, "users_model", function, raising=False)
        return learner_for("numpy:users_model")

    return learner_of


def test_a_last_sigmoid_is_not_applied_twice(learner_of, rows):
    learner, batch = learner_of(lambda schema: Price(tf.keras.layers.Dense(1, "sigmoid"))), rows(5)
    np.testing.assert_allclose(learner.run("ranker", batch)["liked"], learner.model(batch)[:, 0], atol=1e-6)


def test_any_merlin_model_can_be_returned(learner_of, rows, take_steps):
    def stock_dcn(schema):
        return mm.DCNModel(schema.select_by_name(["device", "price", "liked"]), 1, mm.MLPBlock([4]))

    learner, batch = learner_of(stock_dcn), rows(5)
    take_steps(TensorFlow(), learner)
    expected = learner.model({name: batch[name] for name in ("device", "price")})[:, 0]
    np.testing.assert_allclose(learner.run("ranker", batch)["liked"], expected, atol=1e-6)


def test_training_mode_moves_a_batch_norms_statistics_and_they_are_among_the_weights(learner_of, take_steps):
    learner = learner_of(lambda schema: Price(tf.keras.layers.BatchNormalization(), tf.keras.layers.Dense(1)))
    take_steps(TensorFlow(), learner)
    mean, variance = learner.statistics
    assert learner.weights[-2:] == [mean, variance]
    assert mean.read().all()


def test_a_regularizer_weighs_as_it_does_beside_a_mean_loss(learner_of, rows, random):
    losses = []
    for strength in (0.0, 0.5):
        layer = tf.keras.layers.Dense(
            1, kernel_initializer="ones", kernel_regularizer=tf.keras.regularizers.L2(strength)
        )
        losses.append(learner_of(lambda schema, layer=layer: Price(layer)).loss(rows(6), random(6), None))
    assert (losses[1] - losses[0]).numpy() == pytest.approx(6 * 0.5, abs=1e-4)


def test_the_stock_classes_are_what_trains(learner_for):
    assert isinstance(learner_for("merlin_dlrm").model.stock, mm.Model)
    assert isinstance(learner_for("merlin_two_tower").model.query_encoder.stock, mm.Encoder)


def test_stock_dlrm_takes_any_names_and_several_labels_and_ignores_padding(problem_for, rows, take_steps):
    plain, batch = problem_for("merlin_dlrm", labels=2), rows(6)
    learner = TensorFlow().learner(plain)
    take_steps(TensorFlow(), learner)
    expected = learner.run("ranker", batch)
    for embedding in learner.embeddings:
        table = learner.weights[embedding.position]
        table.assign(np.r_[np.full_like(table.read()[:1], 9), table.read()[1:]])
    np.testing.assert_array_equal(learner.run("ranker", batch)["stars"], expected["stars"])

    odd = Schema([c if Tags.TARGET in c.tags else c.with_name(f"{c.name} (é/2)") for c in plain.inputs])
    renamed = TensorFlow().learner(RankingProblem(odd, plain.settings, plain.targets, 0))
    assert renamed.run("ranker", {f"{name} (é/2)": values for name, values in batch.items()}).keys() == expected.keys()


@pytest.mark.parametrize("names", [["device"], ["price", "look"]])
def test_stock_dlrm_is_refused_features_that_would_abort_it(learner_for, names):
    with pytest.raises(InputError, match="needs a categorical feature and one more"):
        learner_for("merlin_dlrm", names)
