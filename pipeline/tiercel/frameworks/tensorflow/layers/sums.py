"""Sums whose order is fixed."""

import operator
from collections.abc import Iterable
from functools import reduce

import tensorflow as tf


def added(tensors: Iterable[tf.Tensor]) -> tf.Tensor:
    """`tf.add_n` starts from whichever input's buffer is free, so its rounding depends on the timing of threads."""
    return reduce(operator.add, tensors)
