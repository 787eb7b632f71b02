"""Which table has each column that an aggregate names."""

from functools import cache

from tiercel.formats.tables.fingerprint import paths_of
from tiercel.formats.tables.lookups import label_named
from tiercel.formats.tables.source import Source
from tiercel.job.aggregates import with_aggregates
from tiercel.job.features import KINDS, all_tables
from tiercel.job.schema import Aggregate, Job
from tiercel.values.columns import plain_name


def with_columns_located(job: Job) -> Job:
    """The job with every aggregate's `tables` filled in, and its ids spelt as the events spell them.

    A key belongs to the table that declares it as a feature. Otherwise a column is the events', if they have it.
    """
    if not job.events.aggregates:
        return job
    tables = {name: table for name, table in all_tables(job).items() if paths_of(table)}
    order = sorted(tables, key=lambda name: {"events": 0, "items": 1, "users": 2}.get(name, 3))
    entities = [entity for entity in (job.users, job.items) if entity]
    ids = {plain_name(name): entity.id_in_events for entity in entities for name in (entity.id, entity.id_in_events)}

    @cache
    def header(name: str) -> set[str]:
        return set(map(plain_name, Source(paths_of(tables[name])[0], tables[name]).names))

    def table_of(column: str, is_key: bool) -> str:
        wanted = plain_name(column)
        if wanted in ids or label_named(job, column):
            return "events"
        declaring = [n for n in order if any(wanted in map(plain_name, getattr(tables[n], kind)) for kind in KINDS)]
        if is_key and declaring:
            return declaring[0]
        return next((name for name in order if name in declaring or wanted in header(name)), "events")

    def located(own: Aggregate) -> Aggregate:
        by = [column if column in own.tables else ids.get(plain_name(column), column) for column in own.by]
        others = [column for column in own.columns if column not in own.by]
        found = {column: table_of(column, column in by) for column in (*by, *others) if column not in own.tables}
        return own.model_copy(update={"by": by, "tables": found | own.tables})

    return with_aggregates(job, {name: located(own) for name, own in job.events.aggregates.items()})
