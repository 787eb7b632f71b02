"""A bundle's ranker."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from tiercel.bundle.network import Arrays, Network
from tiercel.tabular.context_lifts import LIFTS_FILE, ContextLifts
from tiercel.tabular.contexts import CONTEXTS_FILE, Contexts
from tiercel.tabular.ensemble import ENSEMBLE_FILE, Ensemble


class Ranker(Network):
    """The network, and then the ensemble if training fitted one."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.ensemble = Ensemble.load(folder) if (folder / ENSEMBLE_FILE).exists() else None
        self.contexts = Contexts.load(folder) if (folder / CONTEXTS_FILE).exists() else None
        self._lifts = ContextLifts.load(folder) if (folder / LIFTS_FILE).exists() else None

    def __call__(self, features: Mapping[str, np.ndarray]) -> Arrays:
        """From at least one encoded event, with all its features, to a prediction [rows] for each label."""
        features = self._lifts.added_to(features) if self._lifts else features
        predictions = super().__call__(features)
        return self.ensemble(features, predictions) if self.ensemble else predictions
