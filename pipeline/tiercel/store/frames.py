"""A caller's data frame as an Arrow table. Neither pandas nor Polars is imported for this."""

from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa

from tiercel.errors import InputError


def as_arrow(frame: Any, name: str) -> pa.Table:
    """From pandas, Polars, Arrow, or anything else that offers an Arrow stream. Messages call it `name`."""
    library = next((kind for kind in ("pandas", "polars") if _comes_from(frame, kind)), None)
    if library == "polars" and hasattr(frame, "collect"):
        frame = frame.collect()
    if library == "pandas" and hasattr(frame, "itertuples"):
        table = _from_pandas(frame)
    elif library == "polars" and hasattr(frame, "columns"):
        table = frame.to_arrow()
    elif isinstance(frame, pa.Table):
        table = frame
    elif isinstance(frame, pa.RecordBatch):
        table = pa.Table.from_batches([frame])
    elif isinstance(frame, pa.RecordBatchReader):
        table = frame.read_all()
    elif library is None and hasattr(frame, "__arrow_c_stream__") and not isinstance(frame, pa.ChunkedArray):
        table = pa.table(frame)
    else:
        raise InputError(
            f"{name} is a {type(frame).__name__}. Give a pandas or Polars data frame or an Arrow table; "
            "a file goes in the job, as `path`."
        )
    if repeated := [column for column, count in Counter(table.column_names).items() if count > 1]:
        raise InputError(f"{name} has two columns called {repeated[0]!r}. Rename or drop one.")
    if not table.num_rows or not table.num_columns:
        raise InputError(f"{name} has no rows. Check how it was made.")
    return table.replace_schema_metadata()


def _comes_from(frame: Any, library: str) -> bool:
    return any(kind.__module__.partition(".")[0] == library for kind in type(frame).__mro__)


def _from_pandas(frame: Any) -> pa.Table:
    """A named index is a column like any other."""
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    columns = [(name, frame.index.get_level_values(name).to_series()) for name in levels] + list(frame.items())
    return pa.table([_column(values) for _, values in columns], [str(name) for name, _ in columns])


def _column(values: Any) -> pa.Array:
    if values.dtype.name.startswith("period"):
        values = values.dt.to_timestamp()
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):
        # Such as 71053 beside "85123A". The values are then read as those of a text file are.
        texts = [None if null else _as_text(value) for value, null in zip(values, values.isna(), strict=True)]
        if any(isinstance(text, list) for text in texts):
            texts = [[text] if isinstance(text, str) else text for text in texts]
        return pa.array(texts)


def _as_text(value: Any) -> str | list[str | None]:
    if isinstance(value, list | tuple | np.ndarray):
        return [None if element is None else str(element) for element in value]
    return str(value)
