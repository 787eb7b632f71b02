"""A query runs once, into Parquet files, which are then read as any others are."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow.parquet as pq

from tiercel import progress
from tiercel.errors import InputError
from tiercel.formats.databases.connecting import connect, is_database
from tiercel.formats.databases.interface import Database
from tiercel.formats.files.source_file import SourceFile
from tiercel.formats.tables.bad_rows import BadRows
from tiercel.job.redaction import redact
from tiercel.job.schema import Events, Table
from tiercel.values.columns import NAMES_SHOWN

FIRST_ROWS = 220_000


class UnfitQuery(InputError):
    """The query names columns that its table lacks."""


@dataclass(frozen=True)
class Result:
    """One query's rows, and those of its input that were malformed."""

    files: list[SourceFile]
    bad_rows: BadRows


@dataclass
class Results:
    """Those of one command. All queries on a database share a connection, and so a snapshot."""

    folder: Path
    most_rows: int | None
    query: str | None = None  # in place of the job's, for events in a database
    _found: dict[tuple[str, str | None, str], Result] = field(default_factory=dict)
    _databases: dict[str, Database] = field(default_factory=dict)

    def of(self, path: str, options: Table) -> Result:
        """Runs the table's query, unless that has been done."""
        key = path, options.query, options.view
        if key not in self._found:
            self.folder.mkdir(parents=True, exist_ok=True)
            folder = Path(tempfile.mkdtemp(prefix="query-", dir=self.folder)).resolve()
            bad_rows = BadRows(options.max_bad_rows, folder / "bad-rows.jsonl")
            with progress.waiting(lambda: f"Running the query of the {options.view}"):
                paths = self._run(path, options, folder, bad_rows)
            for copied in (own for own in folder.iterdir() if own.is_dir()):
                shutil.rmtree(copied)
            self._found[key] = Result(list(_as_files(paths, f"the query on {redact(path)}")), bad_rows)
        return self._found[key]

    def disconnect(self) -> None:
        """A snapshot that stays open keeps a database from tidying up."""
        while self._databases:
            self._databases.popitem()[1].close()

    def _run(self, path: str, options: Table, folder: Path, bad_rows: BadRows) -> list[Path]:
        if path != options.database and not is_database(path):
            from tiercel.formats.sql.file_query import FileQuery  # It reads its tables through `Source`.

            return FileQuery.of(options).run(path, options, folder, bad_rows, self.most_rows)
        if (query := (self.query if isinstance(options, Events) else None) or options.query) is None:
            raise no_query(path, "Say which rows are meant, with `query` in the job or --query for a command's events")
        if path not in self._databases:
            self._databases[path] = connect(path)
        with self._databases[path].explaining(
            f"run the query of the {options.view} on", "Correct `query`; it may only read"
        ):
            return self._databases[path].extract(query, folder, self.most_rows)


_open: list[Results] = []


@contextmanager
def query_results(
    folder: Path | None = None, first_rows_only: bool = False, query: str | None = None
) -> Iterator[Results]:
    """Queries may run in this block. They spill into `folder`, or a temporary one, and leave their results there."""
    with ExitStack() as stack:
        place = folder or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tiercel-query-")))
        _open.append(results := Results(place, FIRST_ROWS if first_rows_only else None, query))
        stack.callback(_open.pop)
        stack.callback(results.disconnect)
        yield results


def is_queried(path: str, options: Table) -> bool:
    """A file that stands in for a database's table already holds the query's result."""
    return path == options.database or is_database(path) or (options.query is not None and not options.database)


def result_of(path: str, options: Table) -> Result:
    """Within `query_results`."""
    return _open[-1].of(path, options)


def no_query(address: str, remedy: str) -> InputError:
    """The error for a database that is given where a table is needed. It lists the tables."""
    with closing(connect(address)) as database, database.explaining("read", "Check that you may"):
        names = database.tables()
    listed = ", ".join(repr(name[:63]) for name in names[: 5 * NAMES_SHOWN]) + ", ..." * (len(names) > 5 * NAMES_SHOWN)
    return InputError(
        f"{redact(address)} is a database, with {f'the tables {listed}' if names else 'no table'}. {remedy}."
    )


def _as_files(paths: list[Path], name: str) -> Iterator[SourceFile]:
    rows = 0
    for path in paths:
        yield SourceFile(str(path), f"{name}, after row {rows:,}" if rows else name, path.stat().st_size, str(path))
        rows += pq.read_metadata(path).num_rows
