"""One of a bundle's SavedModels. Only opening one imports TensorFlow."""

import json
import logging
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType

import numpy as np

ROWS_AT_ONCE = 8_192
# CPU kernels treat a ragged end of a batch apart, with other rounding. Whole blocks keep a row's result the same.
_BLOCK_ROWS = 16
_QUIET = {"TF_CPP_MIN_LOG_LEVEL": "3", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}


class Network:
    def __init__(self, folder: Path) -> None:
        self._tf = _import_tensorflow()
        logging.getLogger("absl").addFilter(_is_not_about_gradients)
        self._model = self._tf.saved_model.load(str(folder))  # owns the variables that the signature uses
        self._signature = self._model.signatures["serving_default"]
        self._inputs: dict[str, str] = json.loads((folder / "inputs.json").read_text())
        outputs = folder / "outputs.json"
        self.outputs: dict[str, str] = json.loads(outputs.read_text()) if outputs.exists() else {}
        self.outputs = self.outputs or {key: key for key in self._signature.structured_outputs}

    def __call__(self, features: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Outputs for at least one row of encoded features."""
        rows = len(next(iter(features.values())))
        parts = []
        for start in range(0, rows, ROWS_AT_ONCE):
            count = min(ROWS_AT_ONCE, rows - start)
            padded = np.minimum(np.arange(start, start + count + -count % _BLOCK_ROWS), rows - 1)
            arguments = {key: self._tf.constant(features[name][padded]) for name, key in self._inputs.items()}
            parts.append({key: value.numpy()[:count] for key, value in self._signature(**arguments).items()})
        return {name: np.concatenate([part[key] for part in parts]) for name, key in self.outputs.items()}


def _is_not_about_gradients(record: logging.LogRecord) -> bool:
    """Loading warns that these models cannot be trained further, which nobody asks of them."""
    return "unsaved custom gradients" not in str(record.msg)


def _import_tensorflow() -> ModuleType:
    """Without its start-up noise, unless the caller has already set TensorFlow up."""
    first = "tensorflow" not in sys.modules
    if first:
        for name, value in _QUIET.items():
            os.environ.setdefault(name, value)
    import tensorflow

    if first:
        tensorflow.get_logger().setLevel("ERROR")
    return tensorflow
