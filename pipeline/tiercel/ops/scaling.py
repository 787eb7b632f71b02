"""Operators that rescale numbers. Their output is always finite."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import nvtabular as nvt
import pandas as pd
from merlin.dag import ColumnSelector

from tiercel.encoding.numeric import signed_log, standardise
from tiercel.encoding.summaries import Moments
from tiercel.ops.fitting import OnFrames, Summarising
from tiercel.ops.frames import map_numbers, numbers_of


class LogOp(OnFrames, nvt.ops.LogOp):
    """log(1 + |x|), with the sign of x. Missing values become 0."""

    def transform(self, col_selector: ColumnSelector, df: pd.DataFrame) -> pd.DataFrame:
        """As float32. Lists are taken element by element."""
        return map_numbers(df, col_selector.names, lambda _, values: signed_log(values))


class Normalize(Summarising, nvt.ops.Normalize):
    """Mean 0 and deviation 1. Missing values are left out of the fit, and become 0."""

    def __init__(self, out_dtype: Any = None) -> None:
        super().__init__(out_dtype)

    def summarise(self, selector: ColumnSelector, frame: pd.DataFrame) -> dict[str, Moments]:
        """Each column's moments."""
        return {name: Moments.of(numbers_of(frame[name])) for name in selector.names}

    def fit_finalize(self, dask_stats: Mapping[str, Moments]) -> None:
        """Keep the means and deviations."""
        self.means = {name: moments.mean for name, moments in dask_stats.items()}
        self.stds = {name: moments.deviation for name, moments in dask_stats.items()}

    def transform(self, col_selector: ColumnSelector, df: pd.DataFrame) -> pd.DataFrame:
        """Lists are taken element by element."""

        def scaled(name: str, values: np.ndarray) -> np.ndarray:
            return standardise(values, self.means[name], self.stds[name]).astype(self.output_dtype, copy=False)

        return map_numbers(df, col_selector.names, scaled)
