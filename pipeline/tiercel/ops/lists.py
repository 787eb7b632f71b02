"""Operators on list columns."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import nvtabular as nvt
import pandas as pd
import pyarrow as pa
from merlin.dag import ColumnSelector, Operator
from merlin.schema import ColumnSchema, Schema, Tags

from tiercel.encoding.list_columns import as_column, as_lists, is_list, lengths_of, pad_rows, slice_rows
from tiercel.encoding.numeric import dense_vectors
from tiercel.encoding.summaries import Distribution
from tiercel.errors import InputError
from tiercel.ops.fitting import OnFrames, Summarising
from tiercel.ops.frames import to_arrow, with_columns


def _with_lengths(column: ColumnSchema, shortest: int, longest: int | None) -> ColumnSchema:
    properties = {name: value for name, value in column.properties.items() if name != "value_count"}
    dtype = column.dtype.without_shape
    return ColumnSchema(column.name, column.tags, properties, dtype, dims=(None, (shortest, longest)))


class _OwnShapes:
    """The stock list operators reshape every column that they are given, even one that is not a list."""

    _compute_properties = Operator._compute_properties
    _compute_shape = Operator._compute_shape
    output_tags = Operator.output_tags


class ListSlice(OnFrames, _OwnShapes, nvt.ops.ListSlice):
    """`row[start:end]`, padded at the end if `pad`. `ListSlice(5)` keeps the first 5, `ListSlice(-5)` the last 5.

    With `only`, the other columns pass through, which saves a branch of the graph from running its parents again.
    """

    def __init__(
        self,
        start: int,
        end: int | None = None,
        pad: bool = False,
        pad_value: float = 0.0,
        *,
        only: Collection[str] | None = None,
    ) -> None:
        self.start, self.end = (0, start) if start > 0 and end is None else (start, end)
        self.pad, self.pad_value, self.only = pad, pad_value, only
        self.max_elements: int | None = None
        if self.start < 0:
            self.max_elements = max(min(self.end or 0, 0) - self.start, 0)
        elif self.end is not None and self.end >= 0:
            self.max_elements = max(self.end - self.start, 0)
        if pad and not self.max_elements:
            raise ValueError(f"expected a slice of a fixed, positive length to pad, got [{start}:{end}]")

    def transform(self, col_selector: ColumnSelector, df: pd.DataFrame) -> pd.DataFrame:
        """A null list is taken as an empty one."""
        names = [name for name in col_selector.names if self.only is None or name in self.only]
        return with_columns(df, {name: self._slice(name, to_arrow(df[name])) for name in names})

    def _slice(self, name: str, lists: pa.Array) -> pa.Array:
        if not is_list(lists):
            lists = self._empty_lists(name, lists)
        elements, lengths = slice_rows(lists, self.start, self.end)
        if not (self.pad and self.max_elements):
            return as_lists(elements, lengths)
        if pa.types.is_null(elements.type):
            elements = elements.cast(pa.int64())
        if not (pa.types.is_integer(elements.type) or pa.types.is_floating(elements.type)):
            raise ValueError(f"expected numbers to pad in {name}, got {elements.type}; put Categorify before ListSlice")
        if elements.null_count:
            elements = elements.fill_null(pa.scalar(self.pad_value).cast(elements.type))
        return as_column(pad_rows(elements.to_numpy(), lengths, self.max_elements, self.pad_value))

    @staticmethod
    def _empty_lists(name: str, column: pa.Array) -> pa.Array:
        """Pandas cannot tell that a partition of nulls alone holds lists."""
        if not column.is_null(nan_is_null=True).to_numpy(zero_copy_only=False).all():
            raise ValueError(f"expected lists in {name}, got {column.type}")
        return pa.nulls(len(column), pa.list_(pa.int64()))

    def compute_column_schema(self, col_name: str, input_schema: Schema) -> ColumnSchema:
        """A list of at most the length of the slice, or of exactly that if padded."""
        column = super().compute_column_schema(col_name, input_schema)
        if self.only is not None and col_name not in self.only:
            return column
        shortest = self.max_elements if self.pad and self.max_elements else 0
        padded = {"padded": True} if self.pad else {}
        return _with_lengths(column.with_tags([Tags.LIST]).with_properties(padded), shortest, self.max_elements)


class _MeasuresLengths(Summarising):
    def __init__(self) -> None:
        super().__init__()
        self.lengths: dict[str, Distribution] = {}

    def summarise(self, selector: ColumnSelector, frame: pd.DataFrame) -> dict[str, Distribution]:
        columns = {name: to_arrow(frame[name]) for name in selector.names}
        return {name: Distribution.of(lengths_of(c) if is_list(c) else np.zeros(0)) for name, c in columns.items()}

    def fit_finalize(self, dask_stats: Mapping[str, Distribution]) -> None:
        self.lengths = dict(dask_stats)

    def clear(self) -> None:
        self.lengths = {}


class ValueCount(_OwnShapes, _MeasuresLengths, nvt.ops.ValueCount):
    """Records the longest list in the schema. Only padding makes a column fixed, as later lists may differ."""

    def fit_finalize(self, dask_stats: Mapping[str, Distribution]) -> None:
        """Keep the lengths."""
        super().fit_finalize(dask_stats)
        self.stats = {  # as the stock operator keeps them
            name: {"value_count": {"min": int(seen.values[0]), "max": int(seen.values[-1])}}
            for name, seen in self.lengths.items()
            if len(seen.values)
        }

    def compute_column_schema(self, col_name: str, input_schema: Schema) -> ColumnSchema:
        """A list that is not padded gets the longest length seen as its maximum."""
        column = super().compute_column_schema(col_name, input_schema)
        seen = self.lengths.get(col_name)
        if seen is None or len(seen.values) == 0 or column.properties.get("padded"):
            return column
        return _with_lengths(column, 0, int(seen.values[-1]) or None)


class DenseVector(_MeasuresLengths):
    """Lists of numbers, all of one length, as float32. A null or empty list becomes zeros."""

    def __init__(self) -> None:
        super().__init__()
        self.widths: dict[str, int] = {}

    def fit_finalize(self, dask_stats: Mapping[str, Distribution]) -> None:
        """The commonest length is taken as the right one."""
        for name, seen in dask_stats.items():
            if not seen.values.any():
                raise InputError(f"The vector column {name} is empty in every training row. Fill it, or remove it.")
            self.widths[name] = int(seen.values[np.argmax(seen.counts * (seen.values > 0))])

    def transform(self, col_selector: ColumnSelector, df: pd.DataFrame) -> pd.DataFrame:
        """Raises InputError for a vector of another length."""
        matrices = {name: dense_vectors(to_arrow(df[name]), self.widths[name], name) for name in col_selector.names}
        return with_columns(df, {name: as_column(matrix) for name, matrix in matrices.items()})

    def compute_column_schema(self, col_name: str, input_schema: Schema) -> ColumnSchema:
        """A list of the fitted length."""
        width = self.widths.get(col_name)
        return _with_lengths(super().compute_column_schema(col_name, input_schema), width or 0, width)

    @property
    def output_tags(self) -> list[Tags]:
        """Merlin Models takes such a column for a pretrained embedding."""
        return [Tags.EMBEDDING, Tags.LIST]

    @property
    def output_dtype(self) -> Any:
        """Always float32."""
        return np.float32
