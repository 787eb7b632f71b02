"""Numeric and vector features as one matrix."""

from collections.abc import Mapping

import tensorflow as tf
from merlin.schema import Schema, Tags


def numeric_columns(schema: Schema) -> Schema:
    return schema.excluding_by_tag(Tags.CATEGORICAL).excluding_by_tag(Tags.TARGET)


def numbers(inputs: Mapping[str, tf.Tensor], columns: Schema) -> tf.Tensor:
    """[rows, width]. A vector is scaled to unit length, since its own scale is arbitrary."""
    scalars = [tf.reshape(inputs[column.name], [-1]) for column in columns if not column.is_list]
    vectors = [tf.math.l2_normalize(inputs[column.name], 1) for column in columns if column.is_list]
    return tf.concat(([tf.transpose(tf.stack(scalars))] if scalars else []) + vectors, 1)
