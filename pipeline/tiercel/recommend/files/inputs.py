"""Opens a caller's file: one laid out as the job's own files are, with or without a header, or an ordinary table.

No row is ever skipped as malformed, so that results line up with the input.
"""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import pyarrow as pa

from tiercel.bundle.contents import Bundle
from tiercel.errors import InputError
from tiercel.formats.merlin.decoding import for_scoring
from tiercel.formats.sql.results import UnfitQuery, is_queried
from tiercel.formats.tables.opening import OpenTable, open_table
from tiercel.formats.tables.source import Source
from tiercel.job.features import Owner
from tiercel.job.redaction import redact
from tiercel.job.schema import Csv, Events, Table
from tiercel.progress import say
from tiercel.recommend.caller_columns import id_column, spellings, unused_user_columns, user_columns
from tiercel.values.columns import Column, find_name, plain_name
from tiercel.values.parsing import id_text

AnyTable = TypeVar("AnyTable", bound=Table)
Matcher = Callable[[Sequence[str], str], dict[str, Column]]
"""Picks columns from a file's names, or raises InputError."""


def warn(text: str) -> None:
    """Tell the person who runs the command."""
    say(f"warning: {text}")


def open_events(bundle: Bundle, path: str, match: Matcher, scratch: Path) -> tuple[OpenTable, list[str]]:
    """As `open_input`, through the job's query. A file without the columns that it reads is taken for its result."""
    events = for_any_format(bundle.job.events).model_copy(update={"max_bad_rows": 0, "unfold": None})
    if not is_queried(path, events):
        return open_input(bundle, path, match, scratch)
    try:
        source = Source(path, events)
    except UnfitQuery as failure:
        try:
            return open_input(bundle, path, match, scratch)
        except InputError:
            raise failure from None
    columns = match(source.names, source.name)
    return open_table(path, columns, events, scratch), list(columns)


def for_any_format(table: AnyTable) -> AnyTable:
    """A file that a command is given says itself what format it has, which need not be that of the job's files."""
    return table.model_copy(update={"format": None, "sheet": None})


def open_input(
    bundle: Bundle, path: str, match: Matcher, scratch: Path, layouts: Sequence[Csv] = ()
) -> tuple[OpenTable, list[str]]:
    """The table and its columns' names. `layouts` are tried besides that of the job's events."""
    layouts = [*_event_layouts(bundle.job.events), *layouts]
    expected = [name for feature in bundle.features for name in spellings(bundle, feature)]
    header_words = {plain_name(name) for name in expected if not name.isdigit()}
    for csv in [*(csv.model_copy(update={"columns": None}) for csv in layouts), Csv(nulls=layouts[0].nulls)]:
        names: list[str] = []
        try:
            names = Source(path, Table(csv=csv), expected).names
            columns = match(names, redact(path))
        except InputError as failure:
            if header_words & {plain_name(name) for name in names}:
                raise  # a header that lacks a column must not be read as a row
            with_header = failure
        else:
            if bundle.job.events.format == "merlin":
                columns = for_scoring(path, columns, lambda name: bundle.encoder.vocabulary(name).values)
            return _open(path, columns, csv, scratch)
    without_header = []
    for csv in (csv for csv in layouts if csv.columns):
        try:
            return _open(path, match(Source(path, Table(csv=csv)).names, redact(path)), csv, scratch)
        except InputError as failure:
            without_header.append(failure)
    if names and without_header and str(without_header[0]) != str(with_header):
        raise InputError(f"{with_header} Nor is it laid out as the job's files are: {without_header[0]}")
    raise [*without_header, with_header][0]


def _event_layouts(events: Events) -> list[Csv]:
    """Rows that wait for a score often lack the label's column."""
    labels = {label.column for label in events.label}
    if not (events.csv.columns and labels):
        return [events.csv]
    unlabelled = [name for name in events.csv.columns if name not in labels]
    return [events.csv, events.csv.model_copy(update={"columns": unlabelled})]


def _open(path: str, columns: dict[str, Column], csv: Csv, scratch: Path) -> tuple[OpenTable, list[str]]:
    try:
        return open_table(path, columns, Table(csv=csv), scratch), list(columns)
    except InputError as failure:
        raise InputError(re.sub(r" [^.]*`max_bad_rows`[^.]*\.$", "", str(failure))) from None  # no remedy here


def open_ids(bundle: Bundle, path: str, owner: Owner, scratch: Path) -> OpenTable:
    """A file of users or items, which may also be a bare list of ids."""
    name, entity = bundle.ids[owner].name, getattr(bundle.job, owner)
    warnings: list[str] = []

    def match(names: Sequence[str], where: str) -> dict[str, Column]:
        # The rows of an events file describe moments in the past, not the user as of now.
        of_events = any(find_name(spelling, names, where) for spelling in spellings(bundle, bundle.ids["items"]))
        if owner == "items" or of_events:
            return {name: id_column(bundle, owner, names, where)}
        columns = user_columns(bundle, names, where)
        warnings[:] = unused_user_columns(bundle, names, columns, where)
        return columns

    try:
        table, _ = open_input(bundle, path, match, scratch, [entity.csv] if entity.has_table else [])
    except InputError:
        with suppress(InputError):
            table = open_table(path, {name: Column(name, "id")}, Table(csv=Csv(columns=[name])), scratch)
            if table.rows and _is_an_id(bundle, owner, id_text(table.pieces[0].read()[name])[:1]):
                return table
        raise
    for text in warnings:
        warn(text)
    return table


def _is_an_id(bundle: Bundle, owner: Owner, first_line: pa.Array) -> bool:
    """Whether a file's first line is an id, and not a header or a row of several columns."""
    text = first_line[0].as_py() or ""
    known = bundle.entities[owner].nums_of(first_line)[0] >= 0
    return known or bool(re.search(r"\d", text) and not re.search(r"[,;|\t]|::", text))
