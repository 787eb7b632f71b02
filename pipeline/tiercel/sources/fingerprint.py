"""A key for a job's input files, made without reading them."""

from tiercel.job.features import tables_of
from tiercel.job.schema import Job, SplitPaths, Table
from tiercel.sources.formats import table_files
from tiercel.store.manifest import make_key


def paths_of(table: Table) -> list[str]:
    path = getattr(table, "path", None)
    paths = [path.train, path.valid, path.test] if isinstance(path, SplitPaths) else [path]
    return [path for path in paths if path]


def inputs_key(job: Job) -> str:
    """Changes when an input file is added, removed or rewritten."""
    tables = [table_files(path, table) for table in tables_of(job).values() for path in paths_of(table)]
    return make_key([[(file.name, file.size, file.version) for file in files] for files in tables])
