"""How much more often an item is chosen now than overall."""

from typing import ClassVar

import numpy as np

from tiercel.features.popularity import HALF_LIVES, shares
from tiercel.signals.crowd import CrowdSignal
from tiercel.signals.interface import Options, Shape, Source


class Trend(CrowdSignal):
    """It has a feature for each of several meanings of now."""

    name = "trend"
    always_stays = True
    reason: ClassVar[str] = "trending"

    @classmethod
    def applies(cls, shape: Shape) -> bool:
        return shape.has_periods

    @classmethod
    def fit(cls, source: Source, options: Options) -> "Trend":
        current = np.stack([source.counts.current_shares(half_life) for half_life in HALF_LIVES], axis=1)
        features = np.log(current / shares(source.counts.choices)[:, None])
        return cls({"features": features.astype(np.float32), "scores": current[:, 0].astype(np.float32)})
