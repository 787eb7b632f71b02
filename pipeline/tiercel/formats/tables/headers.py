"""A job checked against its files' headers, before any row is read."""

from tiercel.formats.tables.fingerprint import paths_of
from tiercel.formats.tables.source import Source
from tiercel.job.features import declared_features, tables_of
from tiercel.job.schema import Job
from tiercel.values.columns import Column


def columns_by_table(job: Job) -> dict[str, list[str]]:
    """Every column that the job names, under the table whose files must hold it."""
    events = job.events
    needed: dict[str, list[str]] = {owner: [] for owner, table in tables_of(job).items() if paths_of(table)}
    needed["events"] += [entity.id_in_events for entity in (job.users, job.items) if entity]
    needed["events"] += [part.column for part in (events.time, *events.label, *events.where) if part]
    for feature in declared_features(job):
        if feature.table in needed or feature.role != "id":
            needed.get(feature.table, needed["events"]).append(feature.column)
    if job.items and job.items.title:
        needed.get("items", needed["events"]).append(job.items.title)
    return needed


def check_headers(job: Job) -> list[tuple[str, Source]]:
    """Each table with its files. A missing file or column is an error."""
    needed, sources = columns_by_table(job), []
    for owner, table in tables_of(job).items():
        for path in paths_of(table):
            source = Source(path, table, needed[owner])
            source.match({name: Column(name, "text") for name in needed[owner]})
            sources.append((str(owner), source))
    return sources
