"""Lists of ids and vectors: list columns, or text written as `a|b`, as JSON or as Python prints a list."""

import ast
import json
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tiercel.values.arrow import (
    Parsed,
    as_mask,
    decoded,
    is_list,
    keep_elements,
    list_lengths,
    lists_of,
    matches,
    may_contain,
)
from tiercel.values.ids import as_text, parse_ids
from tiercel.values.limits import MAX_LIST_LENGTH
from tiercel.values.numbers import parse_numbers

_BRACKETED_LIST = r"""(?s)^\[\s*([-\d.\s]*|['"{\[].*|[^\[\]]*,[^\[\]]*)\]$"""
_BRACED_LIST = r"""^(\{[^{}:]*\}|\((['"\d][^()]*)?\))$"""
_DATE_OR_AMOUNTS = (
    r"(?i)\b(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?,? +\d|\d[-/.]\d\d?[-/.]\d|\d:\d\d:\d\d"
    r"|\d,000\b|\d,\d+\D{0,3} ?(-|\x{2013}|\.\.|to|~) ?\D{0,3}\d"
)


def parse_id_lists(array: pa.Array, separator: str | None) -> Parsed:
    """A list of ids for each row."""
    lists = as_lists(array, separator)
    return with_elements(lists, parse_ids(lists.values.flatten()))


def parse_vectors(array: pa.Array, separator: str | None) -> Parsed:
    """A list of float32 for each row."""
    if not is_list(array.type):
        text = pc.utf8_trim(as_text(array), "[]{}() \t\n")
        text = pc.if_else(pc.equal(text, ""), None, text)
        array = pc.split_pattern(text, separator) if separator else pc.split_pattern_regex(text, r"\s*[,;|]\s*|\s+")
    numbers = parse_numbers(decoded(array.flatten()))
    problem = "is not a list of numbers. Correct it, or set the column's `separator`"
    return with_elements(Parsed(array), Parsed(numbers.values.cast(pa.float32(), safe=False), numbers.bad, problem))


def with_elements(lists: Parsed, elements: Parsed) -> Parsed:
    """The lists with their elements replaced by typed ones. A list is bad if one of its elements is."""
    lengths = list_lengths(lists.values)
    values = lists_of(lengths, elements.values, as_mask(lists.values.is_null()))
    if lengths.max(initial=0) > MAX_LIST_LENGTH:
        return Parsed(
            values, lengths > MAX_LIST_LENGTH, f"has over {MAX_LIST_LENGTH:,} elements, the limit. Shorten it"
        )
    if elements.bad is None:
        return lists._replace(values=values)
    bad = np.zeros(len(values), bool) if lists.bad is None else lists.bad.copy()
    bad[np.repeat(np.arange(len(values)), lengths)[elements.bad]] = True
    return Parsed(values, bad, elements.problem)


def as_lists(array: pa.Array, separator: str | None) -> Parsed:
    """A list column as it is, or text split into lists of text."""
    if is_list(array.type):
        return Parsed(array)
    text = pc.utf8_trim_whitespace(as_text(array))
    if _are_braced_lists(text):
        text = pc.replace_substring_regex(text, r"(?s)^.(.*).$", r"[\1]")
    bracketed = matches(text, r"(?s)^\[.*\]$")
    plain = pc.if_else(pa.array(bracketed), None, text)
    lists = _trimmed(pc.split_pattern(plain, separator or "|"))
    if bracketed.any():
        cells = [_bracketed_list(cell, separator or "|") for cell in text.filter(pa.array(bracketed)).to_pylist()]
        rows = np.where(bracketed, len(text) + np.cumsum(bracketed) - 1, np.arange(len(text)))
        lists = pa.concat_arrays([lists, pa.array(cells, lists.type)]).take(rows)
    if separator is None and not matches(plain, r"\|").any() and (unsure := matches(plain, "[,;]")).any():
        return Parsed(lists, unsure, "may be one element or several. Set the column's `separator`")
    return Parsed(lists)


