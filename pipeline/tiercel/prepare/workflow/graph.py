"""A job's features as a graph of operators, and what that graph learnt as the encoder's rules."""

import math
import operator
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial, reduce
from typing import Any

import numpy as np
import nvtabular as nvt
from merlin.dag import ColumnSelector, Node
from merlin.schema import ColumnSchema, Schema, Tags

from tiercel import ops
from tiercel.encoding.encoder import Encoder, Rule
from tiercel.encoding.summaries import Distribution
from tiercel.encoding.vocabulary import UNKNOWN, Vocabulary
from tiercel.features.registry import model_inputs
from tiercel.formats.tables.event_columns import column_of, event_columns
from tiercel.job.features import STREAK_TAG, Feature
from tiercel.job.schema import Categorical, Job, MultiHot, Numeric
from tiercel.ops.card_categorify import CardCategorify
from tiercel.ops.raw_rows import RawColumn
from tiercel.prepare.workflow.stock_graph import StockOperators

_TABLE_TAGS = {"users": Tags.USER, "items": Tags.ITEM, "events": Tags.CONTEXT}
_ID_TAGS = {"users": Tags.USER_ID, "items": Tags.ITEM_ID}
# With no `max_length`, short lists are kept whole; beyond that, a few long ones do not set the width for all.
WHOLE_UP_TO, SHARE_KEPT_WHOLE, LONGEST_DEFAULT = 32, 0.99, 256


def raw_schema(job: Job) -> Schema:
    """The graph's inputs. Tags given here pass through the operators, which add their own."""
    columns = []
    for feature in model_inputs(job):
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
    columns, features = {}, model_inputs(job)
    uses = Counter([feature.column for feature in features] + [label.output for label in job.events.label])
    for feature in features:
        column = column_of(feature)
        name: str | None = feature.column if uses[feature.column] == 1 else feature.name
        if feature.role == "id":
            name = getattr(job, feature.table).id_in_events
        elif feature.role not in ("feature", "joined", "position"):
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


def _list_length(options: MultiHot, seen: Distribution) -> int:
    """The width to pad a list to, given the lengths of the training lists."""
    usual, longest = seen.quantiles([SHARE_KEPT_WHOLE, 1])
    return options.max_length or max(math.ceil(min(longest, max(usual, WHOLE_UP_TO), LONGEST_DEFAULT)), 1)


