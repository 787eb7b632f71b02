"""What the first rows of a table say about each of its columns."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tiercel.encoding.list_columns import whole
from tiercel.errors import InputError
from tiercel.formats.csv.dialect import detect_dialect
from tiercel.formats.detection import format_of, table_files
from tiercel.formats.files.listing import reading
from tiercel.formats.tables.source import Source
from tiercel.job.schema import Csv, Table, Time
from tiercel.values.arrow import decoded, is_list, list_lengths, matches
from tiercel.values.columns import Column, Kind
from tiercel.values.date_text import needs_day_order
from tiercel.values.parsing import parse, single_values

SAMPLE_ROWS = 200_000
SAMPLE_VALUES = 4_000_000
Shape = Literal["empty", "flag", "number", "date", "word", "list", "vector"]


@dataclass(frozen=True)
class Profile:
    name: str
    shape: Shape
    words: pa.Array  # the distinct values, as ids
    codes: np.ndarray  # each row's place in `words`; -1 for null
    numbers: np.ndarray | None = None  # with NaN for null
    separator: str | None = None
    day_order_unknown: bool = False

    @property
    def filled(self) -> int:
        return int((self.codes >= 0).sum())

    @property
    def known_numbers(self) -> np.ndarray:
        return np.zeros(0) if self.numbers is None else self.numbers[np.isfinite(self.numbers)]

    @property
    def is_whole(self) -> bool:
        return self.numbers is not None and bool((self.known_numbers % 1 == 0).all())

    @property
    def is_prose(self) -> bool:
        return self.shape == "word" and len(self.words) > self.filled / 2 and matches(self.words, " ").mean() > 0.5


@dataclass(frozen=True)
class TableProfile:
    path: str
    format: str
    has_header: bool
    columns: list[Profile]


def profile_table(path: str) -> TableProfile:
    options = Table()
    files = table_files(path, options)
    if format_of(files, options) == "csv":
        with reading(files[0].name):
            dialect = detect_dialect(files[0], options.csv)
        if dialect.names is None:
            options = Table(csv=Csv(columns=[f"c{number}" for number in range(1, dialect.width + 1)]))
    source = Source(path, options)
    names = [name for name in source.names if name]
    stored = source.match({name: Column(name, "text", optional=True) for name in names})
    columns = [_profile(name, array, source, stored) for name, array in _sample(source, names, stored).items()]
    return TableProfile(path, source.format, options.csv.columns is None, columns)


def _sample(source: Source, names: list[str], stored: dict[str, dict[str, str]]) -> dict[str, pa.Array]:
    limit = min(SAMPLE_ROWS, SAMPLE_VALUES // max(len(names), 1))
    chunks: dict[str, list[pa.Array]] = {name: [] for name in names}
    rows = 0
    for batch in (batch for file in source.files for batch in source.raw_batches(file, stored[file.path])):
        for name in names:
            chunks[name].append(decoded(single_values(batch.columns.get(name, pa.nulls(len(batch.numbers))))))
        if (rows := rows + len(batch.numbers)) >= limit:
            break
    if rows == 0:
        raise InputError(f"{source.name} has no rows to look at. Name a file that has some.")
    return {name: _joined(arrays).slice(0, limit) for name, arrays in chunks.items()}


def _joined(arrays: list[pa.Array]) -> pa.Array:
    """Files may store one column in different types; those that differ from the fullest count as null."""
    kind = max(arrays, key=lambda array: (is_list(array.type), len(array) - array.null_count)).type
    return whole(pa.chunked_array([a if a.type == kind else pa.nulls(len(a), kind) for a in arrays], kind))


def _read(array: pa.Array, kind: Kind, time: Time | None = None) -> pa.Array | None:
    try:
        parsed = parse(array, Column("", kind, time=time), "")
    except InputError:
        return None
    return parsed.values if parsed.bad is None else None


def _profile(name: str, array: pa.Array, source: Source, stored: dict[str, dict[str, str]]) -> Profile:
    profile = Profile(name, "empty", pa.array([], pa.string()), np.full(len(array), -1))
    if array.null_count == len(array):
        return profile
    if is_list(array.type):
        texts = [None if cell is None else str(cell) for cell in array.to_pylist()]
        return replace(_with_codes(profile, pa.array(texts)), shape=_list_shape(array))
    if (ids := _read(array, "id") or _read(array, "text")) is None:
        return profile
    profile = _with_codes(profile, ids)
    if len(profile.words) == 0:
        return profile
    if pa.types.is_temporal(array.type):
        return replace(profile, shape="date" if _read(array, "time") else "word")
    if (numbers := _read(array, "number")) and not matches(profile.words, r"^0\d").any():
        shape: Shape = "flag" if _read(array, "flag") else "number"
        return replace(profile, shape=shape, numbers=numbers.to_numpy(zero_copy_only=False))
    orders = (Time(column=name, day_first=order) for order in (False, True))
    if not numbers and any(_read(profile.words, "time", time) for time in orders):
        rule = source.time_rule(name, Column(name, "time"), stored)
        unknown = rule.day_first is None and bool(needs_day_order(profile.words).any())
        return replace(profile, shape="date", day_order_unknown=unknown)
    return _text_profile(profile)


def _with_codes(profile: Profile, ids: pa.Array) -> Profile:
    encoded = decoded(ids).dictionary_encode()
    codes = pc.fill_null(encoded.indices, -1).to_numpy()
    return replace(profile, words=encoded.dictionary.cast(pa.string()), codes=codes)


def _list_shape(lists: pa.Array) -> Shape:
    numbers = _read(lists.drop_null(), "vector")
    lengths = set() if numbers is None else set(list_lengths(numbers)) - {0}
    if numbers and len(lengths) == 1 and (np.nan_to_num(numbers.flatten().to_numpy(zero_copy_only=False)) % 1).any():
        return "vector"
    return "list" if _read(lists, "id_list") else "empty"


def _text_profile(profile: Profile) -> Profile:
    words = profile.words
    if matches(words, r"(?s)^\[.*\]$").mean() > 0.9:
        return replace(profile, shape=_list_shape(words))
    for separator in ("|", ";", ","):
        elements = pc.utf8_trim_whitespace(pc.split_pattern(words, separator).flatten())
        # The elements of a list recur, and the halves of a title with a comma in it do not.
        recur = len(pc.unique(elements)) <= len(elements) / 2 or separator == "|"
        if recur and len(elements) >= 1.2 * len(words):
            return replace(profile, shape="list", separator=separator)
    return replace(profile, shape="word")
