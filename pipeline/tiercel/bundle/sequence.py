"""A bundle's transformer."""

from collections.abc import Mapping

import numpy as np

from tiercel.bundle.network import Arrays, Network


class SequenceNetwork(Network):
    """The saved transformer, which holds no embeddings.

    The graph takes `items` [rows, any length, dim], the events' item vectors with the latest last, their `marks`, and
    `present` [rows, that length], which is 0 for the padding before them and else 1. It gives `vector` [rows, dim].
    """

    def __call__(self, features: Mapping[str, np.ndarray]) -> Arrays:
        """A row is costly, so the batch is not padded to whole blocks."""
        results = self._run({key: features[name] for name, key in self._inputs.items()})
        return {name: results[key] for name, key in self.outputs.items()}
