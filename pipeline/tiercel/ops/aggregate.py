"""Counts, sums and means over windows of earlier events, as an operator."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from merlin.dag import ColumnSelector
from merlin.schema import ColumnSchema, Schema, Tags

from tiercel.encoding.keys import hash_ids, joint_key
from tiercel.encoding.numeric import as_floats, is_present
from tiercel.features.point_in_time.totals import Totals
from tiercel.job import schema
from tiercel.job.aggregates import windows_of
from tiercel.ops.fitting import Summarising
from tiercel.ops.frames import ids_to_arrow
from tiercel.values.arrow import as_mask
from tiercel.values.columns import Column, Kind
from tiercel.values.parsing import convert


@dataclass(frozen=True)
class _Events:
    parts: list[Totals]

    @classmethod
    def merge(cls, others: Sequence["_Events"]) -> "_Events":
        return cls([part for other in others for part in other.parts])


class Aggregate(Summarising):
    """As `events.aggregates` in a job: a column `NAME_WINDOW` for each window, from strictly earlier events.

    `fit` keeps a key, a time and a number for each event in memory, and `transform` looks any row up among those. A row
    never sees its own moment, so fit it on the whole log. The selector has to hold the columns that it names.
    """

    def __init__(
        self,
        name: str,
        time: str,
        by: str | Sequence[str],
        windows: str | Sequence[str],
        sum: str | None = None,
        mean: str | None = None,
        delay: str | None = None,
    ) -> None:
        super().__init__()
        if sum and mean:
            raise ValueError("expected `sum` or `mean`, got both")
        by, windows = ([own] if isinstance(own, str) else list(own) for own in (by, windows))
        self._name, self._time = name, time
        self._aggregate = schema.Aggregate(by=by, windows=windows, sum=sum, mean=mean, delay=delay)
        self._windows = windows_of(name, self._aggregate)
        self.totals: Totals | None = None

    def summarise(self, selector: ColumnSelector, frame: pd.DataFrame) -> dict[str, _Events]:
        """The partition's events."""
        (keys, times), amounts = self._keys_and_times(frame), {}
        if self._aggregate.amount:
            numbers = as_floats(_typed(frame, self._aggregate.amount, "number"))
            amounts[self._name] = np.where(is_present(numbers), numbers, np.nan)
        return {self._name: _Events([Totals.of_events(self._windows, keys, times, amounts).where(keys != 0)])}

    def fit_finalize(self, dask_stats: Mapping[str, _Events]) -> None:
        """Keep all of them."""
        self.totals = Totals.joined(dask_stats[self._name].parts)

    def clear(self) -> None:
        """Forget the events."""
        self.totals = None

    def transform(self, col_selector: ColumnSelector, df: pd.DataFrame) -> pd.DataFrame:
        """As float64. A row with a null key or time has no earlier events, and the mean of none is NaN."""
        if self.totals is None:
            raise RuntimeError(f"expected the aggregate {self._name} to be fitted; call the workflow's `fit` first")
        keys, times = self._keys_and_times(df)
        return type(df)(self.totals.look_up(keys, *np.unique(times, return_inverse=True)), index=df.index)

    def column_mapping(self, col_selector: ColumnSelector) -> dict[str, list[str]]:
        """Each window's column comes from all that are selected."""
        if lacking := {self._time, *self._aggregate.columns} - set(col_selector.names):
            raise ValueError(f"expected the column {min(lacking)!r} among those given to the aggregate {self._name}")
        return {window.feature: [self._time] for window in self._windows}

    def compute_column_schema(self, col_name: str, input_schema: Schema) -> Any:
        """A plain number, whatever its inputs were."""
        return ColumnSchema(col_name, [Tags.CONTINUOUS], dtype=np.float64)

    def _keys_and_times(self, frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        times = _typed(frame, self._time, "time")
        keys = joint_key([hash_ids(_typed(frame, name, "id")) for name in self._aggregate.by])
        return keys * as_mask(times.is_valid()), times.fill_null(0).to_numpy()


def _typed(frame: pd.DataFrame, name: str, kind: Kind) -> Any:
    return convert(ids_to_arrow(frame[name]), Column(name, kind), "The rows given to the workflow")
