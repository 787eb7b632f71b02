"""Reading the user or item table: one row for each id."""

from pathlib import Path

import pyarrow as pa

from tiercel.errors import InputError
from tiercel.formats.tables.attributes import attribute_columns
from tiercel.formats.tables.entities import read_entities
from tiercel.formats.tables.event_columns import column_of
from tiercel.formats.tables.opening import OpenTable
from tiercel.job.features import features_of
from tiercel.job.redaction import redact
from tiercel.job.schema import Job
from tiercel.store.processed import TITLE
from tiercel.values.columns import Column


def read_side_table(job: Job, name: str, scratch: Path, path: str | None = None) -> tuple[pa.Table, OpenTable, int]:
    """The table with `_id`, where it was read from, and how many rows had no id. `path` stands in for the job's."""
    entity = getattr(job, name)
    columns = {f.name: column_of(f) for f in features_of(job) if f.table == name and f.role == "feature"}
    if title := getattr(entity, "title", None):
        columns[TITLE] = Column(title, "text")
    columns |= attribute_columns(job) if name == "items" else {}
    path = path or entity.path
    table, source, without_id = read_entities(path, columns, entity, scratch)
    if len(table) == 0:
        remedy = f"Check `{name}.path` and `{name}.id`"
        raise InputError(f"{redact(path)} has no row with an id in {entity.id!r}. {remedy}.")
    return table, source, without_id
