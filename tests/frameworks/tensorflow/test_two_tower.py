import merlin.models.tf as mm
import numpy as np
import pytest
import scipy.special
import tensorflow as tf

from tiercel.frameworks.tensorflow.layers.heads import Target
from tiercel.frameworks.tensorflow.models import two_tower
from tiercel.frameworks.tensorflow.models.two_tower import TwoTower
from tiercel.job.schema import Retrieval
from tiercel.models.settings import retrieval_settings


def alone(rows, name):
    return rows


@pytest.fixture
def build(schema, rows, monkeypatch):
    monkeypatch.setattr(two_tower, "UNKNOWN_RATE", 0.0)
    monkeypatch.setattr(two_tower, "UNKNOWN_USER_RATE", 0.0)
    catalogue = rows(30) | {"item": np.arange(3, 33, dtype=np.int32)}

    def build(targets=(), **keys):
        settings = retrieval_settings(Retrieval(dropout=0, **keys), 1000, 30, True)
        return TwoTower(schema, settings, catalogue, np.ones(30), 0, targets), catalogue

    return build


def test_with_every_item_sampled_the_loss_is_the_full_softmax(build, rows, noise):
    (learner, catalogue), batch = build(negatives=3000, temperature=0.2), rows(12, seed=1)
    logits = learner.queries(batch).numpy() @ learner.items(catalogue).numpy().T / 0.2
    expected = -scipy.special.log_softmax(logits, axis=1)[np.arange(12), batch["item"] - 3].sum()
    assert isinstance(learner.model, mm.RetrievalModelV2)
    assert learner.loss(batch, noise(12), alone).numpy() == pytest.approx(expected, rel=1e-4)


def test_an_item_repeated_in_a_batch_is_not_its_own_negative(build, rows, noise):
    batch = rows(8) | {"item": np.full(8, 3, np.int32)}
    assert build(negatives=0)[0].loss(batch, noise(8), alone).numpy() == pytest.approx(0, abs=1e-5)


@pytest.mark.parametrize("count", [1, 6])
def test_a_joint_batch_with_no_positives_has_only_the_weighted_label_loss(build, rows, noise, count):
    learner, _ = build([Target("liked", "binary", 1.0, 0.5, 0.5)], model="joint", loss_weights={"label": 3})
    batch = rows(count) | {"liked": np.zeros(count, np.float32)}
    with tf.GradientTape() as tape:
        loss = learner.loss(batch, noise(count), alone)
    assert loss.numpy() == pytest.approx(-3 * np.log(1 - learner.predict(batch)["liked"]).sum(), rel=1e-5)
    assert all(np.isfinite(tf.convert_to_tensor(each)).all() for each in tape.gradient(loss, learner.variables))
