"""DuckDB: a database file, or the engine that runs a query over other files."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from tiercel.errors import InputError
from tiercel.formats.databases.connecting import file_of
from tiercel.formats.databases.interface import Database, TableName, as_subquery, check_names, literal

MEMORY_LIMIT = "768MB"  # beyond which it spills
_SETTINGS = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "memory_limit": MEMORY_LIMIT,
}
_KEEPS_ORDER = re.compile(r"\w*SCAN|READ_(PARQUET|JSON)|PROJECTION|FILTER|STREAMING_LIMIT")


def open_engine(path: str = ":memory:", read_only: bool = False) -> duckdb.DuckDBPyConnection:
    """A connection that downloads nothing, and takes times without a zone for UTC."""
    connection = duckdb.connect(path, read_only, _SETTINGS)  # type: ignore[arg-type]
    connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
    return connection


def confine(connection: duckdb.DuckDBPyConnection, folder: Path, files: Iterable[str] = ()) -> None:
    """From now on it spills into `folder`, and opens nothing but what is in there and the `files`."""
    connection.execute(f"SET temp_directory = {literal(str(folder / 'spilled'))}")
    connection.execute(f"SET allowed_directories = [{literal(str(folder))}]")
    connection.execute(f"SET allowed_paths = [{', '.join(map(literal, files))}]")
    connection.execute("SET enable_external_access = false")


def check_only_reads(query: str) -> None:
    """Refuse anything but one SELECT."""
    if [statement.type for statement in duckdb.extract_statements(query)] != [duckdb.StatementType.SELECT]:
        raise InputError("A `query` may only read: it has to be one SELECT statement. Remove any other.")


def copy_result(connection: duckdb.DuckDBPyConnection, query: str, folder: Path, most_rows: int | None) -> list[Path]:
    """Threads would give a join's or a group's rows in another order each time, so such a query gets only one."""
    check_only_reads(query)
    check_names([row[0] for row in connection.execute(f"DESCRIBE {query}").fetchall()])
    query, path = as_subquery(query, most_rows), folder / "result.parquet"
    steps = re.findall(r'"name": "(\w+)', connection.execute(f"EXPLAIN (FORMAT json) {query}").fetchall()[0][1])
    connection.execute("RESET threads" if all(map(_KEEPS_ORDER.fullmatch, steps)) else "SET threads = 1")
    connection.execute(f"COPY ({query}) TO {literal(str(path))} (FORMAT parquet, USE_TMP_FILE false)")
    return [path]


class DuckDbFile(Database):
    """DuckDB lets a file have one writer, or else any number of readers."""

    kind = "duckdb"
    types = {"string": "VARCHAR", "int64": "BIGINT", "double": "DOUBLE"}  # noqa: RUF012

    def __init__(self, address: str, writable: bool) -> None:
        super().__init__(address, writable)
        path, self._is_confined = file_of(address, must_exist=not writable), False
        with self.explaining("open", "Check that it is a DuckDB file, and that no other program has it open"):
            self._connection = open_engine(str(path), not writable)

    def execute(self, statement: str, values: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
        return self._connection.execute(statement, values).fetchall()

    def extract(self, query: str, folder: Path, most_rows: int | None = None) -> list[Path]:
        if not self._is_confined:
            confine(self._connection, folder.parent)
            self._is_confined = True
        return copy_result(self._connection, query, folder, most_rows)

    def append(self, table: TableName, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
        for batch in batches:
            self._connection.register("tiercel_rows", pa.Table.from_batches([batch]))
            self.execute(f"INSERT INTO {table} SELECT * FROM tiercel_rows")

    def tables(self) -> list[str]:
        found = "SELECT if(table_schema = 'main', '', table_schema || '.') || table_name FROM information_schema.tables"
        return sorted(name for (name,) in self.execute(found))

    def comment_on(self, table: TableName) -> str | None:
        where = "lower(table_name) = lower(?) AND table_schema = ?"
        found = f"SELECT coalesce(table_comment, '') FROM information_schema.tables WHERE {where}"
        return next((text for (text,) in self.execute(found, [table.name, table.schema or "main"])), None)

    def close(self) -> None:
        self._connection.close()
