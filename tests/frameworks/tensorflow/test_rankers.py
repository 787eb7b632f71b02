import merlin.models.tf as mm
import numpy as np
import pytest
import tensorflow as tf

from tiercel.frameworks.tensorflow.framework import TensorFlow
from tiercel.frameworks.tensorflow.layers.interaction import DenseInteraction
from tiercel.frameworks.tensorflow.layers.numeric import numbers
from tiercel.models.problems import FACTOR_PRECISION, LINEAR_PRECISION, RankingProblem


def test_the_fused_interaction_equals_the_stock_one_with_its_gradients():
    fields, ours = tf.Variable(tf.random.stateless_normal([7, 5, 4], [0, 0])), DenseInteraction(5, 3)
    with tf.GradientTape(persistent=True) as tape:
        found, expected = tf.sin(ours(fields)), tf.sin(mm.DotProductInteraction()(fields) @ ours.kernel)
    np.testing.assert_allclose(found, expected, atol=1e-5)
    for own, stock in zip(*(tape.gradient(each, [fields, ours.kernel]) for each in (found, expected)), strict=True):
        np.testing.assert_allclose(tf.convert_to_tensor(own), stock, atol=1e-4)


def test_the_deep_part_equals_stock_dlrm_with_the_same_weights(schema, rows, learner_for):
    names, batch = ["device", "item", "price"], rows(9)
    model = learner_for("dlrm", names, embedding_dim=4, bottom=[6, 4], top=[5, 3]).model
    body, table, inputs = model.deep, model.embeddings.table, {name: batch[name][:, None] for name in names}
    weights = {
        name: tf.constant_initializer(table.rows.numpy()[table.rows_by_vocabulary()[name]]) for name in names[:2]
    }
    embeddings = mm.Embeddings(schema.select_by_name(names[:2]), dim=4, embeddings_initializer=weights)
    bottom, top = mm.MLPBlock([6, 4]), mm.MLPBlock([5, 3])
    stock = mm.DLRMBlock(schema.select_by_name(names), embeddings=embeddings, bottom_block=bottom, top_block=top)
    stock(inputs)
    # Small weights and biases of 1 keep units alive, so that no error can hide behind a ReLU's zero.
    for layer in (body.bottom, body.shortcut, body.top):
        layer.set_weights([values / 4 if values.ndim > 1 else values + 1 for values in layer.get_weights()])
    bottom.set_weights(body.bottom.get_weights())
    # Stock stacks fields by name, which puts the bottom network's first; ours has it last.
    pairs = body.interaction.kernel.numpy()[[1, 2, 0]]
    kernel, bias = body.shortcut.get_weights()
    top.set_weights([np.concatenate([kernel, pairs]), bias, *body.top.get_weights()])
    expected = stock(inputs).numpy()
    assert expected.std(axis=0).max() > 1e-3
    found = body.units(model.embeddings.look_up(batch), numbers(batch, schema.select_by_name("price")))
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("model", ["dlrm", "dcn"])
@pytest.mark.parametrize(
    "names", [["device"], ["price"], ["genres"], ["history"], ["user", "item", "history", "price"]]
)
def test_any_mix_of_features_works_down_to_one_feature_and_one_row(learner_for, rows, random, model, names):
    learner, batch = learner_for(model, names, prior=False), rows(1)
    assert learner.run("ranker", batch)["liked"].tolist() == [pytest.approx(0.5, abs=0.2)]
    assert learner.loss(batch, random(1), None).numpy() == pytest.approx(np.log(2), abs=0.5)


def test_two_models_share_no_weights(learner_for):
    first, second = (learner_for("dcn", ["device", "price"]) for _ in range(2))
    assert not {id(variable) for variable in first.trained} & {id(variable) for variable in second.trained}


def test_an_epochs_decay_is_the_prior_on_every_used_row_once(problem_for, rows, random):
    batch, plain = rows(40), problem_for("dlrm", ["device"], dropout=0)
    problem = RankingProblem(plain.inputs, plain.settings, plain.targets, 0, np.bincount(batch["device"]))
    learner, penalties = TensorFlow().learner(problem), []
    table = learner.trained[0].assign_add(tf.ones_like(learner.trained[0])).numpy()[3:]
    for half in (slice(0, 20), slice(20, 40)):
        learner.loss({name: values[half] for name, values in batch.items()}, random(20), None)
        penalties += learner.model.prior_loss()
    prior = LINEAR_PRECISION * (table[:, 0] ** 2).sum() + FACTOR_PRECISION * (table[:, 1:] ** 2).sum()
    assert sum(penalties).numpy() == pytest.approx(prior / 2, rel=1e-5)
