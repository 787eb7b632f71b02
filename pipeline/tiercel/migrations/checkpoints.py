"""Checkpoints from before a model had its last weights."""

from collections.abc import Sequence

import numpy as np


def with_later_weights(saved: list[np.ndarray], shapes: Sequence[Sequence[int]]) -> list[np.ndarray]:
    """The transformer's weights for marks come last, and as zeros they leave it the model that it was."""
    return saved and [*saved, *(np.zeros(shape, np.float32) for shape in shapes[len(saved) :])]
