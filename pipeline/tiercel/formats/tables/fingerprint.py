"""A key for a job's input files, made without reading them."""

from tiercel.formats.detection import table_files
from tiercel.job.features import tables_of
from tiercel.job.schema import Job, SplitPaths, Table
from tiercel.store.manifest import make_key


def paths_of(table: Table) -> list[str]:
    """None, one, or one for each split."""
    path = getattr(table, "path", None)
    paths = [path.train, path.valid, path.test] if isinstance(path, SplitPaths) else [path]
    return [path for path in paths if path]


def inputs_key(job: Job) -> str:
    """Changes when an input file is added, removed or rewritten."""
    tables = [table_files(path, table) for table in tables_of(job).values() for path in paths_of(table)]
    versions: list[object] = [[(file.name, file.size, file.version) for file in files] for files in tables]
    return make_key(versions + _merlin_versions(job) if job.events.format == "merlin" else versions)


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
