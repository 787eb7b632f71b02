"""The first rows of a table, as a profile of each column."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from tiercel import progress
from tiercel.encoding.list_columns import whole
from tiercel.errors import InputError
from tiercel.formats import excel
from tiercel.formats.csv.dialect import detect_dialect
from tiercel.formats.detection import format_of, table_files
from tiercel.formats.files.source_file import reading
from tiercel.formats.tables.source import Source
from tiercel.job.schema import Csv, Table
from tiercel.propose.column_profiles import Profile, profile_column
from tiercel.values.arrow import decoded, is_list
from tiercel.values.columns import Column, plain_name
from tiercel.values.parsing import single_values

SAMPLE_ROWS = 200_000
SAMPLE_VALUES = 4_000_000
_POSITION = "\0position"


@dataclass(frozen=True)
class TableProfile:
    """A table's sample. `is_complete` says that it is all of the table."""

    path: str
    source: Source
    columns: list[Profile]
    is_complete: bool
    lists: frozenset[str]  # the columns that are stored as lists, even if of one element

    @property
    def has_header(self) -> bool:
        """If not, the columns are called `c1`, `c2` and so on."""
        return self.source.options.csv.columns is None


def profile_table(path: str, owner: str, taken_sheets: Collection[str | None] = ()) -> TableProfile:
    """Of a workbook with several sheets, this takes the one named for the `owner`, or else the longest not taken."""
    options = Table()
    files = table_files(path, options)
    first, found = files[0], format_of(files, options)
    with reading(first.name):
        if found == "excel" and len(sizes := excel.sheet_sizes(first)) > 1:
            merits = {name: (plain_name(name) == owner, name not in taken_sheets, sizes[name]) for name in sizes}
            options = Table(sheet=max(merits, key=merits.__getitem__))
        dialect = detect_dialect(first, options.csv) if found == "csv" else None
        if found == "excel":
            dialect = excel.detect_dialect(excel.with_sheet(first, options, ()), options.csv)
    if dialect and dialect.names is None:
        names = [f"c{number}" for number in range(1, dialect.width + 1)]
        options = Table(sheet=options.sheet, csv=Csv(columns=names))
    source = Source(path, options)
    return _profile(path, source, {name: Column(name, "text") for name in source.names if name})


def unfolded_profile(table: TableProfile, name: str) -> TableProfile:
    """The table as it is with `unfold: name`."""
    inside = [column for column in table.columns if column.name == name or column.name.startswith(f"{name}.")]
    along = next(column for column in inside if column.name == name)
    columns = {_POSITION: Column(name, "position", along.separator)}
    for column in table.columns:
        if column.lengths is None or column.name == name:
            columns[column.name] = Column(column.name, "text")
        elif along.lengths is not None and np.array_equal(column.lengths, along.lengths):
            columns[column.name] = Column(column.name, "number")  # a value for each element
        else:
            columns[column.name] = Column(column.name, "id_list")
    if len(inside) > 1:
        del columns[name]  # its fields stand for it
    return _profile(table.path, table.source, columns)


def _profile(path: str, source: Source, columns: Mapping[str, Column]) -> TableProfile:
    names = [name for name in columns if name != _POSITION]
    limit = min(SAMPLE_ROWS, SAMPLE_VALUES // max(len(names), 1))
    chunks: dict[str, list[pa.Array]] = {name: [] for name in names}
    rows = 0
    for batch in source.batches(columns):
        for name in names:
            chunks[name].append(decoded(batch.columns.get(name, pa.nulls(len(batch.numbers)))))
        rows += len(batch.numbers)
        if rows > limit:
            break
    if rows == 0:
        raise InputError(f"{source.name} has no rows to look at. Name a file that has some.")
    lists = frozenset(name for name in names if any(is_list(array.type) for array in chunks[name]))
    profiles = []
    with progress.step("Looking at the columns", len(names), "columns") as advance:
        for name in names:
            profile = profile_column(name, decoded(single_values(_joined(chunks[name]).slice(0, limit))))
            profiles.append(_with_order_settled(profile, source, columns) if rows > limit else profile)
            advance(1)
    return TableProfile(path, source, profiles, rows <= limit, lists)


def _joined(arrays: list[pa.Array]) -> pa.Array:
    """Files may store one column in different types; those that differ from the fullest count as null."""
    kind = max(arrays, key=lambda array: (is_list(array.type), len(array) - array.null_count)).type
    alike = [array if array.type == kind else pa.nulls(len(array), kind) for array in arrays]
    return whole(pa.chunked_array(alike, kind))


def _with_order_settled(profile: Profile, source: Source, columns: Mapping[str, Column]) -> Profile:
    """A date after the sample may prove the order that those in it do not."""
    if not profile.time_keys or "day_first" not in profile.time_keys:
        return profile
    needed = {name: columns[name] for name in (_POSITION, profile.name) if name in columns}
    proven = source.time_rule(profile.name, needed).order.day_first
    return profile if proven is None else replace(profile, time_keys={"day_first": proven})
