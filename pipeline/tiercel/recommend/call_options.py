"""A caller's rules and context, from Python, the command line or a request, as the options of a list."""

import difflib
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import ValidationError

from tiercel.bundle.attributes import Attributes
from tiercel.bundle.contents import Bundle
from tiercel.errors import InputError
from tiercel.job.features import HOUR, WEEKDAY
from tiercel.job.schema import Condition
from tiercel.ranking.reranker import Encoded
from tiercel.recommend.caller_columns import context_columns, lookup_keys, typed_ids, typed_table
from tiercel.recommend.caps import Cap
from tiercel.recommend.from_bundle import rerank_weight
from tiercel.recommend.id_spellings import Warn, listed_item_nums
from tiercel.recommend.pipeline import ListOptions
from tiercel.recommend.scoring import encode_context
from tiercel.values.parsing import id_text

MOST_RULES = 100
_TESTS = {"<=": "at_most", ">=": "at_least", "!=": "none_of", "==": "one_of", "=": "one_of", "<": "below", ">": "above"}
_WRITTEN_RULE = re.compile(rf"(?s)([^<>=!]+)({'|'.join(_TESTS)})(.+)")
_CLOCK_SIZES = {HOUR: 24, WEEKDAY: 7}
_VALUES_COMPARED = 2_000


def list_options(
    bundle: Bundle, k: int, include_seen: bool | None, exclude: Any, allow: Any, warn: Warn
) -> ListOptions:
    """`exclude` and `allow` are a caller's item ids, or None."""
    items = bundle.retrieval.items

    def nums_of(ids: Any, name: str) -> np.ndarray | None:
        return None if ids is None else listed_item_nums(items, typed_ids(ids, name), f"`{name}`", warn)

    return ListOptions(k, include_seen, nums_of(exclude, "exclude"), nums_of(allow, "allow"))


def with_rules(bundle: Bundle, options: ListOptions, where: Any, at_most: Any, warn: Warn) -> ListOptions:
    """`where` is one condition or a list: maps as in `events.where`, or text such as `price<50`."""
    attributes = bundle.retrieval.attributes
    rules = [] if where is None else list(where) if isinstance(where, list | tuple) else [where]
    if not isinstance(at_most, Mapping | None):
        raise InputError(f"`at_most` should map a column to a number, such as {{'brand': 2}}; got {at_most!r:.60}.")
    if len(rules) + len(at_most or ()) > MOST_RULES:
        raise InputError(f"A call may have {MOST_RULES} rules. Join values under one `one_of`, or use `allow`.")
    if rules:
        conditions = [_condition(attributes, rule) for rule in rules]
        passed = attributes.passing(conditions)
        for condition in conditions:
            _warn_of_absent_values(attributes, condition, warn)
        allowed = np.flatnonzero(passed) if options.allow is None else options.allow[passed[options.allow]]
        options = replace(options, allow=allowed)
    return replace(options, caps=[_cap(attributes, *pair) for pair in (at_most or {}).items()])


def with_context(bundle: Bundle, options: ListOptions, context: Any, warn: Warn) -> ListOptions:
    """`context` maps some features of an event, or its time, to raw values."""
    if not isinstance(context, Mapping | None):
        raise InputError(f"`context` should map columns to values, such as {{'hour': 18}}; got {context!r:.60}.")
    if not context:
        return options
    encoded = _encoded_context(bundle, {str(name): [value] for name, value in context.items()})
    if not rerank_weight(bundle, has_context=True):
        warn("`context` changes nothing, as this bundle does not rerank. `retrieval.rerank: true` would make it.")
        return options
    return replace(options, context=encoded)


