"""What the training loop needs from any model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping

import merlin.models.tf as mm
import tensorflow as tf
from merlin.schema import Schema, Tags

from tiercel.frameworks.tensorflow.layers.embeddings import EmbeddingTable
from tiercel.frameworks.tensorflow.randomness import Noise

Tensors = Mapping[str, tf.Tensor]
Concat = Callable[[tf.Tensor, str], tf.Tensor]


class Learner(ABC):
    """A Merlin model and its loss. `features` is what the model takes; `inputs` is what the loss reads."""

    model: mm.Model
    table: EmbeddingTable
    features: Schema
    inputs: Schema
    dense_damping: float  # where the dense weights' accumulators start, for each row of a batch
    look_ups: int  # in the table, a step: with one, the gradient's ids are already distinct

    @abstractmethod
    def loss(self, batch: Tensors, noise: Noise, concat: Concat) -> tf.Tensor:
        """Summed over this worker's rows, so that workers' gradients add up. `concat` joins all workers' rows."""

    @abstractmethod
    def predict(self, features: Tensors) -> dict[str, tf.Tensor]:
        """Each label's probability or value, [rows]."""

    @property
    def dense_variables(self) -> list[tf.Variable]:
        return [variable for variable in self.model.trainable_variables if variable is not self.table.rows]

    @property
    def variables(self) -> list[tf.Variable]:
        return [self.table.rows, *self.dense_variables]


def signature(schema: Schema) -> dict[str, tf.TensorSpec]:
    specs = {}
    for column in schema:
        is_code = Tags.CATEGORICAL in column.tags and Tags.TARGET not in column.tags
        shape = [None, column.shape.dims[1].max] if column.is_list else [None]
        specs[column.name] = tf.TensorSpec(shape, tf.int32 if is_code else tf.float32)
    return specs


def sample_batch(schema: Schema) -> dict[str, tf.Tensor]:
    """Keras makes a model's weights on its first call."""
    return {name: tf.ones([2, *spec.shape[1:]], spec.dtype) for name, spec in signature(schema).items()}


def only(batch: Tensors, schema: Schema) -> dict[str, tf.Tensor]:
    return {name: batch[name] for name in schema.column_names}
