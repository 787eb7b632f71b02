import numpy as np
import pytest
import scipy.special
import tensorflow as tf

from tiercel.models import problems


@pytest.fixture(autouse=True)
def no_hidden_ids(monkeypatch):
    monkeypatch.setattr(problems, "UNKNOWN_RATE", 0.0)
    monkeypatch.setattr(problems, "UNKNOWN_USER_RATE", 0.0)


def test_with_every_item_sampled_the_loss_is_the_full_softmax(learner_for, rows, random):
    learner, batch = learner_for("two_tower", prior=False, dropout=0, negatives=3000, temperature=0.2), rows(12, seed=1)
    logits = learner.run("query", batch)["vector"] @ learner.run("item", learner.problem.catalogue)["vector"].T / 0.2
    expected = -scipy.special.log_softmax(logits, axis=1)[np.arange(12), batch["item"] - 3].sum()
    assert learner.loss(batch, random(12), None).numpy() == pytest.approx(expected, rel=1e-4)


def test_an_item_repeated_in_a_batch_is_not_its_own_negative(learner_for, rows, random):
    batch = rows(8) | {"item": np.full(8, 3, np.int32)}
    assert learner_for("two_tower", negatives=0).loss(batch, random(8), None).numpy() == pytest.approx(0, abs=1e-5)


@pytest.mark.parametrize("count", [1, 6])
def test_a_joint_batch_with_no_positives_has_only_the_weighted_label_loss(learner_for, rows, random, count):
    learner = learner_for("joint", dropout=0, loss_weights={"label": 3})
    batch = rows(count) | {"liked": np.zeros(count, np.float32)}
    with tf.GradientTape() as tape:
        loss = learner.loss(batch, random(count), None)
    assert loss.numpy() == pytest.approx(-3 * np.log(1 - learner.run("ranker", batch)["liked"]).sum(), rel=1e-5)
    assert all(np.isfinite(tf.convert_to_tensor(each)).all() for each in tape.gradient(loss, learner.trained))
