"""Keeping a step's arrays on the GPU.

TensorFlow holds int32 tensors in the host's memory, and passes all that a custom gradient touches through it too. So
on a GPU codes are int64, and gradients are TensorFlow's own.
"""

import tensorflow as tf


def on_gpu(codes: tf.Tensor) -> bool:
    """Whether these codes or places belong to a step on a GPU."""
    return codes.dtype == tf.int64


def sizes(values: object, dtype: tf.DType) -> tf.Tensor:
    """int32 sizes in another type, where the kernels that take sizes read them."""
    with tf.device("/CPU:0"):
        return tf.cast(values, dtype)


def places(start: object, stop: object, dtype: tf.DType) -> tf.Tensor:
    """`tf.range` from int32 sizes."""
    return tf.raw_ops.Range(start=sizes(start, dtype), limit=sizes(stop, dtype), delta=tf.constant(1, dtype))
