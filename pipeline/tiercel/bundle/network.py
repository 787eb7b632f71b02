"""One of a bundle's networks: a SavedModel or an ONNX file. Only opening one imports what runs it."""

import json
import keyword
import logging
import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from tiercel.errors import InputError
from tiercel.hardware import usable_cores

ONNX_FILE = "model.onnx"
ROWS_AT_ONCE = 8_192
# CPU kernels treat a ragged end of a batch apart, with other rounding. Whole blocks keep a row's result the same.
_BLOCK_ROWS = 16

Arrays = dict[str, np.ndarray]


def identifiers(names: Iterable[str], taken: Iterable[str] = ()) -> dict[str, str]:
    """For each column's name, a distinct one that is valid in any graph."""
    chosen: dict[str, str] = {}
    used = {"self", *keyword.kwlist, *taken}  # A SavedModel's inputs become the parameters of a Python function.
    for name in names:
        identifier = re.sub(r"[^a-z0-9_]", "_", name.lower())
        identifier = identifier if identifier[:1].isalpha() else f"x{identifier}"
        while identifier in used:
            identifier += "_"
        chosen[name] = identifier
        used.add(identifier)
    return chosen


def write_names(folder: Path, inputs: Mapping[str, str], outputs: Mapping[str, str]) -> None:
    """Record the graph's name for each feature and each output."""
    (folder / "inputs.json").write_text(json.dumps(inputs, indent=1))
    (folder / "outputs.json").write_text(json.dumps(outputs, indent=1))


class Network:
    """A saved model, called on arrays. `outputs` maps each output's name to the graph's."""

    def __init__(self, folder: Path) -> None:
        self._inputs: dict[str, str] = json.loads((folder / "inputs.json").read_text())
        self._run, keys = _open_onnx(folder) if (folder / ONNX_FILE).exists() else _open_saved_model(folder)
        outputs = folder / "outputs.json"
        self.outputs: dict[str, str] = json.loads(outputs.read_text()) if outputs.exists() else {k: k for k in keys}

    def __call__(self, features: Mapping[str, np.ndarray]) -> Arrays:
        """Outputs for at least one row of encoded features."""
        rows = len(next(iter(features.values())))
        parts = []
        for start in range(0, rows, ROWS_AT_ONCE):
            count = min(ROWS_AT_ONCE, rows - start)
            padded = np.minimum(np.arange(start, start + count + -count % _BLOCK_ROWS), rows - 1)
            results = self._run({key: features[name][padded] for name, key in self._inputs.items()})
            parts.append({key: values[:count] for key, values in results.items()})
        return {name: np.concatenate([part[key] for part in parts]) for name, key in self.outputs.items()}


def _open_onnx(folder: Path) -> tuple[Callable[[Arrays], Arrays], list[str]]:
    if not find_spec("onnxruntime"):
        raise InputError("This bundle was trained in PyTorch, and needs ONNX Runtime. Run `pip install onnxruntime`.")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # Idle threads would take a core each.
    # Left to itself, it starts a thread for each of the host's cores, and pins them there.
    options.intra_op_num_threads = usable_cores()
    try:
        session = onnxruntime.InferenceSession(str(folder / ONNX_FILE), options, ["CPUExecutionProvider"])
    except Exception as error:
        if "IR version" not in str(error):
            raise
        raise InputError(
            f"ONNX Runtime {onnxruntime.__version__} is too old for {folder}. Run `pip install --upgrade onnxruntime`."
        ) from None
    keys, used = [output.name for output in session.get_outputs()], [each.name for each in session.get_inputs()]

    def run(arguments: Arrays) -> Arrays:
        return dict(zip(keys, session.run(keys, {key: arguments[key] for key in used}), strict=True))

    return run, keys


def _open_saved_model(folder: Path) -> tuple[Callable[[Arrays], Arrays], list[str]]:
    if not find_spec("tensorflow"):
        raise InputError(
            "This bundle was trained in TensorFlow, and needs it to score, rerank or describe a new user. "
            "Use Tiercel's default install, on Python 3.10 or 3.11."
        )
    # TensorFlow starts without its noise and without a GPU, unless the caller has already set it up.
    first = "tensorflow" not in sys.modules
    if first:
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    import tensorflow as tf

    if first:
        tf.get_logger().setLevel("ERROR")
        tf.config.set_visible_devices([], "GPU")
    logging.getLogger("absl").addFilter(_is_not_about_gradients)
    with tf.device("/CPU:0"):
        model = tf.saved_model.load(str(folder))  # It owns the variables that its signature uses.

    def run(arguments: Arrays) -> Arrays:
        with tf.device("/CPU:0"):
            tensors = {key: tf.constant(values) for key, values in arguments.items()}
            return {key: values.numpy() for key, values in model.signatures["serving_default"](**tensors).items()}

    return run, list(model.signatures["serving_default"].structured_outputs)


def _is_not_about_gradients(record: logging.LogRecord) -> bool:
    """Loading warns that these models cannot be trained further, which nobody asks of them."""
    return "unsaved custom gradients" not in str(record.msg)
