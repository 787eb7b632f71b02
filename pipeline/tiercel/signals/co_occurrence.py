"""How many baskets have both items."""

import numpy as np
import scipy.sparse

from tiercel.signals.interface import Options, Shape, Source
from tiercel.signals.linear import MOST_ITEMS_OF_A_USER, LinearSignal
from tiercel.signals.ridge import Matrix
from tiercel.signals.sparse import events_matrix
from tiercel.store.timelines import Timelines

_MOST_PARTNERS, _ITEMS_AT_ONCE = 6_000_000, 500


class CoOccurrence(LinearSignal):
    """In a large catalogue, only each item's commonest partners are kept."""

    name = "co_occurrence"

    @classmethod
    def applies(cls, shape: Shape) -> bool:
        return shape.of_baskets

    @classmethod
    def fit(cls, source: Source, options: Options) -> "CoOccurrence":
        met = events_matrix(source.timelines().last(MOST_ITEMS_OF_A_USER), source.items)
        by_item, parts = met.T.tocsr(), []
        kept = max(_MOST_PARTNERS // max(np.count_nonzero(by_item.getnnz(axis=1)), 1), 10)
        for start in range(0, source.items, _ITEMS_AT_ONCE):
            counts = by_item[start : start + _ITEMS_AT_ONCE] @ met
            rows = np.arange(counts.shape[0]).repeat(counts.getnnz(axis=1))
            counts.data[counts.indices == rows + start] = 0
            order = np.lexsort([-counts.data, rows])
            counts.data[order[np.arange(len(rows)) - counts.indptr[rows] >= kept]] = 0
            counts.eliminate_zeros()
            parts.append(counts)
        return cls(cls.arrays_of(scipy.sparse.vstack(parts, "csr")))

    def inputs(self, timelines: Timelines) -> Matrix:
        return events_matrix(timelines.last(MOST_ITEMS_OF_A_USER), self.items)
