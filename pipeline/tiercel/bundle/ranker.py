"""A bundle's ranker."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from tiercel.bundle.network import Arrays, Network
from tiercel.tabular.context_lifts import LIFTS_FILE, ContextLifts
from tiercel.tabular.stack import STACK_FILE, Stack


class Ranker(Network):
    """The network, and then the stack if training fitted one."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self._stack = Stack.load(folder) if (folder / STACK_FILE).exists() else None
        self._lifts = ContextLifts.load(folder) if (folder / LIFTS_FILE).exists() else None

    def __call__(self, features: Mapping[str, np.ndarray]) -> Arrays:
        """From at least one encoded event to a prediction [rows] for each label."""
        features = self._lifts.added_to(features) if self._lifts else features
        predictions = super().__call__(features)
        return self._stack(features, predictions) if self._stack else predictions
