"""Operators that fit by summarising each partition and merging the summaries."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import dask
import dask.dataframe as dd
import pandas as pd
from dask.delayed import Delayed
from dask.system import CPU_COUNT
from merlin.dag import ColumnSelector, DataFormats
from merlin.dag.ops.stat_operator import StatOperator

_FAN_IN = 8


class OnFrames:
    """Tells Merlin to hand over data frames, never tensor tables."""

    supported_formats = DataFormats.PANDAS_DATAFRAME | DataFormats.CUDF_DATAFRAME

    def inference_initialize(self, col_selector: ColumnSelector, inference_config: dict[str, Any]) -> None:
        """Under Triton the operator runs as it is. Some stock ones would swap in C++ that has the stock behaviour."""


class Summarising(OnFrames, StatOperator):
    """A subclass says how to summarise one partition, so one read of it can serve every operator."""

    def summarise(self, selector: ColumnSelector, frame: pd.DataFrame) -> dict[str, Any]:
        """By column, objects whose class has `merge(parts)`. `fit_finalize` gets them merged."""
        raise NotImplementedError

    def fit(self, col_selector: ColumnSelector, ddf: dd.DataFrame) -> Delayed:
        """For Merlin's own executor: the merged summaries, not yet computed."""
        summarise = dask.delayed(self.summarise)
        selector = dask.delayed(col_selector, traverse=False)
        partitions = ddf.to_delayed(optimize_graph=False)
        return merge_tree([summarise(selector, partition) for partition in partitions], merge_summaries)


def merge_tree(results: Sequence[Delayed], merge: Callable[[list[Any]], Any]) -> Delayed:
    """The results merged in order. The tree's shape is fixed, so sums round the same way on any scheduler."""
    task = dask.delayed(merge, pure=False)
    while len(results) > 1:
        results = [task(list(results[at : at + _FAN_IN])) for at in range(0, len(results), _FAN_IN)]
    return results[0]


def merge_summaries(parts: Sequence[Mapping[Hashable, Any]]) -> dict[Hashable, Any]:
    """Several results of `Summarising.summarise`, as one."""

    def merged(key: Hashable) -> Any:
        return type(parts[0][key]).merge([part[key] for part in parts])

    # The last merge has the machine to itself.
    with ThreadPoolExecutor(CPU_COUNT) as pool:
        return dict(zip(parts[0], pool.map(merged, parts[0]), strict=True))
