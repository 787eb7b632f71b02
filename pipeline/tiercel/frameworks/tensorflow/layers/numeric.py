"""Numeric and vector features as one matrix."""

from collections.abc import Mapping

import tensorflow as tf
from merlin.schema import Schema, Tags

LONGEST_VECTOR = 4.0


def numeric_columns(schema: Schema) -> Schema:
    return schema.excluding_by_tag(Tags.CATEGORICAL).excluding_by_tag(Tags.TARGET)


def numbers(inputs: Mapping[str, tf.Tensor], columns: Schema) -> tf.Tensor:
    """[rows, width]. A long vector is scaled down, so that it cannot swamp the other features."""
    scalars = [inputs[column.name] for column in columns if not column.is_list]
    vectors = [tf.clip_by_norm(inputs[column.name], LONGEST_VECTOR, [1]) for column in columns if column.is_list]
    return tf.concat(([tf.transpose(tf.stack(scalars))] if scalars else []) + vectors, 1)
