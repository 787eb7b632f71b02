"""NVTabular operators on Arrow and NumPy, for any `nvt.Workflow`. One with a stock namesake is its subclass."""

from tiercel.ops.aggregate import Aggregate
from tiercel.ops.buckets import Bucketize, Quantiles
from tiercel.ops.categorify import Categorify
from tiercel.ops.filling import FillMean, FillMedian, FillMissing
from tiercel.ops.lists import DenseVector, ListSlice, ValueCount
from tiercel.ops.scaling import LogOp, Normalize

__all__ = [
    "Aggregate",
    "Bucketize",
    "Categorify",
    "DenseVector",
    "FillMean",
    "FillMedian",
    "FillMissing",
    "ListSlice",
    "LogOp",
    "Normalize",
    "Quantiles",
    "ValueCount",
]
