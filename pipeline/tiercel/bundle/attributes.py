"""The items' raw columns, and which items pass a condition on them."""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
import pyarrow as pa

from tiercel.encoding.list_columns import elements_of, is_list, lengths_of, whole
from tiercel.errors import InputError
from tiercel.formats.tables.event_columns import condition_columns, condition_tests
from tiercel.job.schema import Condition, Items
from tiercel.values.columns import NAMES_SHOWN, Column, find_name
from tiercel.values.parsing import parse, shown

_REMEMBERED_CONDITIONS = 128


@dataclass(frozen=True)
class Values:
    """One column, as an entry for each value of each item. A null or an empty list has none."""

    name: str
    distinct: pa.Array
    item_nums: np.ndarray  # [entries], rising
    codes: np.ndarray  # [entries]: places in `distinct`
    items: int

    @cached_property
    def by_item(self) -> list[list[int]]:
        """Each item's distinct codes."""
        bounds, codes = self.item_nums.searchsorted(np.arange(self.items + 1)).tolist(), self.codes.tolist()
        return [list(set(codes[bounds[num] : bounds[num + 1]])) for num in range(self.items)]


class Attributes:
    """`table` has a row for each of the `items`, or is None where a bundle keeps no such column."""

    def __init__(self, table: pa.Table | None, items: int, section: Items) -> None:
        self.table, self._items, self._section = table, items, section
        self._values, self._typed = lru_cache(None)(self._read), lru_cache(None)(self._parse)
        self._passing = lru_cache(_REMEMBERED_CONDITIONS)(self._test)

    @cached_property
    def available(self) -> np.ndarray | None:
        """[items]: which pass `items.available`. None if the job has no such key."""
        return self.passing(self._section.available) if self._section.available else None

    def column(self, wanted: str) -> Values:
        """Raises InputError, with the nearest name, if there is no such column."""
        names = self.table.column_names if self.table else []
        if name := find_name(wanted, names, "The bundle"):
            return self._values(name)
        nearest = difflib.get_close_matches(wanted, names, n=1)
        remedy = (
            f"Did you mean {nearest[0]!r}?" if nearest else "Add it under `items.attributes`, and run the job again."
        )
        known = ", ".join(map(repr, names[:NAMES_SHOWN])) or "none"
        raise InputError(f"The items have no column {wanted!r:.60} for rules; they have {known}. {remedy}")

    def passing(self, conditions: Sequence[Condition]) -> np.ndarray:
        """[items]: which pass them all. A list passes if an element does, and `none_of` if every element does."""
        passed = np.ones(self._items, bool)
        for condition in conditions:
            passed &= self._passing(condition.model_dump_json())
        return passed

    def check_available(self, source: str) -> None:
        """Refuse a catalogue, read from `source`, of which nothing could be recommended."""
        if self.available is not None and not self.available.any():
            columns = ", ".join(dict.fromkeys(repr(condition.column) for condition in self._section.available))
            raise InputError(f"No item of {source} passes `items.available`. Check {columns}, or loosen the condition.")

    def _test(self, condition_json: str) -> np.ndarray:
        test = Condition.model_validate_json(condition_json)
        values, passed = self.column(test.column), np.ones(self._items, bool)
        typed = {key: self._typed(values.name, column) for key, column in condition_columns([test]).items()}

        def with_any(chosen: np.ndarray) -> np.ndarray:
            return np.bincount(values.item_nums[chosen[values.codes]], minlength=self._items) > 0

        if wanted := list(condition_tests(test.model_copy(update={"none_of": None}), 0, typed)):
            passed &= with_any(np.logical_and.reduce(wanted))
        for unwanted in condition_tests(Condition(column=test.column, one_of=test.none_of), 0, typed):
            passed &= ~with_any(unwanted)
        return passed

    def _read(self, name: str) -> Values:
        assert self.table is not None
        column, nums = whole(self.table[name]), np.arange(self._items)
        coded = elements_of(column).dictionary_encode()
        nums, codes = (
            nums.repeat(lengths_of(column)) if is_list(column) else nums,
            coded.indices.fill_null(-1).to_numpy(),
        )
        present = np.append(_are_filled(coded.dictionary), False)[codes]
        return Values(name, coded.dictionary, nums[present], codes[present], self._items)

    def _parse(self, name: str, column: Column) -> pa.Array:
        distinct = self._values(name).distinct
        parsed = parse(distinct, replace(column, decimal=self._section.csv.decimal), "The items")
        if parsed.bad is not None:
            raise InputError(
                f"The items' column {name!r} holds {shown(distinct, int(parsed.bad.argmax()))}, so it cannot be tested "
                f"as a {column.kind}. Test it with `one_of` or `none_of`, or correct that value."
            )
        return parsed.values


def _are_filled(values: pa.Array) -> np.ndarray:
    """Empty text and NaN are no values, so the items that have them do not count as one brand."""
    return np.array([value == value and value != "" for value in values.to_pylist()], bool)
