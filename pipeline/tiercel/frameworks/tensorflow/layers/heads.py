"""The last layer of a built-in model: one output for each label."""

from collections.abc import Sequence

import tensorflow as tf

from tiercel.models.targets import Target


class Heads(tf.keras.layers.Layer):
    """[rows, labels + units] to [rows, labels]. A label's own column, its wide term, is added to its output."""

    def __init__(self, targets: Sequence[Target]) -> None:
        super().__init__()
        # Keras orders a dict's weights by its keys as text, and that is their order in stored weights.
        self.readouts = {
            str(position): tf.keras.layers.Dense(
                1,
                kernel_initializer=tf.keras.initializers.RandomNormal(stddev=0.05),
                bias_initializer=tf.keras.initializers.Constant(target.constant_output),
            )
            for position, target in enumerate(targets)
        }

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        return tf.concat([self.readouts[str(n)](inputs) + inputs[:, n, None] for n in range(len(self.readouts))], 1)
