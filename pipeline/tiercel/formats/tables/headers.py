"""A job checked against its files' headers and its first events, before the costly steps."""

import pyarrow.compute as pc

from tiercel.errors import InputError
from tiercel.formats.tables.fingerprint import paths_of
from tiercel.formats.tables.source import Source
from tiercel.job.features import declared_features, tables_of
from tiercel.job.schema import POSITION, Job
from tiercel.values.arrow import decoded, is_list, is_text, list_lengths
from tiercel.values.columns import Column
from tiercel.values.ids import as_text
from tiercel.values.list_values import as_lists, list_separator
from tiercel.values.parsing import UNFOLD_REMEDY, shown, single_values

_CELLS_SAMPLED = 20_000


def columns_by_table(job: Job) -> dict[str, list[str]]:
    """Every column that the job names, under the table whose files must hold it."""
    events = job.events
    needed: dict[str, list[str]] = {owner: [] for owner, table in tables_of(job).items() if paths_of(table)}
    needed["events"] += [entity.id_in_events for entity in (job.users, job.items) if entity]
    parts = (events.unfold, events.time, *events.label, *events.where)
    needed["events"] += [part.column for part in parts if part and part.column != POSITION]
    for feature in declared_features(job):
        if feature.table in needed or feature.role != "id":
            needed.get(feature.table, needed["events"]).append(feature.column)
    if job.items and job.items.title:
        needed.get("items", needed["events"]).append(job.items.title)
    for owner, entity in (("users", job.users), ("items", job.items)):
        if entity and entity.long and entity.long.key:
            needed[owner] = [entity.id, entity.long.key]  # its features are named in its rows
        if entity and entity.long:
            needed[owner].append(entity.long.value)
    return needed


def check_headers(job: Job) -> list[tuple[str, Source]]:
    """Each table with its files. A missing file or column is an error, and so are lists in the item's column."""
    needed, sources = columns_by_table(job), []
    for owner, table in tables_of(job).items():
        for path in paths_of(table):
            source = Source(path, table, needed[owner])
            source.match({name: Column(name, "text") for name in needed[owner]})
            if owner == "events" and job.items:
                _refuse_lists_of_items(job, source, job.items.id_in_events)
            sources.append((str(owner), source))
    return sources


def _refuse_lists_of_items(job: Job, source: Source, name: str) -> None:
    """`a|b` could be one id, so it takes a sample of the column to tell."""
    columns = {"item": Column(name, "id")}
    if unfold := job.events.unfold:
        if unfold.separator:
            return
        columns["list"] = Column(unfold.column, "position")
    batch = next((batch for batch in source.batches(columns) if batch.numbers), None)
    if batch is None or "item" not in batch.columns:
        return
    cells, remedy = decoded(single_values(batch.columns["item"])), UNFOLD_REMEDY
    if is_text(cells.type):
        cells = pc.unique(as_text(cells.slice(0, _CELLS_SAMPLED)).drop_null())
        if (separator := list_separator(cells)) is None:
            return
        lengths = list_lengths(as_lists(cells, separator or None).values)
        if separator and (lengths.min() == lengths.max() < 4 or lengths.mean() < 1.5):
            return  # an id of several parts, such as `12|3`, or some titles with a comma
        if separator:
            remedy = f"{remedy} to `{{column: {name}, separator: {separator!r}}}`"
    elif is_list(cells.type):
        lengths = list_lengths(cells)
    else:
        return
    example = shown(cells, int(lengths.argmax()))
    raise InputError(f"{source.name}: the column {name!r} holds lists, such as {example}, not single ids. {remedy}.")
