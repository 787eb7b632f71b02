"""How many baskets have both items."""

from tiercel.signals.interface import Options, Shape, Source
from tiercel.signals.linear import MOST_ITEMS_OF_A_USER, LinearSignal
from tiercel.signals.ridge import Matrix
from tiercel.signals.sparse import events_matrix, strongest_links
from tiercel.store.timelines import Timelines

MOST_LINKS = 6_000_000


class CoOccurrence(LinearSignal):
    """In a large catalogue, only each item's commonest partners are kept."""

    name = "co_occurrence"

    @classmethod
    def applies(cls, shape: Shape) -> bool:
        return shape.of_baskets

    @classmethod
    def fit(cls, source: Source, options: Options) -> "CoOccurrence":
        met = events_matrix(source.timelines().last(MOST_ITEMS_OF_A_USER), source.items)
        return cls(cls.arrays_of(strongest_links(met, met, MOST_LINKS)))

    def inputs(self, timelines: Timelines) -> Matrix:
        return events_matrix(timelines.last(MOST_ITEMS_OF_A_USER), self.items)
