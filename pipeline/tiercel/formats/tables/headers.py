"""A job checked against its files' headers and first rows, before the costly steps."""

from itertools import combinations

import pyarrow as pa
import pyarrow.compute as pc

from tiercel.errors import InputError
from tiercel.formats.files.copies import shared_file
from tiercel.formats.files.source_file import notice
from tiercel.formats.tables.attributes import attribute_columns
from tiercel.formats.tables.fingerprint import paths_of
from tiercel.formats.tables.lookups import lookup_columns
from tiercel.formats.tables.source import Source
from tiercel.job.features import all_tables, declared_features
from tiercel.job.schema import POSITION, Job
from tiercel.values.arrow import decoded, is_list, is_text, list_lengths
from tiercel.values.columns import Column
from tiercel.values.ids import as_text
from tiercel.values.limits import MAX_ID_BYTES
from tiercel.values.list_values import as_lists, list_separator
from tiercel.values.parsing import UNFOLD_REMEDY, shown, single_values

_CELLS_SAMPLED = 5_000


def columns_by_table(job: Job) -> dict[str, list[str]]:
    """Every column that the job names, under the table whose files must hold it."""
    events = job.events
    needed: dict[str, list[str]] = {owner: [] for owner, table in all_tables(job).items() if paths_of(table)}
    needed["events"] += [entity.id_in_events for entity in (job.users, job.items) if entity]
    parts = (events.unfold, events.time, events.type, events.weight, *events.label, *events.where)
    needed["events"] += [part.column for part in parts if part and part.column != POSITION]
    needed["events"] += [events.session] if events.session else []
    for feature in declared_features(job):
        if feature.table in needed or feature.role != "id":
            needed.get(feature.source or feature.table, needed["events"]).append(feature.column)
    needed["events"] += [job.ranking.sample_weight] if job.ranking and job.ranking.sample_weight else []
    for name, table in all_tables(job).items():
        if name in needed:
            needed[name] += [column.name for column in lookup_columns(job, name).values()]
            needed[name] += [own.column for key in ("valid_from", "valid_to") if (own := getattr(table, key, None))]
            needed[name] += getattr(table, "keys", ())
    if job.items and job.items.title:
        needed.get("items", needed["events"]).append(job.items.title)
    needed.get("items", needed["events"]).extend(column.name for column in attribute_columns(job).values())
    for owner, entity in (("users", job.users), ("items", job.items)):
        if entity and entity.long and entity.long.key:
            needed[owner] = [entity.id, entity.long.key]  # its features are named in its rows
        if entity and entity.long:
            needed[owner].append(entity.long.value)
    return {owner: list(dict.fromkeys(names)) for owner, names in needed.items()}


def check_headers(job: Job) -> list[tuple[str, Source]]:
    """Each table with its files. A missing file or column is an error, and so are lists in a column of ids."""
    needed, sources = columns_by_table(job), []
    for owner, table in all_tables(job).items():
        for path in paths_of(table):
            source = Source(path, table, needed[owner])
            source.match({name: Column(name, "text") for name in needed[owner]})
            _look_for_lists(job, owner, source, needed[owner])
            sources.append((str(owner), source))
    _check_splits_apart([source for owner, source in sources if owner == "events"])
    return sources


def _check_splits_apart(splits: list[Source]) -> None:
    """A folder of training events may well hold the test file too."""
    for earlier, later in combinations(splits, 2):
        if shared := shared_file(earlier.files, later.files):
            raise InputError(
                f"{shared.name} is held out, but {earlier.name} holds the same file, so the model would be judged on "
                "events that it has met. Give each split under `events.path` files of its own."
            )


def _look_for_lists(job: Job, owner: str, source: Source, names: list[str]) -> None:
    """`a|b` could be one id, so it takes a sample of the column to tell. A list may be meant as one category."""
    ids = [entity.id_in_events for entity in (job.users, job.items) if entity and owner == "events"]
    categories = {name for table in all_tables(job).values() for name in table.categorical}
    columns = {name: Column(name, "id") for name in names if name in ids or name in categories}
    if not columns:
        return
    if owner == "events" and (unfold := job.events.unfold):
        columns[POSITION] = Column(unfold.column, "position", unfold.separator)
    batch = next((batch for batch in source.batches(columns) if batch.numbers), None)
    for name, array in batch.columns.items() if batch else ():
        if (found := _list_among(array, name in ids)) is None:
            continue
        example, separator = found
        if name in ids:
            value = f" to `{{column: {name}, separator: {separator!r}}}`" if separator else ""
            problem = f"the column {name!r} holds lists, such as {example}, not single ids"
            raise InputError(f"{source.name}: {problem}. {UNFOLD_REMEDY}{value}.")
        remedy = "To use their elements, declare it under `multi_hot`"
        notice(source.files[0], name, f"has lists in {name!r}, such as {example}. Each is one category. {remedy}.")


def _list_among(array: pa.Array, is_id: bool) -> tuple[str, str] | None:
    """An example and its separator, if the column holds lists. Reading refuses stored lists as categories."""
    cells = decoded(single_values(array.slice(0, _CELLS_SAMPLED)))
    if is_list(cells.type) and is_id:
        return shown(cells, int(list_lengths(cells).argmax())), ""
    if not is_text(cells.type):
        return None
    cells = as_text(cells)
    cells = pc.unique(cells.filter(pc.less_equal(pc.binary_length(cells), MAX_ID_BYTES)))
    if (separator := list_separator(cells)) is None:
        return None
    lengths = list_lengths(as_lists(cells, separator or None).values)
    if separator and (lengths.min() == lengths.max() < 4 or lengths.mean() < 1.5):
        return None  # an id of several parts, such as `12|3`, or some titles with a comma
    return shown(cells, int(lengths.argmax())), separator
