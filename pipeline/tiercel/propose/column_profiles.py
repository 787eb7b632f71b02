"""What a sample of a column's values says about it."""

import re
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tiercel.errors import InputError
from tiercel.job.schema import Time
from tiercel.values.arrow import Parsed, decoded, is_list, list_lengths, matches
from tiercel.values.columns import Column, Kind
from tiercel.values.list_values import as_lists, list_separator
from tiercel.values.parsing import parse

Shape = Literal["empty", "flag", "number", "date", "word", "list", "vector"]
_TYPED_HEADER = re.compile(r"(?s)(.+):(token|token_seq|float|float_seq|int|integer|double|string|str)")
_MOSTLY = 0.9
_FIRST_LOOK = 200  # values; most columns are no dates, and these show it


@dataclass(frozen=True, eq=False)
class Profile:
    """One column of a sample."""

    name: str
    shape: Shape
    values: pa.Array  # as they were read
    words: pa.Array  # the distinct values, as ids
    codes: np.ndarray  # each row's place in `words`; -1 for null
    numbers: np.ndarray | None = None  # with NaN for null
    times: np.ndarray | None = None  # of dates, with NaN for null
    lengths: np.ndarray | None = None  # of lists
    separator: str | None = None
    stray: str | None = None  # a value that is no number, or no date, among many that are
    needs_decimal: bool = False  # its numbers, such as `1,234`, do not prove their decimal mark
    time_keys: dict[str, Any] | None = None  # the likeliest reading of dates that do not prove their order

    @property
    def bare_name(self) -> str:
        """Without the type that a header such as `rating:float` adds."""
        return _TYPED_HEADER.sub(r"\1", self.name) if self.declared_type else self.name

    @property
    def declared_type(self) -> str | None:
        """The `float` of `rating:float`."""
        typed = _TYPED_HEADER.fullmatch(self.name)
        return typed[2] if typed else None

    @property
    def filled(self) -> int:
        """How many rows are not null."""
        return int((self.codes >= 0).sum())

    @property
    def known_numbers(self) -> np.ndarray:
        """The finite numbers; none if the column holds something else."""
        return np.zeros(0) if self.numbers is None else self.numbers[np.isfinite(self.numbers)]

    @property
    def is_whole(self) -> bool:
        """Whether it holds whole numbers."""
        return self.numbers is not None and bool((self.known_numbers % 1 == 0).all())

    @property
    def is_prose(self) -> bool:
        """Whether it holds titles or sentences, most of which occur once."""
        return self.shape == "word" and len(self.words) > self.filled / 2 and matches(self.words, " ").mean() > 0.5

    def where(self, kept: np.ndarray) -> "Profile":
        """The column in the rows that a mask keeps."""
        return profile_column(self.name, self.values.filter(pa.array(kept)))


def profile_column(name: str, array: pa.Array) -> Profile:
    """Tries the value rules in turn, so that a job which declares what is found here can read the sample."""
    profile = Profile(name, "empty", array, pa.array([], pa.string()), np.full(len(array), -1))
    if array.null_count == len(array):
        return profile
    if is_list(array.type):
        texts = [None if cell is None else str(cell) for cell in array.to_pylist()]
        return _as_list(_with_codes(profile, pa.array(texts)), array, None)
    ids = _read(array, "id")
    if ids is None and _read(array, "number"):  # floats too large to be exact
        ids = _read(array, "text")
    if ids is None or ids.null_count == len(ids):
        return profile
    profile = replace(_with_codes(profile, ids), shape="word")
    if profile.declared_type in ("token", "string", "str"):
        return profile
    if profile.declared_type in ("token_seq", "float_seq"):
        lists = _as_list(profile, array, " ")
        return replace(lists, shape="list") if profile.declared_type == "token_seq" else lists
    if pa.types.is_temporal(array.type):
        return _as_date(profile, array) or profile
    if matches(profile.words, r"^0\d+$").any():  # a leading zero marks a code
        return profile
    return _as_number(profile, array) or _as_date(profile, array) or _as_text(profile, array)


def _parsed(array: pa.Array, kind: Kind, **details: Any) -> Parsed | None:
    try:
        return parse(array, Column("", kind, **details), "")
    except InputError:
        return None


