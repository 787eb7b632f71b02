"""An example of a signal: how often each item came straight after the user's latest one."""

import numpy as np

from tiercel.signals.interface import Options, Shape, Source
from tiercel.signals.linear import LinearSignal
from tiercel.signals.ridge import Matrix
from tiercel.signals.sparse import events_matrix
from tiercel.store.timelines import Timelines


class Successors(LinearSignal):
    """A first-order Markov chain over items."""

    name = "successors"

    @classmethod
    def applies(cls, shape: Shape) -> bool:
        return shape.has_times and not shape.of_baskets

    @classmethod
    def fit(cls, source: Source, options: Options) -> "Successors":
        events = source.timelines()
        are_followed = events.ages[:-1] > 0  # by another event of the same user
        steps = events.item_nums[:-1][are_followed], events.item_nums[1:][are_followed]
        counts = Matrix((np.ones(are_followed.sum(), np.float32), steps), (source.items, source.items))
        return cls(cls.arrays_of(counts))

    def inputs(self, timelines: Timelines) -> Matrix:
        return events_matrix(timelines.last(1), self.items)
