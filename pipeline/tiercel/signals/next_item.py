"""A ridge regression from the items before a cut in a timeline to those after it."""

import numpy as np

from tiercel.signals.interface import Options, Shape, Source
from tiercel.signals.linear import LinearSignal
from tiercel.signals.ridge import Matrix, fit_ridge
from tiercel.signals.sparse import events_matrix
from tiercel.store.timelines import Timelines

PENALTY = 150.0
# A decay is cut off after this many of its spans.
_SPANS = 3
_MOST_WINDOW_ENTRIES = 20_000_000


class NextItem(LinearSignal):
    """An event counts less the further it is from the cut, and as the root of its weight."""

    name = "next_item"
    always_stays = True

    @classmethod
    def applies(cls, shape: Shape) -> bool:
        return shape.has_times and not shape.of_baskets

    @classmethod
    def fit(cls, source: Source, options: Options) -> "NextItem":
        """Where users have few events, the last one decides. Where they have many, one says little."""
        timelines, items = source.timelines(), source.items
        lengths = timelines.lengths[timelines.lengths > 1]
        typical = np.median(lengths) if len(lengths) else 0
        back, ahead = float(np.clip(typical / 3, 2, 15)), float(np.clip(typical / 5, 1, 10))
        # Cuts that lie close give nearly the same example.
        stride = max(1, int(ahead // 2), int(len(timelines.item_nums) * _SPANS * back // _MOST_WINDOW_ENTRIES))
        has_earlier = timelines.ages < timelines.lengths[timelines.rows] - 1
        cuts = np.flatnonzero(has_earlier & (timelines.ages % stride == 0))
        before, after = _window(timelines, cuts - 1, -back, items), _window(timelines, cuts, ahead, items)
        penalty = PENALTY * back / 2 / stride  # as the squares of an event's weights add up
        return cls({**cls.arrays_of(fit_ridge(before, after, penalty, source.divide)), "span": np.array([back])})

    def inputs(self, timelines: Timelines) -> Matrix:
        span = float(self.arrays["span"][0])
        latest = timelines.last(int(np.ceil(_SPANS * span)))
        strengths = 1.0 if latest.weights is None else np.sqrt(latest.weights)
        return events_matrix(latest, self.items, np.exp(-latest.ages / span) * strengths)


def _window(timelines: Timelines, firsts: np.ndarray, span: float, items: int) -> Matrix:
    """[examples, items]: the events from each of `firsts` on, or back if `span` is negative, with falling weights."""
    steps = np.arange(np.ceil(_SPANS * abs(span)), dtype=np.int32)
    events, users = firsts.astype(np.int32)[:, None] + steps * int(np.sign(span)), timelines.rows[firsts]
    inside = (events >= timelines.bounds[users, None]) & (events < timelines.bounds[users + 1, None])
    weights = np.broadcast_to(np.exp(-steps / abs(span)).astype(np.float32), events.shape)[inside]
    if timelines.weights is not None:
        weights = weights * np.sqrt(timelines.weights[events[inside]])
    windows = Timelines.of_lengths(inside.sum(axis=1), item_nums=timelines.item_nums[events[inside]])
    return events_matrix(windows, items, weights)