class FeatureGraph:
    """The features as branches of operators: `stock` ones where those will do, and otherwise Tiercel's.

    Features with a `given` vocabulary keep it. The labels pass through to `output`.
    """

    def __init__(
        self, features: list[Feature], labels: list[str], given: Mapping[str, Vocabulary], stock: StockOperators | None
    ) -> None:
        self._features, self._given = features, given
        self._branches: list[Node] = []
        self._categorifiers: list[ops.Categorify | CardCategorify] = []
        self._slices: dict[str, tuple[Node, bool]] = {}  # each list's ListSlice, and whether it is the stock one
        self._rule_of: dict[str, Callable[[str], Rule]] = {}
        categories = [feature for feature in features if feature.vocabulary]
        for owner in [feature for feature in categories if feature.vocabulary == feature.name]:
            if categorify := stock and stock.categorify(owner):
                self._add_categories([f for f in categories if f.vocabulary == owner.name], categorify)
        if others := [feature for feature in categories if feature.name not in self._rule_of]:
            self._add_categories(others, self._our_categorify(others))
        numbers: dict[tuple[str, str], dict[str, Any]] = {}
        for feature in features:
            if not isinstance(options := feature.options, Numeric):
                continue
            if scaling := stock and stock.scaling(feature.name, options):
                self._add_stock_number(feature.name, options, *scaling)
            else:
                filling: str = options.fill if isinstance(options.fill, str) else "constant"
                filling = "scaling" if feature.role == "aggregate" and filling == "mean" else filling
                numbers.setdefault((options.transform, filling), {})[feature.name] = options.fill
        for (transform, filling), fills in numbers.items():
            self._add_numbers(transform, filling, fills)
        if vectors := [feature.name for feature in features if feature.kind == "vector"]:
            dense = ops.DenseVector()
            self._add(vectors, [dense], lambda name: Rule("vector", length=dense.widths[name]))
        output = reduce(operator.add, self._branches)
        self.output: Node = output + labels if labels else output

    def finish(self) -> Encoder:
        """What the fitted graph learnt. This also cuts each list to its length, which leaves the schema stale."""
        rules = {feature.name: self._rule_of[feature.name](feature.name) for feature in self._features}
        for name, (node, is_stock) in self._slices.items():
            start, end = (0, rules[name].length) if rules[name].keep == "first" else (-rules[name].length, None)
            padding = partial(nvt.ops.ListSlice, pad_value=0) if is_stock else partial(ops.ListSlice, only=[name])
            node.op = padding(start, end, pad=True)
        vocabularies: dict[str, Vocabulary] = {}
        for categorify in self._categorifiers:
            if isinstance(categorify, ops.Categorify):
                categorify.vocabularies |= {n: own for n, own in self._given.items() if n not in categorify.shared}
            vocabularies |= categorify.vocabularies
        return Encoder(rules, vocabularies)

    def _add(self, names: list[str], chain: list[Any], rule: Callable[[str], Rule]) -> None:
        self._branches.append(reduce(operator.rshift, chain, ColumnSelector(names)))
        self._rule_of.update(dict.fromkeys(names, rule))

    def _our_categorify(self, features: list[Feature]) -> ops.Categorify:
        options = {f.name: f.options for f in features if isinstance(f.options, Categorical)}
        return ops.Categorify(
            freq_threshold={name: own.min_count for name, own in options.items()},
            max_size={name: _max_size_of(own) for name, own in options.items()},
            num_buckets={name: own.hash_buckets for name, own in options.items()},
            shared={f.name: f.vocabulary for f in features if f.vocabulary and f.vocabulary != f.name},
            uncounted=[f.name for f in features if f.role == "history" or f.name in self._given],
            dtype=np.int32,
        )

    def _add_categories(self, features: list[Feature], categorify: ops.Categorify | CardCategorify) -> None:
        """Each ListSlice only holds a place until `finish`."""
        by_name, value_count = {feature.name: feature for feature in features}, ops.ValueCount()
        lists = [feature.name for feature in features if feature.kind == "multi_hot"]
        ids = ColumnSelector(list(by_name))
        codes = (ids >> value_count if lists else ids) >> categorify
        if isinstance(categorify, CardCategorify):
            for name in by_name:
                self._branches.append(codes[[name]] >> nvt.ops.ListSlice(1) if name in lists else codes[[name]])
                self._slices |= {name: (self._branches[-1], True)} if name in lists else {}
        else:
            for name in lists:  # in a row, since Merlin runs a node once for each of its children
                codes = codes >> ops.ListSlice(1, pad=True, only=[name])
                self._slices[name] = codes, False
            self._branches.append(codes)

        def rule(name: str) -> Rule:
            options, vocabulary = by_name[name].options, by_name[name].vocabulary
            if isinstance(options, MultiHot):
                return Rule("multi_hot", vocabulary, _list_length(options, value_count.lengths[name]), options.keep)
            return Rule("categorical", vocabulary)

        self._categorifiers.append(categorify)
        self._rule_of |= dict.fromkeys(by_name, rule)

    def _add_numbers(self, transform: Any, filling: str, fills: dict[str, Any]) -> None:
        if filling == "scaling":  # which by itself puts a missing value at the mean, and saves a pass over the rows
            alone = ops.Normalize(out_dtype=np.float32)

            def centred(name: str) -> Rule:
                return Rule(transform, fill=alone.means[name], mean=alone.means[name], deviation=alone.stds[name])

            self._add(list(fills), [alone], centred)
            return
        fill = {"constant": ops.FillMissing(fills), "mean": ops.FillMean(), "median": ops.FillMedian()}[filling]
        quantiles, scale = ops.Quantiles(), ops.Normalize(out_dtype=np.float32)

        def rule(name: str) -> Rule:
            if transform == "quantiles":
                return Rule(transform, fill=fill.fill_for(name), boundaries=quantiles.boundaries[name])
            return Rule(transform, fill=fill.fill_for(name), mean=scale.means[name], deviation=scale.stds[name])

        chains: dict[str, list[Any]] = {"standard": [scale], "log": [ops.LogOp(), scale], "quantiles": [quantiles]}
        self._add(list(fills), [fill, *chains[transform]], rule)

    def _add_stock_number(self, name: str, options: Numeric, chain: list[Any], shift: float) -> None:
        def rule(name: str) -> Rule:
            mean, deviation = shift + chain[-1].means[name], float(np.nan_to_num(chain[-1].stds[name]))
            return Rule(options.transform, fill=float(options.fill), mean=mean, deviation=deviation)

        self._add([name], chain, rule)
