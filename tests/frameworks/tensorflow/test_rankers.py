import merlin.models.tf as mm
import numpy as np
import pytest
import tensorflow as tf

from tiercel.frameworks.tensorflow.layers.direct import FACTOR_PRECISION, LINEAR_PRECISION
from tiercel.frameworks.tensorflow.layers.heads import Target
from tiercel.frameworks.tensorflow.layers.interaction import DenseInteraction
from tiercel.frameworks.tensorflow.layers.ranker import Ranker
from tiercel.job.schema import Ranking
from tiercel.models.settings import ranking_settings

LIKED = [Target("liked", "binary", 1.0, 0.5, 0.5)]


def ranker(schema, names, counts=None, **keys):
    columns = schema.select_by_name([*names, "liked"])
    return Ranker(columns, ranking_settings(Ranking(**keys), columns, 1000, True), LIKED, 0, counts)


def test_the_fused_interaction_equals_the_stock_one_with_its_gradients():
    fields, ours = tf.Variable(tf.random.stateless_normal([7, 5, 4], [0, 0])), DenseInteraction(5, 3)
    with tf.GradientTape(persistent=True) as tape:
        found, expected = tf.sin(ours(fields)), tf.sin(mm.DotProductInteraction()(fields) @ ours.kernel)
    np.testing.assert_allclose(found, expected, atol=1e-5)
    for own, stock in zip(*(tape.gradient(each, [fields, ours.kernel]) for each in (found, expected)), strict=True):
        np.testing.assert_allclose(tf.convert_to_tensor(own), stock, atol=1e-4)


def test_the_deep_part_equals_stock_dlrm_with_the_same_weights(schema, rows):
    names, batch = ["device", "item", "price"], rows(9)
    body = ranker(schema, names, embedding_dim=4, bottom=[6, 4], top=[5, 3]).model.first
    table, inputs = body.fields.table, {name: batch[name][:, None] for name in names}
    weights = {name: tf.constant_initializer(table.rows.numpy()[table.rows_of(name)]) for name in names[:2]}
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
    np.testing.assert_allclose(body({name: batch[name] for name in names})[:, 1:], expected, atol=1e-6)


@pytest.mark.parametrize("model", ["dlrm", "dcn"])
@pytest.mark.parametrize(
    "names", [["device"], ["price"], ["genres"], ["history"], ["user", "item", "history", "price"]]
)
def test_any_mix_of_features_works_down_to_one_feature_and_one_row(schema, rows, noise, model, names):
    learner, batch = ranker(schema, names, model=model), rows(1)
    assert learner.predict(batch)["liked"].numpy().tolist() == [pytest.approx(0.5, abs=0.2)]
    assert learner.loss(batch, noise(1), None).numpy() == pytest.approx(np.log(2), abs=0.5)


def test_two_models_share_no_weights(schema):
    first, second = (ranker(schema, ["device", "price"], model="dcn") for _ in range(2))
    assert not {id(variable) for variable in first.variables} & {id(variable) for variable in second.variables}


def test_an_epochs_decay_is_the_prior_on_every_used_row_once(schema, rows, noise):
    batch = rows(40)
    learner = ranker(schema, ["device"], np.bincount(batch["device"]), dropout=0)
    table = learner.table.rows.assign_add(tf.ones_like(learner.table.rows)).numpy()[3:]
    penalties = []
    for half in (slice(0, 20), slice(20, 40)):
        learner.loss({name: values[half] for name, values in batch.items()}, noise(20), None)
        penalties += learner.model.losses
    prior = LINEAR_PRECISION * (table[:, 0] ** 2).sum() + FACTOR_PRECISION * (table[:, 1:] ** 2).sum()
    assert sum(penalties).numpy() == pytest.approx(prior / 2, rel=1e-5)
