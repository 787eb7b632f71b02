"""A model's function, run on NumPy arrays of any length."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf
from merlin.schema import Schema

from tiercel.frameworks.tensorflow.learner import Tensors, signature
from tiercel.loader.arrays import Batch

ROWS_AT_ONCE = 8_192


def on_arrays(
    function: Callable[[Tensors], Tensors], inputs: Schema, on_progress: Callable[[], None]
) -> Callable[[Batch], Batch]:
    specs = signature(inputs)
    graph = tf.function(function, input_signature=[specs], autograph=False)

    def run(batch: Batch) -> Batch:
        pieces = []
        for start in range(0, len(batch[next(iter(specs))]), ROWS_AT_ONCE):
            pieces.append(graph({name: batch[name][start : start + ROWS_AT_ONCE] for name in specs}))
            on_progress()
        return {name: np.concatenate([piece[name].numpy() for piece in pieces]) for name in pieces[0]}

    return run
