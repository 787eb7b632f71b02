"""SavedModels that plain TensorFlow loads, with no Merlin or Tiercel class in them."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import tensorflow as tf

from tiercel.bundle.network import identifiers, write_names

Tensors = Mapping[str, tf.Tensor]


def export_model(
    folder: Path,
    function: Callable[[Tensors], Tensors],
    inputs: Mapping[str, tf.TensorSpec],
    outputs: Sequence[str],
    variables: Sequence[tf.Variable],
) -> None:
    """`variables` are all those that `function` reads."""
    arguments, results = identifiers(inputs), identifiers(outputs)

    def serve(*tensors: tf.Tensor) -> dict[str, tf.Tensor]:
        return {results[name]: value for name, value in function(dict(zip(inputs, tensors, strict=True))).items()}

    specs = [tf.TensorSpec(spec.shape, spec.dtype, arguments[name]) for name, spec in inputs.items()]
    holder = tf.Module()
    holder.weights = list(variables)
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    traced = tf.function(serve, autograph=False).get_concrete_function(*specs)
    tf.saved_model.save(holder, str(folder), signatures=traced, options=options)
    write_names(folder, arguments, results)