def _encoded_context(bundle: Bundle, values: dict[str, list[Any]]) -> Encoded:
    features, time = bundle.features_in("events"), bundle.job.events.time
    columns = context_columns(bundle, list(values), "`context`")
    if unknown := values.keys() - {column.name for column in columns.values()}:
        clock = [feature.name for feature in features if feature.role == "clock"]
        known = [own.column for own in features if own.role in ("feature", "clock")] + (
            [time.column] if time and clock else []
        )
        known = list(dict.fromkeys([*known, *(own.name for own in lookup_keys(bundle).values())]))
        if min(unknown) in clock:
            raise InputError(f"`context` has both the time and {min(unknown)!r}. Give one of them.")
        nearest = difflib.get_close_matches(min(unknown), known, n=1)
        remedy = f"Did you mean {nearest[0]!r}?" if nearest else "Declare it under `events`, and train with `ranking`."
        raise InputError(f"There is no context {min(unknown)!r:.60}; there is {', '.join(known) or 'none'}. {remedy}")
    rows = typed_table(values, columns, "`context`")
    for name in (feature.name for feature in features if feature.role == "clock" and feature.name in columns):
        if id_text(rows[name])[0].as_py() not in (None, *map(str, range(_CLOCK_SIZES[name]))):
            first = "midnight in UTC" if name == HOUR else "Monday"
            raise InputError(f"`context`: give {name!r} as a number from 0, for {first}, to {_CLOCK_SIZES[name] - 1}.")
    return encode_context(bundle, rows)


def _condition(attributes: Attributes, rule: Any) -> Condition:
    try:
        condition = Condition.model_validate(_written_out(attributes, rule) if isinstance(rule, str) else rule)
    except ValidationError as failure:
        fault = min(failure.errors(), key=lambda each: each["type"] != "extra_forbidden")
        key = str(fault["loc"][0]) if fault["loc"] else ""
        problem = f"`{key}`: {fault['msg']}." if key else "Write it as {'column': 'price', 'below': 50}, or price<50."
        if fault["type"] == "extra_forbidden":
            nearest = difflib.get_close_matches(key, list(Condition.model_fields), n=1, cutoff=0)[0]
            problem = f"There is no test `{key:.60}`. Did you mean `{nearest}`?"
        raise InputError(f"The rule {rule!r:.80} cannot be read. {problem}") from None
    if len(condition.model_dump(exclude_none=True)) == 1:
        raise InputError(f"The rule on {condition.column!r:.60} needs a test, such as `one_of` or `below`.")
    return condition


def _written_out(attributes: Attributes, rule: str) -> dict[str, Any]:
    """Commas part several values, unless an item has the whole text as one."""
    if not (match := _WRITTEN_RULE.fullmatch(rule.strip())):
        raise InputError(f"The rule {rule!r:.80} has no test. Write it as category=shoes, brand!=acme or price<50.")
    column, test, value = match[1].strip(), _TESTS[match[2]], match[3].strip()
    if test not in ("one_of", "none_of"):
        return {"column": column, test: value}
    if _holds(attributes, column, value):
        return {"column": column, test: [value]}
    flags = {"true": True, "false": False}
    return {"column": column, test: [flags.get(part.strip().lower(), part.strip()) for part in value.split(",")]}


def _holds(attributes: Attributes, column: str, value: str) -> bool:
    return pc.index(attributes.column(column).distinct.cast(pa.string()), value).as_py() >= 0


def _warn_of_absent_values(attributes: Attributes, condition: Condition, warn: Warn) -> None:
    """Not an error, since a category may be empty today."""
    values = attributes.column(condition.column)
    named = [value for value in (*(condition.one_of or ()), *(condition.none_of or ())) if isinstance(value, str)]
    if not named or values.distinct.type != pa.string():
        return
    absent = pa.array(named).filter(pc.invert(pc.is_in(id_text(pa.array(named)), values.distinct)))
    if len(absent):
        by_case = {text.casefold(): text for text in values.distinct[:_VALUES_COMPARED].to_pylist()}
        nearest = difflib.get_close_matches(absent[0].as_py()[:200].casefold(), list(by_case), n=1)
        hint = f" Did you mean {by_case[nearest[0]]!r:.60}?" if nearest else ""
        warn(f"No item has {absent[0].as_py()!r:.60} in {values.name!r}.{hint}")


def _cap(attributes: Attributes, column: Any, limit: Any) -> Cap:
    values = attributes.column(str(column))
    if isinstance(limit, bool) or not isinstance(limit, int | np.integer) or limit < 1:
        raise InputError(f"`at_most` for {values.name!r} must be a whole number of at least 1, got {limit!r:.60}.")
    return Cap(values, min(int(limit), values.items))
