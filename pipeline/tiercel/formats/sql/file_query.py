"""A job's query over files, which DuckDB runs."""

import glob
import json
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb

from tiercel.errors import InputError, TiercelError, disk_full
from tiercel.formats.databases.duck import MEMORY_LIMIT, check_only_reads, confine, copy_result, open_engine
from tiercel.formats.databases.interface import literal, reason_of
from tiercel.formats.files.source_file import is_url
from tiercel.formats.sql.results import UnfitQuery
from tiercel.formats.sql.views import Views
from tiercel.formats.tables.bad_rows import BadRows
from tiercel.formats.tables.source import Source
from tiercel.job.redaction import redact
from tiercel.job.schema import Table

# With no options of the user's, such a call means no more than the path does.
_PLAIN_CALL = re.compile(r"(?i)\bread_(?:csv|csv_auto|json|json_auto|ndjson)\(\s*('[^']+')\s*\)")


@dataclass(frozen=True)
class FileQuery:
    """A query, and the files that it names beside its table's own."""

    text: str
    reads_view: bool
    tables: dict[str, str]  # `FROM 'items.csv'`: each path as it is written, and where it leads
    others: list[str]  # the paths and globs that it gives to DuckDB's own functions

    @classmethod
    def of(cls, options: Table) -> "FileQuery":
        """Raises InputError if the table's query is no SELECT statement."""
        text, folder = _PLAIN_CALL.sub(r"\1", options.query or ""), Path(options.query_folder or ".").absolute()
        with _explaining(options), closing(open_engine()) as connection:
            check_only_reads(text)
            tree = json.loads(connection.execute("SELECT json_serialize_sql(?::VARCHAR)", [text]).fetchall()[0][0])
        nodes = list(_nodes(tree))
        names = {node["table_name"] for node in nodes if node.get("type") == "BASE_TABLE"}
        tables = {
            n: n if is_url(n) else str(folder / Path(n).expanduser()) for n in sorted(names) if re.search("[./]", n)
        }
        others = []
        calls = [node for node in nodes if re.fullmatch(r"read_\w+|\w+_scan", str(node.get("function_name")))]
        for written in {
            own for node in _nodes(calls) for key in ("text", "value") if isinstance(own := node.get(key), str)
        }:
            if _files_matching(pattern := str(Path(glob.escape(str(folder)), written))):
                text = text.replace(literal(written), literal(pattern))
                others.append(pattern)
        return cls(text, options.view.casefold() in map(str.casefold, names), tables, sorted(others))

    @property
    def other_files(self) -> list[str]:
        """Those that `others` match."""
        return [path for pattern in self.others for path in _files_matching(pattern)]

    def run(self, path: str, options: Table, folder: Path, bad_rows: BadRows, most_rows: int | None) -> list[Path]:
        """Write its result under `folder`. The files at `path` are the view."""
        with _explaining(options, path), closing(open_engine()) as connection:
            connection.execute(f"SET temp_directory = {literal(str(folder / 'spilled'))}")
            views = Views(connection, folder, bad_rows, most_rows)
            if self.reads_view:
                layout = Table(format=options.format, sheet=options.sheet, csv=options.csv)
                views.create(options.view, Source(path, layout, options.declared_columns), options.id_columns)
            for name, place in self.tables.items():
                views.create(name, Source(place, None), options.id_columns)
            confine(connection, folder, [*views.in_place, *self.others, *self.other_files])
            # So that `coalesce(user_id, device_id)` works even where one of the two happens to hold only digits.
            connection.execute("SET old_implicit_casting = true")
            return copy_result(connection, self.text, folder, most_rows)


def _files_matching(pattern: str) -> list[str]:
    return [path for path in sorted(glob.glob(pattern, recursive=True)) if Path(path).is_file()]  # noqa: PTH207


def _nodes(tree: Any) -> Iterator[dict[str, Any]]:
    if isinstance(tree, dict):
        yield tree
    for child in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        yield from _nodes(child)


@contextmanager
def _explaining(options: Table, path: str = "") -> Iterator[None]:
    try:
        yield
    except duckdb.InterruptException:
        raise KeyboardInterrupt from None
    except duckdb.Error as error:
        failure = f"The query of the {options.view} fails{path and f' on {redact(path)}'}: {reason_of(error)}."
        if isinstance(error, duckdb.OutOfMemoryException):
            raise TiercelError(f"{failure} It has {MEMORY_LIMIT} and the disk; run it beforehand instead.") from None
        if isinstance(error, duckdb.BinderException):
            raise UnfitQuery(f"{failure} Correct `query`; a name with spaces or dots goes in double quotes.") from None
        if isinstance(error, duckdb.PermissionException):
            raise InputError(f"{failure} Name a file that exists, as in FROM 'items.csv'.") from None
        raise disk_full(error) or InputError(
            f"{failure} Correct `query`; its table is called {options.view}."
        ) from None
