"""A job's features as a graph of operators, and what that graph learnt as the encoder's rules."""

import operator
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np
from merlin.dag import ColumnSelector, Node
from merlin.schema import ColumnSchema, Schema, Tags

from tiercel import ops
from tiercel.encoding.encoder import Encoder, Rule
from tiercel.encoding.vocabulary import UNKNOWN
from tiercel.job.features import STREAK_TAG, Feature, features_of
from tiercel.job.schema import Categorical, Job, MultiHot, Numeric

_TABLE_TAGS = {"users": Tags.USER, "items": Tags.ITEM, "events": Tags.CONTEXT}
_ID_TAGS = {"users": Tags.USER_ID, "items": Tags.ITEM_ID}


def raw_schema(job: Job) -> Schema:
    """Tags given here pass through the operators, which add their own."""
    columns = []
    for feature in features_of(job):
        tags = [_TABLE_TAGS[feature.table]]
        if feature.role == "id":
            tags += [_ID_TAGS[feature.table], Tags.ID]
        if getattr(feature.options, "keep", None) == "last" and (feature.role != "history" or job.events.time):
            tags.append(Tags.SEQUENCE)
        if feature.role == "streak":
            tags.append(STREAK_TAG)
        dims = (None, None) if feature.kind in ("multi_hot", "vector") else None
        columns.append(ColumnSchema(feature.name, tags, dtype=str if feature.vocabulary else np.float64, dims=dims))
    for label in job.events.label:
        task = Tags.BINARY_CLASSIFICATION if label.kind == "binary" else Tags.REGRESSION
        columns.append(ColumnSchema(label.output, [Tags.TARGET, task], dtype=np.float32))
    return Schema(columns)


def max_size_of(options: Categorical) -> int | None:
    """`hash_buckets` alone hashes every id; beside a limit, only those that the limit leaves out."""
    if options.hash_buckets and options.min_count == 1 and options.max_size is None:
        return UNKNOWN + options.hash_buckets
    return options.max_size


def slice_of(options: MultiHot, length: int) -> tuple[int, int | None]:
    return (0, length) if options.keep == "first" else (-length, None)


class FeatureGraph:
    """No node has two children, since Merlin runs a node once for each."""

    def __init__(self, features: list[Feature], lengths: Mapping[str, int]) -> None:
        self._features, self._lengths = features, lengths
        self._rule_of: dict[str, Callable[[str], Rule]] = {}
        self._categorify = ops.Categorify()
        self.nodes: list[Node] = []
        if categories := [feature for feature in features if feature.vocabulary]:
            self._add_categories(categories)
        numbers: dict[tuple[str, str], dict[str, Any]] = {}
        for feature in features:
            if isinstance(options := feature.options, Numeric):
                filling: str = options.fill if isinstance(options.fill, str) else "constant"
                numbers.setdefault((options.transform, filling), {})[feature.name] = options.fill
        for (transform, filling), fills in numbers.items():
            self._add_numbers(transform, filling, fills)
        if vectors := [feature.name for feature in features if feature.kind == "vector"]:
            dense = ops.DenseVector()
            self._add(vectors, [dense], lambda name: Rule("vector", length=dense.widths[name]))

    def encoder(self) -> Encoder:
        """Once the graph is fitted."""
        rules = {feature.name: self._rule_of[feature.name](feature.name) for feature in self._features}
        return Encoder(rules, self._categorify.vocabularies)

    def _add(self, names: list[str], chain: list[Any], rule: Callable[[str], Rule]) -> None:
        self.nodes.append(reduce(operator.rshift, chain, ColumnSelector(names)))
        self._rule_of.update(dict.fromkeys(names, rule))

    def _add_categories(self, features: list[Feature]) -> None:
        options = {f.name: f.options for f in features if isinstance(f.options, Categorical)}
        self._categorify = ops.Categorify(
            freq_threshold={name: given.min_count for name, given in options.items()},
            max_size={name: max_size_of(given) for name, given in options.items()},
            num_buckets={name: given.hash_buckets for name, given in options.items()},
            shared={f.name: f.vocabulary for f in features if f.vocabulary and f.vocabulary != f.name},
            uncounted=[feature.name for feature in features if feature.role == "history"],
            dtype=np.int32,
        )
        slices = [
            ops.ListSlice(*slice_of(given, self._lengths[name]), pad=True, only=[name])
            for name, given in options.items()
            if isinstance(given, MultiHot)
        ]
        rules = {feature.name: category_rule(feature, self._lengths) for feature in features}
        self._add(list(options), [self._categorify, *slices], rules.__getitem__)

    def _add_numbers(self, transform: Any, filling: str, fills: dict[str, Any]) -> None:
        fill = {"constant": ops.FillMissing(fills), "mean": ops.FillMean(), "median": ops.FillMedian()}[filling]
        quantiles, scale = ops.Quantiles(), ops.Normalize(out_dtype=np.float32)

        def rule(name: str) -> Rule:
            if transform == "quantiles":
                return Rule(transform, fill=fill.fill_for(name), boundaries=quantiles.boundaries[name])
            return Rule(transform, fill=fill.fill_for(name), mean=scale.means[name], deviation=scale.stds[name])

        chains: dict[str, list[Any]] = {"standard": [scale], "log": [ops.LogOp(), scale], "quantiles": [quantiles]}
        self._add(list(fills), [fill, *chains[transform]], rule)


def category_rule(feature: Feature, lengths: Mapping[str, int]) -> Rule:
    if isinstance(feature.options, MultiHot):
        return Rule("multi_hot", feature.vocabulary, lengths[feature.name], feature.options.keep)
    return Rule("categorical", feature.vocabulary)


def joined(nodes: list[Node], labels: list[str]) -> Node:
    output = reduce(operator.add, nodes)
    return output + labels if labels else output
