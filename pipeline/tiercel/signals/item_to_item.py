"""EASE (Steck, 2019): each item is regressed on the user's others, in any order."""

from collections.abc import Sequence

import numpy as np

from tiercel.features.popularity import Counts
from tiercel.signals.interface import Options, Shape, Source
from tiercel.signals.linear import MOST_ITEMS_OF_A_USER, LinearSignal
from tiercel.signals.ridge import Matrix, fit_ridge
from tiercel.signals.sparse import events_matrix
from tiercel.store.timelines import Timelines

PENALTIES = (200.0, 700.0, 60.0)
MANY_ITEMS = 30_000


class ItemToItem(LinearSignal):
    """Its option is the regression's `penalty`."""

    name = "item_to_item"
    always_stays = True

    @classmethod
    def applies(cls, shape: Shape) -> bool:
        return True

    @classmethod
    def options(cls, shape: Shape, counts: Counts) -> Sequence[Options]:
        """With many items, a fit takes too long to try several."""
        has_a_choice = not (shape.of_baskets or has_many_items(counts))
        return [{"penalty": penalty} for penalty in (PENALTIES if has_a_choice else PENALTIES[:1])]

    @classmethod
    def fit(cls, source: Source, options: Options) -> "ItemToItem":
        """A user's weight falls with the root of their items, or the heaviest users would decide every link."""
        met = _items_met(source.timelines(), source.items)
        sizes = met.getnnz(axis=1)
        weights = np.maximum(sizes, 1) ** -0.5
        weights /= max(weights @ sizes, 1) / max(sizes.sum(), 1)
        met.data *= np.sqrt(weights).repeat(sizes)
        return cls(cls.arrays_of(fit_ridge(met, None, options.get("penalty", PENALTIES[0]), source.divide)))

    def inputs(self, timelines: Timelines) -> Matrix:
        return _items_met(timelines, self.items)


def has_many_items(counts: Counts) -> bool:
    """Whether more than MANY_ITEMS were ever chosen."""
    return np.count_nonzero(counts.choices) > MANY_ITEMS


def _items_met(timelines: Timelines, items: int) -> Matrix:
    """[users, items]: 1, or with weights the root of their sum, since a regression squares its inputs."""
    latest = timelines.last(MOST_ITEMS_OF_A_USER)
    return events_matrix(latest, items, latest.weights).sqrt()
