"""The features that NVTabular's own operators encode as ours do, as a graph of those operators."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from merlin.dag import ColumnSelector, Node
from nvtabular import ops

from tiercel.encoding import numeric
from tiercel.encoding.encoder import Encoder, Rule
from tiercel.encoding.list_columns import whole
from tiercel.encoding.vocabulary import Vocabulary
from tiercel.job.features import Feature
from tiercel.job.schema import Categorical, MultiHot, Numeric
from tiercel.ops.card_categorify import CardCategorify
from tiercel.ops.lists import ValueCount
from tiercel.prepare.workflow.graph import category_rule, list_length, slice_of


class StockGraph:
    """The counterpart of FeatureGraph. `sample` is some training rows, and `folder` takes Categorify's files."""

    def __init__(self, features: list[Feature], sample: pa.Table, folder: str) -> None:
        self.nodes: list[Node] = []
        self._categories: list[Feature] = []
        self._slices: dict[str, tuple[MultiHot, ValueCount, Node]] = {}
        self._lengths: dict[str, int] = {}
        self._categorifiers: dict[str, CardCategorify] = {}
        self._scales: dict[str, tuple[Numeric, float, ops.Normalize]] = {}
        for number, feature in enumerate(features):
            options = feature.options
            if isinstance(options, Categorical) and feature.vocabulary == feature.name:
                if not options.hash_buckets and not options.max_size:
                    sharing = [other for other in features if other.vocabulary == feature.name]
                    threshold = options.min_count if options.min_count > 1 else 0
                    self._add_vocabulary(CardCategorify(feature.name, number, threshold, folder), sharing)
            elif isinstance(options, Numeric) and options.transform != "quantiles" and isinstance(options.fill, float):
                self._add_number(feature.name, options, numeric.as_floats(whole(sample[feature.name])))
        self.names = {*(feature.name for feature in self._categories), *self._scales}

    def set_list_lengths(self) -> None:
        """As for FeatureGraph."""
        for name, (options, value_count, node) in self._slices.items():
            self._lengths[name] = list_length(options, value_count.lengths[name])
            node.op = ops.ListSlice(*slice_of(options, self._lengths[name]), pad=True, pad_value=0)

    def encoder(self) -> Encoder:
        """What the graph learnt, after `set_list_lengths`."""
        rules = {feature.name: category_rule(feature, self._lengths) for feature in self._categories}
        for name, (options, shift, scale) in self._scales.items():
            mean, deviation = shift + scale.means[name], float(np.nan_to_num(scale.stds[name]))
            rules[name] = Rule(options.transform, fill=float(options.fill), mean=mean, deviation=deviation)
        vocabularies = {}
        for name, categorify in self._categorifiers.items():
            ((column, path),) = categorify.categories.items()
            vocabularies[name] = Vocabulary(whole(pq.read_table(path)[column]).cast(pa.string()).drop_null())
        return Encoder(rules, vocabularies)

    def _add_vocabulary(self, categorify: CardCategorify, sharing: list[Feature]) -> None:
        self._categorifiers[categorify.vocabulary_name] = categorify
        self._categories += sharing
        ids, value_count = ColumnSelector([feature.name for feature in sharing]), ValueCount()
        if any(feature.kind == "multi_hot" for feature in sharing):
            ids = ids >> value_count
        codes = ids >> categorify
        for feature in sharing:
            node = codes[[feature.name]]
            if isinstance(feature.options, MultiHot):
                node = node >> ops.ListSlice(1)  # until `set_list_lengths`
                self._slices[feature.name] = feature.options, value_count, node
            self.nodes.append(node)

    def _add_number(self, name: str, options: Numeric, sample: np.ndarray) -> None:
        log = options.transform == "log"
        shift = float(np.median(_shifted(log, 0, numeric.fill_missing(sample, float(options.fill)))))
        scale = ops.Normalize(out_dtype=np.float32)
        self.nodes.append(
            [name] >> ops.FillMissing(options.fill) >> ops.LambdaOp(lambda x: _shifted(log, shift, x)) >> scale
        )
        self._scales[name] = options, shift, scale


def _shifted(log: bool, shift: float, values: Any) -> Any:
    """LogOp gives NaN for negatives, and Normalize loses the variance of values that lie far from zero."""
    return (np.sign(values) * np.log1p(abs(values)) if log else values) - shift
