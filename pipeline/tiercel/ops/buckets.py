"""Operators that turn numbers into categories, with the domain that a model needs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import nvtabular as nvt
import pandas as pd
from merlin.dag import ColumnSelector, Operator
from merlin.schema import ColumnSchema, Schema, Tags

from tiercel.encoding.numeric import FIRST_QUANTILE_CODE, quantile_codes
from tiercel.encoding.summaries import Distribution
from tiercel.ops.categorify import domain_properties
from tiercel.ops.fitting import OnFrames, Summarising
from tiercel.ops.frames import map_numbers, numbers_of


class _Bucketing(OnFrames, Operator):
    def size_of(self, name: str) -> int:
        """How many codes this column has."""
        raise NotImplementedError

    @property
    def output_tags(self) -> list[Tags]:
        return [Tags.CATEGORICAL]

    @property
    def output_dtype(self) -> Any:
        return np.int32

    def compute_column_schema(self, col_name: str, input_schema: Schema) -> ColumnSchema:
        column = super().compute_column_schema(col_name, input_schema)
        tags = [tag for tag in column.tags if tag != Tags.CONTINUOUS]
        column = ColumnSchema(col_name, tags, column.properties, column.dtype)
        return column.with_properties(domain_properties(col_name, self.size_of(col_name)))


class Bucketize(_Bucketing, nvt.ops.Bucketize):
    """Codes from 0, as `np.digitize` gives them, and one more code after the top bucket for nulls and NaN."""

    def __init__(
        self, boundaries: Sequence[float] | Mapping[str, Sequence[float]] | Callable[[str], Sequence[float]]
    ) -> None:
        self.boundaries = boundaries

    def _boundaries_of(self, name: str) -> Sequence[float]:
        if isinstance(self.boundaries, Mapping):
            return self.boundaries[name]
        return self.boundaries(name) if callable(self.boundaries) else self.boundaries

    def size_of(self, name: str) -> int:
        """The buckets, and the code for missing values."""
        return len(self._boundaries_of(name)) + 2

    def transform(self, col_selector: ColumnSelector, df: pd.DataFrame) -> pd.DataFrame:
        """Each number as the int32 code of its bucket."""

        def codes(name: str, values: np.ndarray) -> np.ndarray:
            buckets = np.digitize(values, self._boundaries_of(name))
            return np.where(np.isnan(values), self.size_of(name) - 1, buckets).astype(np.int32)

        return map_numbers(df, col_selector.names, codes)


class Quantiles(_Bucketing, Summarising):
    """At most `buckets` buckets with equal shares of the fitted rows. Codes start at 3; a missing value is 1."""

    def __init__(self, buckets: int = 32) -> None:
        super().__init__()
        self.buckets = buckets
        self.boundaries: dict[str, tuple[float, ...]] = {}

    def size_of(self, name: str) -> int:
        """The reserved codes and the buckets."""
        return FIRST_QUANTILE_CODE + len(self.boundaries.get(name, ())) + 1

    def summarise(self, selector: ColumnSelector, frame: pd.DataFrame) -> dict[str, Distribution]:
        """Each column's distribution."""
        return {name: Distribution.of(numbers_of(frame[name])) for name in selector.names}

    def fit_finalize(self, dask_stats: Mapping[str, Distribution]) -> None:
        """Choose the boundaries."""
        for name, seen in dask_stats.items():
            # A bucket starts at the first value above a quantile, so that none is empty however many values tie.
            above = np.searchsorted(seen.values, seen.quantiles(np.arange(1, self.buckets) / self.buckets), "right")
            above = np.minimum(above, len(seen.values) - 1)
            self.boundaries[name] = tuple(seen.values[np.unique(above[above > 0])].tolist())

    def transform(self, col_selector: ColumnSelector, df: pd.DataFrame) -> pd.DataFrame:
        """Each number as the int32 code of its bucket."""
        return map_numbers(df, col_selector.names, lambda name, values: quantile_codes(values, self.boundaries[name]))

    def clear(self) -> None:
        """Forget the fit."""
        self.boundaries = {}
