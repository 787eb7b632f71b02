"""A ranker and a pair of towers of your own, in Keras. docs/own-model.md explains them."""

import tensorflow as tf
from merlin.schema import Tags
from tensorflow.keras import layers


class Inputs(layers.Layer):
    """Every feature side by side: [rows, width]."""

    def __init__(self, schema, dim):
        super().__init__()
        self.numeric = schema.excluding_by_tag(Tags.CATEGORICAL).column_names
        coded = schema.select_by_tag(Tags.CATEGORICAL)
        self.tables = {column.name: layers.Embedding(column.int_domain.max + 1, dim) for column in coded}

    def call(self, features):
        lists = {name: values if values.shape.rank == 2 else values[:, None] for name, values in features.items()}
        parts = [lists[name] for name in self.numeric]
        for name, table in self.tables.items():
            present = tf.cast(lists[name] != 0, tf.float32)[:, :, None]  # 0 is padding.
            parts.append(tf.reduce_sum(table(lists[name]) * present, 1) / tf.maximum(tf.reduce_sum(present, 1), 1))
        return tf.concat(parts, 1)


class Network(tf.keras.Model):
    def __init__(self, schema, dim, outputs):
        super().__init__()
        self.features = Inputs(schema, dim)
        hidden = layers.Dense(64), layers.ReLU(), layers.Dropout(0.1)
        self.network = tf.keras.Sequential([*hidden, layers.Dense(outputs)])

    def call(self, features, training=False):
        return self.network(self.features(features), training=training)


def ranker(schema, settings):
    """`ranking: {model: own_keras_models:ranker}`"""
    labels = schema.select_by_tag(Tags.TARGET)
    return Network(schema.excluding_by_tag(Tags.TARGET), settings.embedding_dim, len(labels))


def towers(schema, settings):
    """`retrieval: {model: own_keras_models:towers}`"""
    model, dim = tf.keras.Model(), settings.embedding_dim
    model.query_encoder = Network(schema.select_by_tag(Tags.USER), dim, dim)
    model.candidate_encoder = Network(schema.select_by_tag(Tags.ITEM), dim, dim)
    return model
