"""A job's features as a graph of operators, and what that graph learnt as the encoder's rules."""

import math
import operator
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np
from merlin.dag import ColumnSelector, Node
from merlin.schema import ColumnSchema, Schema, Tags

from tiercel import ops
from tiercel.encoding.encoder import Encoder, Rule
from tiercel.encoding.summaries import Distribution
from tiercel.encoding.vocabulary import UNKNOWN
from tiercel.formats.tables.event_columns import column_of, event_columns
from tiercel.job.features import STREAK_TAG, Feature, features_of
from tiercel.job.schema import Categorical, Job, MultiHot, Numeric
from tiercel.ops.raw_rows import RawColumn

_TABLE_TAGS = {"users": Tags.USER, "items": Tags.ITEM, "events": Tags.CONTEXT}
_ID_TAGS = {"users": Tags.USER_ID, "items": Tags.ITEM_ID}
# With no `max_length`, short lists are kept whole; beyond that, a few long ones do not set the width for all.
WHOLE_UP_TO, SHARE_KEPT_WHOLE, LONGEST_DEFAULT = 32, 0.99, 256


def raw_schema(job: Job) -> Schema:
    """The graph's inputs. Tags given here pass through the operators, which add their own."""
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


def raw_columns(job: Job) -> dict[str, RawColumn]:
    """Where each of the graph's inputs is found in an event that is joined with its user and item."""
    columns = {}
    for feature in features_of(job):
        column = column_of(feature)
        name: str | None = feature.name  # which differs from the raw name only if two tables use that
        if feature.role == "id":
            name = getattr(job, feature.table).id_in_events
        elif feature.role != "feature":
            name = None
        columns[feature.name] = RawColumn(name, column.kind, column.separator, text=column.text)
    in_events = event_columns(job)
    for label in job.events.label:
        kind = in_events[label.output].kind
        columns[label.output] = RawColumn(
            label.column, kind, is_label=True, at_least=label.at_least, one_of=label.one_of
        )
    return columns


def _max_size_of(options: Categorical) -> int | None:
    """`hash_buckets` alone hashes every id; beside a limit, only those that the limit leaves out."""
    if options.hash_buckets and options.min_count == 1 and options.max_size is None:
        return UNKNOWN + options.hash_buckets
    return options.max_size


def slice_of(options: MultiHot, length: int) -> tuple[int, int | None]:
    """The start and end that ListSlice takes."""
    return (0, length) if options.keep == "first" else (-length, None)


def list_length(options: MultiHot, seen: Distribution) -> int:
    """The width to pad a list to, given the lengths of the training lists."""
    usual, longest = seen.quantiles([SHARE_KEPT_WHOLE, 1])
    return options.max_length or max(math.ceil(min(longest, max(usual, WHOLE_UP_TO), LONGEST_DEFAULT)), 1)


class FeatureGraph:
    """The features as branches of Tiercel's operators. No node has two children, as Merlin runs it once for each."""

    def __init__(self, features: list[Feature]) -> None:
        self._features = features
        self._value_count = ops.ValueCount()
        self._slices: dict[str, tuple[MultiHot, Node]] = {}
        self._lengths: dict[str, int] = {}
        self._rule_of: dict[str, Callable[[str], Rule]] = {}
        self._categorify = ops.Categorify()
        self.nodes: list[Node] = []
        categories = [feature for feature in features if feature.vocabulary]
        if categories:
            self._add_categories(categories)
        numbers: dict[tuple[str, str], dict[str, Any]] = {}
        for feature in features:
            if isinstance(options := feature.options, Numeric):
                filling: str = options.fill if isinstance(options.fill, str) else "constant"
                numbers.setdefault((options.transform, filling), {})[feature.name] = options.fill
        for (transform, filling), fills in numbers.items():
            self._add_numbers(transform, filling, fills)
        vectors = [feature.name for feature in features if feature.kind == "vector"]
        if vectors:
            dense = ops.DenseVector()
            self._add(vectors, [dense], lambda name: Rule("vector", length=dense.widths[name]))

    def set_list_lengths(self) -> None:
        """Once the graph is fitted, cut each list to the length that ValueCount found. Its schema is then stale."""
        for name, (options, node) in self._slices.items():
            self._lengths[name] = list_length(options, self._value_count.lengths[name])
            node.op = ops.ListSlice(*slice_of(options, self._lengths[name]), pad=True, only=[name])

    def encoder(self) -> Encoder:
        """What the graph learnt, after `set_list_lengths`."""
        rules = {feature.name: self._rule_of[feature.name](feature.name) for feature in self._features}
        return Encoder(rules, self._categorify.vocabularies)

    def _add(self, names: list[str], chain: list[Any], rule: Callable[[str], Rule]) -> None:
        self.nodes.append(reduce(operator.rshift, chain, ColumnSelector(names)))
        self._rule_of.update(dict.fromkeys(names, rule))

    def _add_categories(self, features: list[Feature]) -> None:
        options = {f.name: f.options for f in features if isinstance(f.options, Categorical)}
        self._categorify = ops.Categorify(
            freq_threshold={name: given.min_count for name, given in options.items()},
            max_size={name: _max_size_of(given) for name, given in options.items()},
            num_buckets={name: given.hash_buckets for name, given in options.items()},
            shared={f.name: f.vocabulary for f in features if f.vocabulary and f.vocabulary != f.name},
            uncounted=[feature.name for feature in features if feature.role == "history"],
            dtype=np.int32,
        )
        lists = {name: given for name, given in options.items() if isinstance(given, MultiHot)}
        node = ColumnSelector(list(options))
        node = (node >> self._value_count if lists else node) >> self._categorify
        for name, given in lists.items():
            node = node >> ops.ListSlice(1, pad=True, only=[name])  # until `set_list_lengths`
            self._slices[name] = given, node
        self.nodes.append(node)
        by_name = {feature.name: feature for feature in features}
        self._rule_of |= dict.fromkeys(by_name, lambda name: category_rule(by_name[name], self._lengths))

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
    """The encoder's rule for a feature that has a vocabulary."""
    if isinstance(feature.options, MultiHot):
        return Rule("multi_hot", feature.vocabulary, lengths[feature.name], feature.options.keep)
    return Rule("categorical", feature.vocabulary)


def joined(nodes: list[Node], labels: list[str]) -> Node:
    """The branches side by side, with the labels, which pass through."""
    output = reduce(operator.add, nodes)
    return output + labels if labels else output
