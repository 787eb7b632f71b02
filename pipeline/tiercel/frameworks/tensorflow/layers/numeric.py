"""Numeric and vector features as one matrix."""

from collections.abc import Mapping

import tensorflow as tf
from merlin.schema import Schema

from tiercel.models.columns import LONGEST_VECTOR


def numbers(inputs: Mapping[str, tf.Tensor], columns: Schema) -> tf.Tensor:
    """[rows, width]. Scalars come first, and a long vector is scaled down."""
    scalars = [inputs[column.name] for column in columns if not column.is_list]
    vectors = [tf.clip_by_norm(inputs[column.name], LONGEST_VECTOR, [1]) for column in columns if column.is_list]
    return tf.concat(([tf.transpose(tf.stack(scalars))] if scalars else []) + vectors, 1)
