"""How often an item has been chosen."""

import numpy as np

from tiercel.features.popularity import shares
from tiercel.signals.crowd import CrowdSignal
from tiercel.signals.interface import Options, Shape, Source


class Popularity(CrowdSignal):
    """It uses shares and not counts, so that its weights still fit when there are more events."""

    name = "popularity"
    always_stays = True

    @classmethod
    def applies(cls, shape: Shape) -> bool:
        return True

    @classmethod
    def fit(cls, source: Source, options: Options) -> "Popularity":
        weighted = source.counts.weighted_choices
        features = np.stack([np.log(shares(weighted) * source.items), source.counts.choices == 0], axis=1)
        return cls({"features": features.astype(np.float32), "scores": weighted.astype(np.float32)})
