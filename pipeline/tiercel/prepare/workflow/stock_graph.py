"""The features that NVTabular's own operators encode as ours do, as a graph of those operators."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from merlin.dag import Node
from nvtabular import ops

from tiercel.encoding import numbers
from tiercel.encoding.encoder import Encoder, Rule
from tiercel.encoding.list_columns import whole
from tiercel.encoding.vocabulary import Vocabulary
from tiercel.job.features import Feature
from tiercel.job.schema import Categorical, MultiHot, Numeric
from tiercel.prepare.workflow.graph import category_rule, slice_of


class StockGraph:
    def __init__(self, features: list[Feature], lengths: Mapping[str, int], sample: pa.Table, folder: str) -> None:
        self.nodes: list[Node] = []
        self._rules: dict[str, Rule] = {}
        self._categorifiers: dict[str, ops.Categorify] = {}
        self._scales: dict[str, tuple[Numeric, float, ops.Normalize]] = {}
        for number, feature in enumerate(features):
            options = feature.options
            if isinstance(options, Categorical) and feature.vocabulary == feature.name:
                if not options.hash_buckets and not options.max_size:
                    sharing = [other for other in features if other.vocabulary == feature.name]
                    self._add_vocabulary(feature.name, options, sharing, lengths, f"{folder}/{number}")
            elif isinstance(options, Numeric) and options.transform != "quantiles" and isinstance(options.fill, float):
                self._add_number(feature.name, options, numbers.as_floats(whole(sample[feature.name])))
        self.names = {*self._rules, *self._scales}

    def encoder(self) -> Encoder:
        """Once the graph is fitted."""
        rules = dict(self._rules)
        for name, (options, shift, scale) in self._scales.items():
            mean, deviation = shift + scale.means[name], float(np.nan_to_num(scale.stds[name]))
            rules[name] = Rule(options.transform, fill=float(options.fill), mean=mean, deviation=deviation)
        vocabularies = {}
        for name, categorify in self._categorifiers.items():
            ((column, path),) = categorify.categories.items()
            vocabularies[name] = Vocabulary(whole(pq.read_table(path)[column]).cast(pa.string()).drop_null())
        return Encoder(rules, vocabularies)

    def _add_vocabulary(
        self, name: str, options: Categorical, sharing: list[Feature], lengths: Mapping[str, int], folder: str
    ) -> None:
        threshold = options.min_count if options.min_count > 1 else 0
        self._categorifiers[name] = ops.Categorify(threshold, out_path=folder, dtype=np.int32)
        names = [feature.name for feature in sharing]
        codes = ([names] if len(names) > 1 else names) >> self._categorifiers[name]
        for feature in sharing:
            node = codes[feature.name]
            if isinstance(feature.options, MultiHot):
                node = node >> ops.ListSlice(*slice_of(feature.options, lengths[feature.name]), pad=True, pad_value=0)
            self.nodes.append(node)
            self._rules[feature.name] = category_rule(feature, lengths)

    def _add_number(self, name: str, options: Numeric, sample: np.ndarray) -> None:
        log = options.transform == "log"
        shift = float(np.median(_shifted(log, 0, numbers.fill_missing(sample, float(options.fill)))))
        scale = ops.Normalize(out_dtype=np.float32)
        self.nodes.append(
            [name] >> ops.FillMissing(options.fill) >> ops.LambdaOp(lambda x: _shifted(log, shift, x)) >> scale
        )
        self._scales[name] = options, shift, scale


def _shifted(log: bool, shift: float, values: Any) -> Any:
    """LogOp gives NaN for negatives, and Normalize loses the variance of values that lie far from zero."""
    return (np.sign(values) * np.log1p(abs(values)) if log else values) - shift
