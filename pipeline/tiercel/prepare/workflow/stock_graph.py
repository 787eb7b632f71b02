"""NVTabular's own operators, which have GPU kernels, for the features that they encode as ours do."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from nvtabular import ops

from tiercel.encoding import numeric
from tiercel.encoding.list_columns import whole
from tiercel.job.features import Feature
from tiercel.job.schema import Categorical, Numeric
from tiercel.ops.card_categorify import CardCategorify


@dataclass(frozen=True)
class StockOperators:
    """`sample` is some training rows, and `folder` takes Categorify's files. None means that ours must do it."""

    sample: pa.Table
    folder: str

    def categorify(self, feature: Feature) -> CardCategorify | None:
        """For a feature that has a vocabulary of its own."""
        options = feature.options
        if not isinstance(options, Categorical) or options.hash_buckets or options.max_size:
            return None
        threshold = options.min_count if options.min_count > 1 else 0
        return CardCategorify(feature.name, self.sample.column_names.index(feature.name), threshold, self.folder)

    def scaling(self, name: str, options: Numeric) -> tuple[list[Any], float] | None:
        """A chain that ends in Normalize, and what it subtracts before that."""
        if options.transform == "quantiles" or not isinstance(options.fill, float):
            return None
        log = options.transform == "log"
        filled = numeric.fill_missing(numeric.as_floats(whole(self.sample[name])), options.fill)
        shift = float(np.median(_shifted(log, 0, filled)))
        shifting = ops.LambdaOp(lambda x: _shifted(log, shift, x))
        return [ops.FillMissing(options.fill), shifting, ops.Normalize(out_dtype=np.float32)], shift


def _shifted(log: bool, shift: float, values: Any) -> Any:
    """LogOp gives NaN for negatives, and Normalize loses the variance of values that lie far from zero."""
    return (np.sign(values) * np.log1p(abs(values)) if log else values) - shift
