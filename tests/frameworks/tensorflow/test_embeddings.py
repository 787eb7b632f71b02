import merlin.models.tf as mm
import numpy as np
import pytest
import tensorflow as tf

from tiercel.frameworks.tensorflow.layers.embeddings import EmbeddingTable, FieldEmbeddings
from tiercel.models.columns import Fields, first_rows


@pytest.fixture
def table(schema):
    ((_, values),) = first_rows(schema, 8, 1.0, seed=0)
    return EmbeddingTable(schema, values)


def embeddings_of(table, vocabulary):
    return table.rows.numpy()[table.rows_by_vocabulary()[vocabulary]]


def embedded(columns, table, batch, rates=None, random=None):
    batch = {name: tf.constant(values) for name, values in batch.items()}
    return FieldEmbeddings(Fields(columns), table, rates or {}).look_up(batch, random).fields()


def test_fields_equal_the_stock_blocks_on_unpadded_lists(schema, rows, table):
    columns, batch = schema.select_by_name(["device", "genres"]), rows(20)
    weights = {name: tf.constant_initializer(embeddings_of(table, name)) for name in columns.column_names}
    stock = mm.Embeddings(columns, dim=8, embeddings_initializer=weights, sequence_combiner="mean")
    unpadded = tf.RaggedTensor.from_tensor(batch["genres"], padding=0)
    expected = stock({"device": batch["device"][:, None], "genres": tf.expand_dims(unpadded, -1)})
    found = embedded(columns, table, batch)
    np.testing.assert_allclose(found[:, 0], expected["device"])
    np.testing.assert_allclose(found[:, 1], expected["genres"], atol=1e-6)


def test_padding_is_left_out_of_the_mean(schema, table):
    found = embedded(schema.select_by_name("genres"), table, {"genres": tf.constant([[3, 5, 0, 0], [0] * 4])})
    genres = embeddings_of(table, "genres")
    np.testing.assert_allclose(found[:, 0], [(genres[3] + genres[5]) / 2, np.zeros(8)], atol=1e-6)


def test_a_history_shares_the_item_embedding_and_favours_its_latest_entry(schema, table):
    found = embedded(schema.select_by_name("history"), table, {"history": tf.constant([[7, 9, 0, 0]])})
    old, new = embeddings_of(table, "item")[[7, 9]]
    np.testing.assert_allclose(found[0, 0], np.average([old, new], axis=0, weights=[np.exp(-1 / 3), 1]), atol=1e-6)
    np.testing.assert_allclose(found[0, -1], (old + new) / 2, atol=1e-6)


def test_the_gradient_is_sparse_over_distinct_ids_and_trains_the_unknown_row(schema, rows, table, random):
    with tf.GradientTape() as tape:
        total = tf.reduce_sum(embedded(schema, table, rows(40), {"user": 0.5}, random(40)))
    ids = tape.gradient(total, table.rows).indices.numpy().tolist()
    user, item = (table.rows_by_vocabulary()[name].start for name in ("user", "item"))
    assert len(ids) == len(set(ids))
    assert user + 2 in ids
    assert not {item, item + 2} & set(ids)
