"""Lists of ids and vectors: list columns, or text written as `a|b`, as JSON or as Python prints a list."""

import ast
import json
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tiercel.values.arrow import Parsed, as_mask, decoded, is_list, keep_elements, list_lengths, lists_of, matches
from tiercel.values.ids import as_text, parse_ids
from tiercel.values.limits import MAX_LIST_LENGTH
from tiercel.values.numbers import parse_numbers


def parse_id_lists(array: pa.Array, separator: str | None) -> Parsed:
    lists = Parsed(array) if is_list(array.type) else _split_ids(as_text(array), separator)
    return with_elements(lists, parse_ids(lists.values.flatten()))


def parse_vectors(array: pa.Array, separator: str | None) -> Parsed:
    if not is_list(array.type):
        text = pc.utf8_trim(as_text(array), "[]{}() \t\n")
        text = pc.if_else(pc.equal(text, ""), None, text)
        array = pc.split_pattern(text, separator) if separator else pc.split_pattern_regex(text, r"\s*[,;|]\s*|\s+")
    numbers = parse_numbers(decoded(array.flatten()))
    problem = "is not a list of numbers. Correct it, or set the column's `separator`"
    return with_elements(Parsed(array), Parsed(numbers.values.cast(pa.float32(), safe=False), numbers.bad, problem))


def with_elements(lists: Parsed, elements: Parsed) -> Parsed:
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


def _split_ids(text: pa.Array, separator: str | None) -> Parsed:
    text = pc.utf8_trim_whitespace(text)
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