def _read(array: pa.Array, kind: Kind, **details: Any) -> pa.Array | None:
    parsed = _parsed(array, kind, **details)
    return parsed.values if parsed and parsed.bad is None else None


def _floats(array: pa.Array) -> np.ndarray:
    return array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def _with_codes(profile: Profile, ids: pa.Array) -> Profile:
    encoded = decoded(ids).dictionary_encode()
    codes = pc.fill_null(encoded.indices, -1).to_numpy()
    return replace(profile, words=encoded.dictionary.cast(pa.string()), codes=codes)


def _as_number(profile: Profile, array: pa.Array) -> Profile | None:
    if numbers := _read(array, "number"):
        if numbers.null_count == len(numbers):
            return replace(profile, shape="empty")
        return replace(profile, shape="flag" if _read(array, "flag") else "number", numbers=_floats(numbers))
    if numbers := _read(array, "number", decimal="."):
        return replace(profile, shape="number", numbers=_floats(numbers), needs_decimal=True)
    return None


def _as_date(profile: Profile, array: pa.Array) -> Profile | None:
    first_look = profile.words.slice(0, _FIRST_LOOK)
    if not pa.types.is_temporal(array.type) and matches(first_look, r"\d.*\D.*\d").mean() < 0.5:
        return None
    spelling = re.match(r"\d\d([-/.])(?:\d\d|([A-Za-z]{3}))[-/.]\d\d\b", first_look[0].as_py())
    guesses: list[dict[str, Any]] = [{"day_first": True}, {"day_first": False}]
    if spelling:
        day = spelling[1].join(["%y", "%b" if spelling[2] else "%m", "%d"])
        guesses += [{"format": day + clock} for clock in ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", "T%H:%M:%S")]
    readings = []
    for keys in [{}, *guesses]:
        parsed = _parsed(array, "time", time=Time(column="", **keys))
        unread = 0 if parsed is None or parsed.bad is None else int(parsed.bad.sum())
        if parsed is None or unread > (1 - _MOSTLY) * profile.filled or parsed.values.null_count == len(array):
            continue
        times = _floats(parsed.values)
        stray = None if parsed.bad is None else str(array[int(parsed.bad.argmax())].as_py())
        found = replace(profile, shape="date", times=times, stray=stray, time_keys=keys or None)
        if not keys and not unread:
            return found
        # Of readings that fail equally often, a proven one is best, and then the one that scatters the dates least.
        readings.append(((unread, bool(keys), np.nanmax(times) - np.nanmin(times)), found))
    return min(readings, key=lambda reading: reading[0])[1] if readings else None


def _as_text(profile: Profile, array: pa.Array) -> Profile:
    words = profile.words
    separator = list_separator(words)
    if separator is None and len(pc.split_pattern(words, "|").flatten()) >= 1.2 * len(words):
        separator = "|"  # it has hardly any other use
    if separator is not None:
        return _as_list(profile, array, separator or None)
    if matches(words, r"^-?\d*\.\d+(e-?\d+)?([ ,;]+-?\d*\.?\d+(e-?\d+)?){2,}$").all():
        return _as_list(profile, array, None)
    numbers = _parsed(words, "number")
    if numbers and numbers.bad is not None and numbers.bad.sum() <= 3 and numbers.bad.mean() < 1 - _MOSTLY:
        return replace(profile, stray=words[int(numbers.bad.argmax())].as_py())
    return profile


def _as_list(profile: Profile, array: pa.Array, separator: str | None) -> Profile:
    if vectors := _read(array, "vector", separator=separator):
        lengths = list_lengths(vectors)
        has_fractions = (np.nan_to_num(_floats(vectors.flatten())) % 1).any()
        if len(set(lengths) - {0}) == 1 and has_fractions:
            return replace(profile, shape="vector", lengths=lengths)
    ids = _read(array, "id_list", separator=separator)
    if ids is None or matches(decoded(ids.flatten()).cast(pa.string()), r'^\{"').any():  # objects are no ids
        return replace(profile, shape="empty")
    return replace(profile, shape="list", separator=separator, lengths=list_lengths(as_lists(array, separator).values))
