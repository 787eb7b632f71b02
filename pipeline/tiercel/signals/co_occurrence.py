"""How many baskets have both items."""

from tiercel.signals.interface import Options, Shape, Source
from tiercel.signals.linear import LinearSignal, distinct_items
from tiercel.signals.ridge import Matrix
from tiercel.signals.sparse import strongest_links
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
        met = distinct_items(source.timelines(), source.items)
        return cls(cls.arrays_of(strongest_links(met, met, MOST_LINKS, source.divide)))

    def inputs(self, timelines: Timelines) -> Matrix:
        return distinct_items(timelines, self.items)
