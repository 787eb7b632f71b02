"""The first rows of a table, as a profile of each column."""

import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from tiercel import progress
from tiercel.encoding.list_columns import whole
from tiercel.errors import InputError
from tiercel.formats import excel
from tiercel.formats.csv.dialect import detect_dialect
from tiercel.formats.databases.connecting import connect, is_database
from tiercel.formats.detection import format_of, table_files
from tiercel.formats.files.source_file import reading
from tiercel.formats.raw import RawBatch
from tiercel.formats.sql.results import no_query
from tiercel.formats.tables.source import Source
from tiercel.job.schema import Csv, Table
from tiercel.propose import groups
from tiercel.propose.column_profiles import Profile, profile_column
from tiercel.values.arrow import decoded, is_list
from tiercel.values.columns import Column, find_name, plain_name
from tiercel.values.parsing import single_values
from tiercel.values.times import settle_rule

SAMPLE_ROWS = 200_000
SAMPLE_VALUES = 1_500_000
SEARCH_SECONDS = 1.0  # for anything that lies beyond the sample
_POSITION = "\0position"


@dataclass(frozen=True)
class TableProfile:
    """A table's sample. `is_complete` says that it is all of the table."""

    path: str
    source: Source
    columns: list[Profile]
    is_complete: bool
    lists: frozenset[str]  # the columns that are stored as lists, even if of one element
    filled_by: str | None = None  # the column within whose values the `filled` ones were carried down
    filled: tuple[str, ...] = ()

    @property
    def takes_a_query(self) -> bool:
        """Whether a query could name its columns as the job does."""
        return self.has_header and self.source.format in ("csv", "excel")

    @property
    def has_header(self) -> bool:
        """If not, the columns are called `c1`, `c2` and so on."""
        return self.source.options.csv.columns is None


def database_tables(path: str) -> list[str]:
    """None for a path that is no database."""
    if not is_database(path):
        return []
    with closing(connect(path)) as database, database.explaining("read", "Check that you may"):
        return database.tables()


def profile_database(address: str, owner: str, name: str | None) -> TableProfile:
    """Of the table `name`, which may be left out if there is only one."""
    names = database_tables(address)
    if (found := names[0] if name is None and len(names) == 1 else name and find_name(name, names, address)) is None:
        option = "--table NAME" if owner == "events" else f"--{owner} NAME, in the database of the events"
        raise no_query(address, f"Choose the one of the {owner} with {option}")
    with closing(connect(address)) as database:
        source = Source(address, Table(database=address, query=f"SELECT * FROM {database.table_named(found)}"))
    return _profile(address, source, {name: Column(name, "text") for name in source.names})


def batches_for_a_while(source: Source, columns: Mapping[str, Column]) -> Iterator[RawBatch | None]:
    """From the table's start. The last is None if there was no time for the rest."""
    end = time.monotonic() + SEARCH_SECONDS
    for batch in source.batches(columns):
        yield batch
        if time.monotonic() > end or source.options.database:
            yield None
            return


def profile_table(path: str, owner: str, taken_sheets: Collection[str | None] = ()) -> TableProfile:
    """Of a workbook with several sheets, this takes the one named for the `owner`, or else the longest not taken."""
    if is_database(path):
        return profile_database(path, owner, None)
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
    table = _profile(path, source, {name: Column(name, "text") for name in source.names if name})
    if not table.takes_a_query or (sparse := groups.filled_down(table.columns)) is None:
        return table
    columns = [sparse[1].get(column.name, column) for column in table.columns]
    return replace(table, columns=columns, filled_by=sparse[0].name, filled=tuple(sparse[1]))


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
    batches = (own for own in batches_for_a_while(source, needed) if own and profile.name in own.columns)
    with reading(source.name):
        proven = settle_rule(None, (single_values(own.columns[profile.name]) for own in batches)).order.day_first
    return profile if proven is None else replace(profile, time_keys={"day_first": proven})