def written_out(lists: pa.Array) -> pa.Array:
    """A list column as the JSON text that `as_lists` reads back."""
    elements = pc.replace_substring_regex(as_text(lists.flatten()), r'["\\]', r"\\\0")
    joined = pc.binary_join(keep_elements(lists, elements, as_mask(elements.is_valid())), '","')
    return pc.binary_join_element_wise('["', joined, '"]', "")


def written_as_lists(ids: pa.Array) -> np.ndarray:
    """Which of these single ids are in fact lists in brackets. `[deleted]` is an id."""
    words = ids.dictionary if pa.types.is_dictionary(ids.type) else ids
    if words.type != pa.string() or not may_contain(words, b"["):
        return np.zeros(len(ids), bool)
    return matches(decoded(ids), _BRACKETED_LIST)


def list_separator(cells: pa.Array) -> str | None:
    """What separates the elements, if a column's distinct `cells` are lists; "" for lists in brackets.

    A list's elements recur, at any place in it. The parts of a title, a date, `Portland, OR` or `1,000-2,000` do not.
    """
    if len(cells) == 0:
        return None
    if written_as_lists(cells).mean() > 0.5 or _are_braced_lists(cells):
        return ""
    for separator in ("|", ";", ",", " "):
        if separator in ", " and matches(cells, _DATE_OR_AMOUNTS).mean() > 0.3:
            break
        lists = _trimmed(pc.split_pattern(cells, separator))
        elements, lengths = lists.flatten(), list_lengths(lists)
        if len(elements) < 1.2 * len(cells):
            continue
        are_ids = matches(elements, r"^[\w-]*\d[\w-]*$").mean() > 0.9
        if are_ids and len(np.unique(lengths)) > 2:
            return separator
        if len(pc.unique(elements)) > 0.8 * len(elements):
            continue
        is_first = np.zeros(len(elements), bool)
        is_first[(lengths.cumsum() - lengths)[lengths > 0]] = True
        firsts, others = (pc.unique(elements.filter(pa.array(side))) for side in (is_first, ~is_first))
        moves = pc.is_in(firsts, value_set=others).true_count > 0.3 * min(len(firsts), len(others))
        # The words of sentences recur and move too, so between spaces only ids with a digit count.
        if moves and (separator != " " or are_ids):
            return separator
    return None


def _are_braced_lists(text: pa.Array) -> bool:
    """PostgreSQL's `{a,b}`, and Python's sets and tuples. One cell cannot tell: `(no genres listed)` is no list."""
    if not (may_contain(text, b"{") or may_contain(text, b"(")):
        return False
    cells = text.drop_null()
    return bool(matches(cells, _BRACED_LIST).all() and may_contain(cells, b","))


def _trimmed(lists: pa.Array) -> pa.Array:
    """`a| b|` is `a` and `b`."""
    elements = pc.utf8_trim_whitespace(lists.flatten())
    return keep_elements(lists, elements, as_mask(pc.not_equal(elements, "")))


def _bracketed_list(cell: str, separator: str) -> list[str | None]:
    try:
        elements = json.loads(cell, parse_int=str, parse_float=str, parse_constant=lambda _: None)
        return [item if item is None or isinstance(item, str) else json.dumps(item) for item in elements]
    except (ValueError, RecursionError):
        pass
    inner = cell[1:-1].strip()
    if inner[:1] in ("'", '"'):
        # Python's and NumPy's spellings. The second has no commas, so the strings are taken one by one.
        tokens = re.findall(r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*\"""", inner)
        try:
            return [ast.literal_eval(token) for token in tokens]
        except (ValueError, SyntaxError):
            pass
    if "]" in inner:
        words = cell.split(separator)  # `[a]|[b]`: the brackets belong to the elements
    elif re.fullmatch(r"[-\d.\s]+", inner):
        words = inner.split()
    else:
        words = inner.split(separator if separator in inner else ",")
    return [word.strip() for word in words if word.strip()]
