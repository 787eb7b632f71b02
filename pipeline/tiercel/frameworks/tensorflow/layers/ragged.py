"""Hands padded lists to Merlin's stock blocks as ragged ones, since those blocks would average the padding in."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import tensorflow as tf
from merlin.dtypes.shape import Shape
from merlin.schema import ColumnSchema, Schema, Tags

from tiercel.encoding.vocabulary import PADDING
from tiercel.models.columns import holds_codes, row_shape


def stock_schema(schema: Schema) -> Schema:
    """Lists of codes become ragged, and each entry of a vector becomes a number of its own."""
    columns = []
    for column in schema:
        if not column.is_list:
            columns.append(column)
        elif holds_codes(column):
            properties = {"domain": column.properties["domain"]}
            tags = [tag for tag in column.tags if tag != Tags.SEQUENCE]  # Stock would keep a sequence's positions.
            dtype = replace(column.dtype, shape=Shape())
            columns.append(ColumnSchema(column.name, tags, properties, dtype, is_list=True, is_ragged=True))
        else:
            columns += [ColumnSchema(name, [Tags.CONTINUOUS], dtype="float32") for name in _entries(column)]
    return Schema(columns)


class Unpadded(tf.keras.layers.Layer):
    """Calls `stock`, which was built from `stock_schema(schema)`, on features as `schema` describes them."""

    def __init__(self, stock: tf.keras.layers.Layer, schema: Schema) -> None:
        super().__init__()
        self.stock, self._schema = stock, schema

    def call(self, inputs: Mapping[str, tf.Tensor], training: bool = False) -> Any:
        features = {}
        for column in self._schema:
            values = inputs[column.name]
            if not column.is_list:
                features[column.name] = values
            elif holds_codes(column):
                present = tf.not_equal(values, PADDING)
                lengths = tf.reduce_sum(tf.cast(present, tf.int32), 1)
                features[f"{column.name}__values"] = values[present]
                features[f"{column.name}__offsets"] = tf.concat([[0], tf.cumsum(lengths)], 0)
            else:
                features.update(zip(_entries(column), tf.unstack(values, axis=1), strict=True))
        return self.stock(features, training=training)


def _entries(vector: ColumnSchema) -> list[str]:
    return [f"{vector.name}.{position}" for position in range(row_shape(vector)[0])]
