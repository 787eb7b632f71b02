"""A ranker with attention (DIN) and a pair of towers of your own, in Keras. docs/own-model.md explains them."""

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


class DeepInterestNetwork(tf.keras.Model):
    """DIN (Zhou and others, 2018). The candidate decides which items of the history matter."""

    def __init__(self, schema, dim, outputs):
        super().__init__()
        item = schema.select_by_tag(Tags.ITEM_ID).first
        # A history is a list in the item id's vocabulary, so the two share one table.
        lists = schema.select_by_tag(Tags.CATEGORICAL)
        self.item = item.name
        self.history = next(own.name for own in lists if own.is_list and own.int_domain.name == item.name)
        self.items = layers.Embedding(item.int_domain.max + 1, dim, name=item.name)
        self.attention = tf.keras.Sequential([layers.Dense(32, "relu"), layers.Dense(1)])
        self.others = Inputs(schema.excluding_by_name([self.item, self.history]), dim)
        self.network = tf.keras.Sequential([layers.Dense(64, "relu"), layers.Dropout(0.1), layers.Dense(outputs)])

    def call(self, features, training=False):
        candidate = self.items(features[self.item])  # [rows, dim]
        history = self.items(features[self.history])  # [rows, length, dim]
        asked = tf.broadcast_to(candidate[:, None], tf.shape(history))
        present = tf.cast(features[self.history] != 0, tf.float32)[:, :, None]
        # No softmax: many items like the candidate should count for more than one does.
        weights = self.attention(tf.concat([history, asked, history - asked, history * asked], 2)) * present
        interest = tf.reduce_sum(weights * history, 1) / tf.sqrt(tf.maximum(tf.reduce_sum(present, 1), 1))
        inputs = [candidate, interest, candidate * interest, self.others(features)]
        return self.network(tf.concat(inputs, 1), training=training)


def ranker(schema, settings):
    """`ranking: {model: own_keras_models:ranker}`, for a job with a history."""
    labels = schema.select_by_tag(Tags.TARGET)
    return DeepInterestNetwork(schema.excluding_by_tag(Tags.TARGET), settings.embedding_dim, len(labels))


def towers(schema, settings):
    """`retrieval: {model: own_keras_models:towers}`"""
    model, dim = tf.keras.Model(), settings.embedding_dim
    model.query_encoder = Network(schema.select_by_tag(Tags.USER), dim, dim)
    model.candidate_encoder = Network(schema.select_by_tag(Tags.ITEM), dim, dim)
    return model
