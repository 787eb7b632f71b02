"""The raw columns of items that rules can test, and which items the item table has."""

from collections.abc import Mapping

import pyarrow as pa

from tiercel.formats.tables.entities import plain_table
from tiercel.formats.tables.event_columns import column_of
from tiercel.job.features import declared_features
from tiercel.job.schema import Job
from tiercel.values.columns import Column, plain_name

# Where the item table is the catalogue, this column is true for its items, and false or null for the others.
LISTED = "\0listed"
_PREFIX = "\0attribute "


def attribute_columns(job: Job) -> dict[str, Column]:
    """By a name that no feature can have. A column that is no feature is kept as text, since a rule says what it is."""
    if not (job.items and job.retrieval):
        return {}
    named = [*job.items.attributes, *(condition.column for condition in job.items.available)]
    columns = [Column(name, "text") for name in named]
    features = [f for f in declared_features(job) if f.table == "items" and f.role == "feature"]
    columns += [column_of(feature) for feature in features if feature.kind != "vector" and not feature.text]
    listed = {LISTED: Column(job.items.id, "id")} if job.items.table_is_catalogue else {}
    return {_PREFIX + plain_name(column.name): column for column in columns} | listed


def attribute_table(typed: pa.Table, columns: Mapping[str, Column]) -> pa.Table:
    """The `attribute_columns` of a table, as a bundle stores them: under the job's own names."""
    plain = plain_table(typed, columns)
    stored = {column.name: plain[name] for name, column in columns.items() if name != LISTED}
    return pa.table(stored | ({LISTED: plain[LISTED].is_valid()} if LISTED in columns else {}))
