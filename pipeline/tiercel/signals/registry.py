"""The signals that there are."""

from tiercel.signals.co_occurrence import CoOccurrence
from tiercel.signals.graph_filter import GraphFilter
from tiercel.signals.interface import Shape, Signal
from tiercel.signals.item_to_item import ItemToItem
from tiercel.signals.mainstream import Mainstream
from tiercel.signals.next_item import NextItem
from tiercel.signals.popularity import Popularity
from tiercel.signals.repeats import Repeats
from tiercel.signals.sequence import Transformer
from tiercel.signals.towers import Towers
from tiercel.signals.trend import Trend

# The towers, which always stay, and then the costliest first: the order in which signals are considered for dropping.
SIGNALS: dict[str, type[Signal]] = {
    kind.name: kind
    for kind in (
        Towers,
        Transformer,
        GraphFilter,
        NextItem,
        ItemToItem,
        CoOccurrence,
        Repeats,
        Mainstream,
        Trend,
        Popularity,
    )
}


def signals_for(shape: Shape) -> list[str]:
    """The names of those that apply, and that the job has not switched off."""
    switches = shape.section.signals
    return [name for name, kind in SIGNALS.items() if getattr(switches, name, True) and kind.applies(shape)]
