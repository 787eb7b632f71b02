"""Keys that tell when a job's inputs have changed."""

import re
from collections.abc import Iterator
from pathlib import Path

from tiercel.formats.databases.connecting import is_database
from tiercel.formats.detection import table_files
from tiercel.formats.files.source_file import SourceFile
from tiercel.formats.sql.results import result_of
from tiercel.job.features import all_tables
from tiercel.job.periods import DAY, clock_time
from tiercel.job.schema import Job, SplitPaths, Table
from tiercel.store.manifest import make_key, sha256_of

_READS_THE_CLOCK = re.compile(r"(?i)\b(now|today|age|ago)\s*\(|current_\w*(date|time)|localtime|transaction_time")


def paths_of(table: Table) -> list[str]:
    """None, one, or one for each split."""
    path = getattr(table, "location", None)
    paths = [path.train, path.valid, path.test] if isinstance(path, SplitPaths) else [path]
    return [path for path in paths if path]


def input_files(job: Job) -> Iterator[list[SourceFile]]:
    """Those of each path that is no database, and those that each query names."""
    for table in all_tables(job).values():
        yield from (table_files(path, table) for path in paths_of(table) if not _is_in_database(path, table))
        if table.query and not any(_is_in_database(path, table) for path in paths_of(table)):
            from tiercel.formats.sql.file_query import FileQuery  # Only such a job needs DuckDB.

            query = FileQuery.of(table)
            yield from (table_files(path, Table()) for path in (*query.tables.values(), *query.other_files))


def inputs_key(job: Job) -> str:
    """Changes when an input file is added, removed or rewritten. It reads none, and asks no database."""
    versions: list[object] = [[(file.name, file.size, file.version) for file in files] for files in input_files(job)]
    return make_key(versions + _merlin_versions(job) if job.events.format == "merlin" else versions)


def moment_key(job: Job) -> str | None:
    """For inputs that change while the files do not: a database's rows, and what depends on today's date.

    It runs such queries, so only preprocessing asks for it.
    """
    versions: list[object] = []
    for table in all_tables(job).values():
        for path in paths_of(table):
            if _is_in_database(path, table) or _READS_THE_CLOCK.search(table.query or ""):
                versions += [sha256_of(Path(file.path)) for file in result_of(path, table).files]
    if any(entity and entity.valid_from for entity in (job.users, job.items)):
        versions.append(clock_time() // DAY)
    return make_key(versions) if versions else None


def _is_in_database(path: str, table: Table) -> bool:
    return path == table.database or is_database(path)


def _merlin_versions(job: Job) -> list[object]:
    """The schema and the categories give the codes their meaning."""
    from tiercel.formats.merlin.categories import category_files
    from tiercel.formats.merlin.job_from_tags import training_files
    from tiercel.formats.merlin.stored_schema import merlin_columns, storage_of

    files = training_files(job)
    return [
        (column.name, column.last_code, [storage_of(files).ukey(path) for path in category_files(files, column)])
        for column in merlin_columns(files).values()
    ]
