"""Operators that replace missing values: nulls, NaN and infinities."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import nvtabular as nvt
import pandas as pd
import pyarrow as pa
from merlin.dag import ColumnSelector, Operator
from merlin.schema import ColumnSchema, Schema

from tiercel.encoding.numeric import as_floats, fill_missing, is_present, lacks_only_nulls
from tiercel.encoding.summaries import Distribution, Moments
from tiercel.ops.fitting import OnFrames, Summarising
from tiercel.ops.frames import numbers_of, to_arrow, with_columns

_FLAG = "_filled"


class _Filling(OnFrames, Operator):
    """With `add_binary_cols`, a column `x_filled` says where `x` was missing."""

    def __init__(self, add_binary_cols: bool = False) -> None:
        super().__init__()
        self.add_binary_cols = add_binary_cols

    def fill_for(self, name: str) -> Any:
        """The value that stands in for this column's missing ones."""
        raise NotImplementedError

    def transform(self, col_selector: ColumnSelector, df: pd.DataFrame) -> pd.DataFrame:
        changed = {}
        for name in col_selector.names:
            column = to_arrow(df[name])
            changed[name] = _filled(column, self.fill_for(name))
            if self.add_binary_cols:
                changed[name + _FLAG] = _missing(column)
        return with_columns(df, changed)

    def column_mapping(self, col_selector: ColumnSelector) -> dict[str, list[str]]:
        flags = {name + _FLAG: [name] for name in col_selector.names if self.add_binary_cols}
        return {**super().column_mapping(col_selector), **flags}

    def _compute_dtype(self, col_schema: ColumnSchema, input_schema: Schema) -> ColumnSchema:
        column = Operator._compute_dtype(self, col_schema, input_schema)  # stock takes any `_filled` for a flag
        return column if column.name in input_schema.column_names else column.with_dtype(bool)


class FillMissing(_Filling, nvt.ops.FillMissing):
    """`fill_val` is one value, or a map from column to value."""

    def __init__(self, fill_val: Any = 0, add_binary_cols: bool = False) -> None:
        super().__init__(add_binary_cols)
        self.fill_val = fill_val

    def fill_for(self, name: str) -> Any:
        """The value given for this column, or for all."""
        return self.fill_val[name] if isinstance(self.fill_val, Mapping) else self.fill_val


class _FittedFilling(_Filling, Summarising):
    def __init__(self, add_binary_cols: bool = False) -> None:
        super().__init__(add_binary_cols)
        self.fills: dict[str, float] = {}

    def fill_for(self, name: str) -> float:
        return self.fills[name]

    def clear(self) -> None:
        self.fills = {}


class FillMean(_FittedFilling):
    """Fills with the mean of the values that are present."""

    def summarise(self, selector: ColumnSelector, frame: pd.DataFrame) -> dict[str, Moments]:
        """Each column's moments."""
        return {name: Moments.of(numbers_of(frame[name])) for name in selector.names}

    def fit_finalize(self, dask_stats: Mapping[str, Moments]) -> None:
        """Keep the means."""
        self.fills = {name: moments.mean for name, moments in dask_stats.items()}


class FillMedian(_FittedFilling, nvt.ops.FillMedian):
    """Fills with the median of the values that are present."""

    # The stock name. The stock constructor assigns to it.
    medians = property(lambda self: self.fills, lambda self, medians: setattr(self, "fills", medians))

    def summarise(self, selector: ColumnSelector, frame: pd.DataFrame) -> dict[str, Distribution]:
        """Each column's distribution."""
        return {name: Distribution.of(numbers_of(frame[name])) for name in selector.names}

    def fit_finalize(self, dask_stats: Mapping[str, Distribution]) -> None:
        """Keep the medians."""
        self.fills = {name: float(seen.quantiles([0.5])[0]) for name, seen in dask_stats.items()}


def _missing(column: pa.Array) -> np.ndarray:
    if pa.types.is_floating(column.type):
        return ~is_present(as_floats(column))
    return column.is_null().to_numpy(zero_copy_only=False)


def _filled(column: pa.Array, fill: Any) -> pa.Array | np.ndarray:
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if column.null_count == len(column) and isinstance(fill, str):
        return pa.array([fill] * len(column), pa.string())
    if lacks_only_nulls(column):
        return column.fill_null(float(fill)).to_numpy()
    fractional = pa.types.is_integer(column.type) and column.null_count and fill != int(fill)
    if pa.types.is_floating(column.type) or pa.types.is_null(column.type) or fractional:
        filled = fill_missing(as_floats(column), fill)
        return filled.astype(np.float32) if column.type == pa.float32() else filled
    return column.fill_null(pa.scalar(fill).cast(column.type)) if column.null_count else column
