"""How far a user follows the crowd. Some choose only the hits of the day, and others dig in the back catalogue."""

import numpy as np

from tiercel.features.popularity import HALF_LIVES, shares
from tiercel.search.exact import Pairs
from tiercel.signals.crowd import CrowdSignal
from tiercel.signals.interface import Evidence, Options, Shape, Source, Users

_SPANS = (3, 30)  # how many of the latest events show a user's leaning
_PRIOR_EVENTS = 2  # typical ones, that every user is taken to have besides


class Mainstream(CrowdSignal):
    """Its features are an item's popularity and its trend, each times the user's leaning to it and their activity."""

    name = "mainstream"
    most_candidates = 10

    @classmethod
    def applies(cls, shape: Shape) -> bool:
        switches = shape.section.signals
        return shape.has_periods and not shape.of_baskets and switches.trend and switches.popularity

    @classmethod
    def fit(cls, source: Source, options: Options) -> "Mainstream":
        overall, current = shares(source.counts.choices), source.counts.current_shares(HALF_LIVES[1])
        features = np.log([overall, source.counts.current_shares(HALF_LIVES[-1]) / overall, current]).T
        return cls({"features": (features - overall @ features).astype(np.float32), "scores": current.astype("f")})

    def evidence(self, users: Users) -> Evidence:
        timelines, features, leanings = users.timelines, self.arrays["features"], []
        for latest in map(timelines.last, _SPANS):
            sums = [np.bincount(latest.rows, own, len(latest)) for own in features[latest.item_nums].T]
            leanings.append(np.stack(sums, axis=1) / (latest.lengths[:, None] + _PRIOR_EVENTS))
        leanings.append(np.log1p(timelines.lengths)[:, None].repeat(features.shape[1], axis=1) - 2)
        return _MainstreamEvidence(super().evidence(users), np.hstack(leanings).astype(np.float32))


class _MainstreamEvidence(Evidence):
    def __init__(self, crowd: Evidence, leanings: np.ndarray) -> None:
        self._crowd, self._leanings = crowd, leanings

    def candidates(self, count: int, barred: Pairs, allowed: np.ndarray | None) -> np.ndarray:
        return self._crowd.candidates(count, barred, allowed)

    def features(self, item_nums: np.ndarray) -> np.ndarray:
        return np.tile(self._crowd.features(item_nums), len(_SPANS) + 1) * self._leanings[:, None]
