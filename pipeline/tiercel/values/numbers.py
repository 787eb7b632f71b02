"""Numbers and yes-or-no labels, as programs and spreadsheets write them.

Arrow reads plain numbers. The rest are tidied for it here, because libraries either need to be told the locale or guess
at `1,234` value by value, where the column has to prove its decimal mark.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tiercel.values.arrow import Parsed, as_mask, is_text, matches, may_contain, null_where, without_null_words
from tiercel.values.ids import as_text

TRUE_WORDS = ("true", "t", "yes", "y")
FALSE_WORDS = ("false", "f", "no", "n")

_VALUES_GLANCED_AT = 1000
_PLAIN = r"^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
_WITH_POINT = r"^[-+]?(([1-9]\d{0,2}(,\d{2,3})*,\d{3}|\d+)(\.\d*)?|\.\d+)(e[-+]?\d+)?$"
_WITH_COMMA = r"^[-+]?(([1-9]\d{0,2}(\.\d{3})+|\d+)(,\d+)?|,\d+)(e[-+]?\d+)?$"
_SPACE = r"[ '\x{a0}\x{202f}\x{2009}\x{2019}]"
_TIDYING = (
    (r"\x{2212}", "-"),
    (r"\s*\p{Sc}[\s\x{a0}]*|[\s\x{a0}]*%$", ""),
    (r"^\((.*)\)$", r"-\1"),
    (r"^([\d.,]+)-$", r"-\1"),
    (rf"{_SPACE}(\d{{3}})\b", r"\1"),
    (rf"{_SPACE}+$", ""),
)


def parse_numbers(array: pa.Array, decimal: str | None = None) -> Parsed:
    """Floats. `decimal` is the decimal mark, where the job or another column has settled it."""
    if array.type in (pa.float32(), pa.float64()):
        return Parsed(array)
    if pa.types.is_decimal(array.type):
        # Through text, because Arrow's own cast can miss the nearest float, and 4.1 must pass `at_least: 4.1`.
        return Parsed(as_text(array).cast(pa.float64()))
    if not is_text(array.type):
        return Parsed(array.cast(pa.float64(), safe=False))
    text = array.cast(pa.string())
    if decimal != "," and not raises_doubt(text):
        try:
            return Parsed(text.cast(pa.float64()))
        except pa.ArrowInvalid:
            pass
    distinct = text.dictionary_encode()
    parsed = _from_text(without_null_words(distinct.dictionary), decimal)
    bad = None if parsed.bad is None else as_mask(pa.array(parsed.bad).take(distinct.indices))
    return Parsed(parsed.values.take(distinct.indices), bad, parsed.problem)


def parse_flags(array: pa.Array, decimal: str | None = None) -> Parsed:
    """0 or 1, as int8."""
    if pa.types.is_boolean(array.type):
        return Parsed(array.cast(pa.int8()))
    if pa.types.is_integer(array.type) and {*pc.min_max(array).as_py().values()} <= {0, 1, None}:
        return Parsed(array.cast(pa.int8()))
    parsed = parse_numbers(array, decimal)
    numbers = parsed.values.to_numpy(zero_copy_only=False)
    null = np.isnan(numbers)
    bad = ~null & (numbers != 0) & (numbers != 1)
    if parsed.bad is not None:
        bad |= parsed.bad
    problem = "is not 0/1, true/false or yes/no. For a rating, give the label `at_least` or `kind: regression`"
    return Parsed(pa.array((numbers == 1).astype(np.int8), mask=null | bad), bad if bad.any() else None, problem)


def raises_doubt(text: pa.Array) -> bool:
    """There is a comma; or `12` stands beside `2.500`, as where points mark thousands."""
    start = text.slice(0, _VALUES_GLANCED_AT)
    return may_contain(text, b",") or all(matches(start, sign).any() for sign in (r"^-?[1-9]\d*\.\d\d0$", r"^-?\d+$"))


def decimal_marks(text: pa.Array) -> set[str]:
    """The decimal marks that some value proves: `1,5` and `1.234,5` prove a comma, and `1,234` nothing."""
    text = _tidy(pc.unique(text))
    point, comma = matches(text, _WITH_POINT), matches(text, _WITH_COMMA)
    return {mark for mark, proof in ((".", point & ~comma), (",", comma & ~point)) if proof.any()}


def _tidy(text: pa.Array) -> pa.Array:
    text = pc.utf8_lower(pc.utf8_trim_whitespace(text))
    if matches(text, r"[\x{ff01}-\x{ff5e}]").any():  # full-width digits and signs
        text = pc.utf8_normalize(text, "NFKC")
    for pattern, replacement in _TIDYING:
        text = pc.replace_substring_regex(text, pattern, replacement)
    return text


def _from_text(original: pa.Array, decimal: str | None) -> Parsed:
    text = _tidy(original)
    for words, digit in ((TRUE_WORDS, "1"), (FALSE_WORDS, "0")):
        text = pc.if_else(pc.is_in(text, value_set=pa.array(words)), digit, text)
    point, comma = matches(text, _WITH_POINT), matches(text, _WITH_COMMA)
    marks = decimal_marks(text)
    mark = decimal or (min(marks) if len(marks) == 1 else None)
    doubtful = mark is None and raises_doubt(text)
    unsure = point & comma & matches(text, "[.,]") & doubtful
    by_comma = comma & (~point | (mark == ","))

    without_commas = pc.replace_substring(text, ",", "")
    swapped = pc.replace_substring(pc.replace_substring(text, ".", ""), ",", ".")
    text = pc.if_else(pa.array(by_comma), swapped, pc.if_else(pa.array(point), without_commas, text))
    unreadable = as_mask(text.is_valid()) & ~matches(text, _PLAIN)
    bad = unreadable | unsure
    numbers = pc.utf8_ltrim(null_where(text, bad), "+").cast(pa.float64())
    numbers = pc.divide(numbers, pa.array(np.where(matches(original, "%$"), 100.0, 1.0)))
    if not bad.any():
        return Parsed(numbers)
    if unsure[bad.argmax()]:
        return Parsed(numbers, bad, 'may have a decimal mark or a thousands mark. Set `csv.decimal` to "," or "."')
    return Parsed(numbers, bad, "is not a number. Correct it, or list it under `csv.nulls`")
