"""One Merlin output for each label, with its loss."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import merlin.models.tf as mm
import numpy as np
import tensorflow as tf

from tiercel.frameworks.tensorflow.layers.sums import added


@dataclass(frozen=True)
class Target:
    """A label, with its mean and deviation over the training rows."""

    name: str
    kind: str
    weight: float
    mean: float
    deviation: float

    def head(self, position: int) -> mm.ModelOutput:
        """Gives a logit, or a standardised value. It starts at the training rows' mean."""
        if self.kind != "binary":
            return mm.RegressionOutput(name=f"label_{position}", to_call=_Readout(position, 0.0))
        rate = np.clip(self.mean, 1e-6, 1 - 1e-6)
        return mm.BinaryOutput(name=f"label_{position}", to_call=_Readout(position, np.log(rate / (1 - rate))))

    def prediction(self, output: tf.Tensor) -> tf.Tensor:
        return tf.sigmoid(output) if self.kind == "binary" else output * self.deviation + self.mean

    def loss(self, output: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        if self.kind == "binary":
            return tf.nn.sigmoid_cross_entropy_with_logits(labels, output)
        return tf.square(output - (labels - self.mean) / self.deviation) / 2


def heads_for(targets: Sequence[Target]) -> mm.ParallelBlock:
    """They read a body whose first columns are direct terms, one for each label, and whose others are hidden units."""
    return mm.ParallelBlock({f"label_{n}": target.head(n) for n, target in enumerate(targets)})


def predictions(targets: Sequence[Target], outputs: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
    return {target.name: target.prediction(outputs[f"label_{n}"][:, 0]) for n, target in enumerate(targets)}


def label_loss(
    targets: Sequence[Target], outputs: Mapping[str, tf.Tensor], batch: Mapping[str, tf.Tensor]
) -> tf.Tensor:
    """Summed over rows and labels."""
    losses = [t.weight * t.loss(outputs[f"label_{n}"][:, 0], batch[t.name]) for n, t in enumerate(targets)]
    return tf.reduce_sum(added(losses))


class _Readout(tf.keras.layers.Dense):
    def __init__(self, position: int, start: float) -> None:
        small = tf.keras.initializers.RandomNormal(stddev=0.05)
        super().__init__(1, kernel_initializer=small, bias_initializer=tf.keras.initializers.Constant(start))
        self._position = position

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        return super().call(inputs) + inputs[:, self._position, None]
