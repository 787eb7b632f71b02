"""Between data frames, which Merlin passes from operator to operator, and the Arrow arrays that do the work."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from tiercel.encoding.list_columns import as_lists, elements_of, is_list, lengths_of, whole
from tiercel.encoding.numeric import as_floats


def to_arrow(series: pd.Series) -> pa.Array:
    """A pandas or cuDF column as one Arrow array, without a copy where it can be."""
    if not isinstance(series, pd.Series):  # cuDF
        return series.to_arrow()
    if isinstance(series.dtype, pd.ArrowDtype):
        return whole(series.array.__arrow_array__())
    if isinstance(series.dtype, np.dtype) and series.dtype.kind == "f":
        return pa.array(series.to_numpy())  # NaN stays NaN, which spares a copy
    return whole(pa.array(series, from_pandas=True))


def ids_to_arrow(series: pd.Series) -> pa.Array:
    """As `to_arrow`. Whole numbers beside text, or beyond 64 bits, become text."""
    try:
        return to_arrow(series)
    except (pa.ArrowException, OverflowError):
        if pd.api.types.infer_dtype(series) not in ("mixed-integer", "integer"):
            raise
        return to_arrow(series.map(str, na_action="ignore"))


def to_frame(table: pa.Table) -> pd.DataFrame:
    """The table's own memory as a data frame, so that no id passes through a float."""
    return pd.DataFrame({name: pd.arrays.ArrowExtensionArray(table[name]) for name in table.column_names}, copy=False)


def with_columns(frame: pd.DataFrame, changed: Mapping[str, pa.Array | np.ndarray]) -> pd.DataFrame:
    """A new frame with the same index. A column is of `pd.ArrowDtype` only if the one that it replaces was."""
    if not isinstance(frame, pd.DataFrame):  # cuDF
        moved = type(frame).from_arrow(pa.table(dict(changed)))
        moved.index = frame.index
        return frame.assign(**{name: moved[name] for name in changed})
    columns = {name: _values(frame[name]) for name in frame.columns}
    for name, values in changed.items():
        if isinstance(columns.get(name), pd.arrays.ArrowExtensionArray):
            columns[name] = pd.arrays.ArrowExtensionArray(
                pa.array(values) if isinstance(values, np.ndarray) else values
            )
        else:
            columns[name] = values if isinstance(values, np.ndarray) else values.to_numpy(zero_copy_only=False)
    return pd.DataFrame(columns, index=frame.index, copy=False)


def _values(series: pd.Series) -> Any:
    return series.to_numpy() if isinstance(series.dtype, np.dtype) else series.array


def shaped_like(column: pa.Array, elements: np.ndarray) -> pa.Array | np.ndarray:
    """New elements in the lists of `column`, if it has lists."""
    return as_lists(elements, lengths_of(column)) if is_list(column) else elements


def numbers_of(series: pd.Series) -> np.ndarray:
    """A column's values, or its lists' elements, as float64."""
    return as_floats(elements_of(to_arrow(series)))


def map_numbers(frame: pd.DataFrame, names: list[str], change: Callable[[str, np.ndarray], np.ndarray]) -> pd.DataFrame:
    """Apply `change(name, float64 values)` to each column, or to the elements of its lists."""
    columns = {name: to_arrow(frame[name]) for name in names}
    return with_columns(
        frame,
        {name: shaped_like(array, change(name, as_floats(elements_of(array)))) for name, array in columns.items()},
    )
