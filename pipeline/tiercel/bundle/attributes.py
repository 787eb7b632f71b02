"""The items' raw columns, and which items pass a condition on them."""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tiercel.encoding.list_columns import elements_of, is_list, lengths_of, whole
from tiercel.encoding.unicode import composed
from tiercel.errors import InputError
from tiercel.formats.tables.attributes import LISTED
from tiercel.formats.tables.conditions import BLANKS_REMEDY, MANY_BLANKS, condition_columns, condition_tests
from tiercel.job.schema import Condition, Items
from tiercel.values.arrow import as_mask, matches, null_where
from tiercel.values.columns import NAMES_SHOWN, Column, find_name
from tiercel.values.list_values import as_lists, list_separator, written_as_lists
from tiercel.values.parsing import parse, shown

_REMEMBERED_CONDITIONS = 128
_ONE_AMOUNT = r"^[^,;]*$|^\D{0,4}[\d. ]+(,\d{3})*[,.]\d+\D{0,4}$"  # whose commas part no elements


@dataclass(frozen=True)
class Values:
    """One column, as an entry for each value of each item. A null or an empty list has none."""

    name: str
    distinct: pa.Array
    joined: np.ndarray  # [distinct]: which are whole lists written as text, whose elements are values too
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
    def listed(self) -> np.ndarray | None:
        """[items]: which the item table has. None if that is all of them, or if the table is not the catalogue."""
        if self.table is None or LISTED not in self.table.column_names:
            return None
        listed = as_mask(whole(self.table[LISTED]))
        return None if listed.all() else listed

    @cached_property
    def available(self) -> np.ndarray | None:
        """[items]: which are in the catalogue and pass `items.available`. None if nothing can bar an item."""
        if not self._section.available:
            return self.listed
        passed = self.passing(self._section.available)
        return passed if self.listed is None else passed & self.listed

    def column(self, wanted: str) -> Values:
        """Raises InputError, with the nearest name, if there is no such column."""
        names = [name for name in self.table.column_names if name != LISTED] if self.table else []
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

    def check_available(self, source: str) -> list[str]:
        """Refuse a catalogue, read from `source`, that has nothing to recommend. Returns warnings of many blanks."""
        if self.available is not None and not self.available.any():
            columns = ", ".join(dict.fromkeys(repr(condition.column) for condition in self._section.available))
            raise InputError(f"No item of {source} passes `items.available`. Check {columns}, or loosen the condition.")
        listed, warnings = np.ones(self._items, bool) if self.listed is None else self.listed, []
        for test in self._section.available:
            are_blank = np.bincount(self.column(test.column).item_nums, minlength=self._items) == 0
            if (count := (listed & are_blank & ~self.passing([test])).sum()) > MANY_BLANKS * listed.sum():
                warnings.append(
                    f"{count:,} of {listed.sum():,} items ({count / listed.sum():.0%}) fail `items.available` only by "
                    f"having no value in {test.column!r}, and are never recommended. {BLANKS_REMEDY}"
                )
        return warnings

    def _test(self, condition_json: str) -> np.ndarray:
        test = Condition.model_validate_json(condition_json)
        values, passed = self.column(test.column), np.ones(self._items, bool)
        typed = {key: self._typed(values.name, column) for key, column in condition_columns({0: test}).items()}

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
        elements = elements_of(column)
        if column.type == pa.string() and name not in self._section.categorical:
            column, elements = _with_elements(column)
        coded = elements_of(column).dictionary_encode()
        nums, codes = (
            nums.repeat(lengths_of(column)) if is_list(column) else nums,
            coded.indices.fill_null(-1).to_numpy(),
        )
        present = np.append(_are_filled(coded.dictionary), False)[codes]
        joined = ~as_mask(pc.is_in(coded.dictionary, value_set=elements))
        return Values(name, coded.dictionary, joined, nums[present], codes[present], self._items)

    def _parse(self, name: str, column: Column) -> pa.Array:
        values = self._values(name)
        distinct = values.distinct if column.kind == "id" else null_where(values.distinct, values.joined)
        parsed = parse(distinct, replace(column, decimal=self._section.csv.decimal), "The items")
        if parsed.bad is not None:
            raise InputError(
                f"The items' column {name!r} holds {shown(distinct, int(parsed.bad.argmax()))}, so it cannot be tested "
                f"as a {column.kind}. Test it with `one_of` or `none_of`, or correct that value."
            )
        return parsed.values


def _with_elements(text: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Each cell as the list of its values, and all the elements. `a|b` may be a list or a name, so it has all three."""
    coded = composed(text).dictionary_encode()
    cells = coded.dictionary
    separator = list_separator(cells)
    if separator not in (";", ",") or matches(cells, _ONE_AMOUNT).all():
        separator = "|"
    lists = as_lists(cells, separator).values
    own = null_where(cells, written_as_lists(cells)).to_pylist()
    values = [list(dict.fromkeys([cell, *parts])) for cell, parts in zip(own, lists.to_pylist(), strict=True)]
    return pa.array(values, pa.list_(pa.string())).take(coded.indices), lists.flatten()


def _are_filled(values: pa.Array) -> np.ndarray:
    """Empty text and NaN are no values, so the items that have them do not count as one brand."""
    return np.array([value == value and value != "" for value in values.to_pylist()], bool)
