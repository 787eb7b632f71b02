"""SavedModels that plain TensorFlow loads, with no Merlin or Tiercel class in them."""

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import tensorflow as tf

from tiercel.frameworks.tensorflow.learner import Tensors


def export_model(
    folder: Path,
    function: Callable[[Tensors], Tensors],
    inputs: Mapping[str, tf.TensorSpec],
    outputs: Sequence[str],
    variables: Sequence[tf.Variable],
) -> None:
    """`inputs.json` and `outputs.json` give the signature's name for each feature and each output."""
    arguments, results = _identifiers(inputs), _identifiers(outputs)

    def serve(*tensors: tf.Tensor) -> dict[str, tf.Tensor]:
        return {results[name]: value for name, value in function(dict(zip(inputs, tensors, strict=True))).items()}

    specs = [tf.TensorSpec(spec.shape, spec.dtype, arguments[name]) for name, spec in inputs.items()]
    holder = tf.Module()
    holder.weights = list(variables)
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    traced = tf.function(serve, autograph=False).get_concrete_function(*specs)
    tf.saved_model.save(holder, str(folder), signatures=traced, options=options)
    (folder / "inputs.json").write_text(json.dumps(arguments, indent=1))
    (folder / "outputs.json").write_text(json.dumps(results, indent=1))


def _identifiers(names: Iterable[str]) -> dict[str, str]:
    identifiers: dict[str, str] = {}
    for name in names:
        identifier = re.sub(r"[^a-z0-9_]", "_", name.lower())
        identifier = identifier if identifier[:1].isalpha() else f"x{identifier}"
        while identifier in identifiers.values() or identifier == "self":
            identifier += "_"
        identifiers[name] = identifier
    return identifiers
