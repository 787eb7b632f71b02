"""Features as Merlin's stock blocks need them.

Those blocks average a list's padding in, take no vectors in a DLRM, and use a column's name as a TensorFlow name.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import tensorflow as tf
from merlin.schema import ColumnSchema, Schema, Tags

from tiercel.bundle.network import identifiers
from tiercel.encoding.vocabulary import PADDING
from tiercel.models.columns import holds_codes, row_shape, vocabulary_of, vocabulary_sizes


def stock_names(names: Iterable[str]) -> dict[str, str]:
    """Identifiers with an ending that none of Merlin's own names has. They sort as before, and so do stored weights."""
    return {name: f"{identifier}.x" for name, identifier in identifiers(names).items()}


def stock_schema(schema: Schema) -> Schema:
    """Names become identifiers, lists of codes become ragged, and each entry of a vector becomes a number."""
    names, sizes, columns = stock_names(schema.column_names), vocabulary_sizes(schema), []
    vocabularies = stock_names(sizes)
    for column in schema:
        if holds_codes(column):
            vocabulary = vocabulary_of(column)
            domain = {"min": 0, "max": sizes[vocabulary] - 1, "name": vocabularies[vocabulary]}
            tags = [tag for tag in column.tags if tag != Tags.SEQUENCE]  # Stock would keep a sequence's positions.
            dims = (None, None) if column.is_list else None
            columns.append(ColumnSchema(names[column.name], tags, {"domain": domain}, "int64", dims=dims))
        else:
            columns += [ColumnSchema(name, [Tags.CONTINUOUS], dtype="float32") for name in _entries(column, names)]
    return Schema(columns)


class StockAdapter(tf.keras.layers.Layer):
    """Calls `stock`, which was built from `stock_schema(schema)`. `outputs` gives its name for each label."""

    def __init__(self, stock: tf.keras.layers.Layer, schema: Schema, outputs: Mapping[str, str] | None = None) -> None:
        super().__init__()
        self.stock, self._schema, self._outputs = stock, schema, tuple((outputs or {}).items())

    def call(self, inputs: Mapping[str, tf.Tensor], training: bool = False) -> Any:
        names, features = stock_names(self._schema.column_names), {}
        for column in self._schema:
            values, name = inputs[column.name], names[column.name]
            if not column.is_list:
                features[name] = values
            elif holds_codes(column):
                present = tf.not_equal(values, PADDING)
                lengths = tf.reduce_sum(tf.cast(present, tf.int32), 1)
                features[f"{name}__values"] = values[present]
                features[f"{name}__offsets"] = tf.concat([[0], tf.cumsum(lengths)], 0)
            else:
                features.update(zip(_entries(column, names), tf.unstack(values, axis=1), strict=True))
        found = self.stock(features, training=training)
        return {label: found[name] for label, name in self._outputs} if isinstance(found, Mapping) else found


def _entries(column: ColumnSchema, names: Mapping[str, str]) -> list[str]:
    name = names[column.name]
    return [f"{name}.{position}" for position in range(row_shape(column)[0])] if column.is_list else [name]
