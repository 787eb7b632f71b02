"""SQLite, through Python's own driver. ADBC's takes a column's type from its first rows, and fails if it changes."""

import os
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from tiercel.formats.databases.connecting import file_of
from tiercel.formats.databases.interface import (
    OUR_MARK,
    PATIENCE_SECONDS,
    Database,
    TableName,
    Unavailable,
    check_names,
    write_parts,
)
from tiercel.values.arrow import array_of

_ROWS_AT_ONCE = 65_536
_READING = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE}


class Sqlite(Database):
    """One file."""

    kind = "sqlite"

    def __init__(self, address: str, writable: bool) -> None:
        super().__init__(address, writable)
        self.path = file_of(address, must_exist=not writable)
        with self.explaining("open", "Check that it is a SQLite file, and that you may use it"):
            self._connection = sqlite3.connect(
                f"{self.path.as_uri()}?mode={'rwc' if writable else 'ro'}",
                PATIENCE_SECONDS,
                isolation_level=None,
                check_same_thread=False,
                uri=True,
            )
            if not writable:
                self.execute("BEGIN")
            self.tables()  # The first read takes the snapshot.
        self._file = self.path.stat()

    def execute(self, statement: str, values: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
        return self._connection.execute(statement, values).fetchall()

    def extract(self, query: str, folder: Path, most_rows: int | None = None) -> list[Path]:
        self.execute("SELECT 1 FROM json_each('[]'), json_tree('[]')")  # Their first use counts as a write.
        # Even a read-only connection may write other files, with `VACUUM INTO`.
        self._connection.set_authorizer(lambda action, *_: 0 if action in _READING else sqlite3.SQLITE_DENY)
        try:
            return write_parts(_tables(self._connection.execute(query), most_rows), folder)
        finally:
            self._connection.set_authorizer(lambda *_: sqlite3.SQLITE_OK)

    def append(self, table: TableName, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
        statement = f"INSERT INTO {table} VALUES ({', '.join('?' * len(schema))})"
        for batch in batches:
            self._connection.executemany(statement, zip(*(own.to_pylist() for own in batch.columns), strict=True))

    def tables(self) -> list[str]:
        found = "SELECT name FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*' ORDER BY 1"
        return [name for (name,) in self.execute(found)]

    def table_named(self, text: str) -> TableName:
        return TableName(text)

    def columns(self, table: TableName) -> dict[str, str]:
        return dict(self.execute("SELECT name, upper(type) FROM pragma_table_info(?)", [table.name]))  # type: ignore[arg-type]

    def comment_on(self, table: TableName) -> str | None:
        """SQLite has no comments on tables, but keeps those in the statement that made one."""
        found = self.execute("SELECT sql FROM sqlite_master WHERE name = ? COLLATE NOCASE", [table.name])
        return (found[0][0] or "").rpartition("/* ")[2].partition(" */")[0] if found else None

    def create(self, table: TableName, columns: Iterable[str], comment: str = OUR_MARK) -> None:
        self.execute(f"CREATE TABLE {table} ({', '.join(columns)} /* {comment} */)")

    def begin(self) -> None:
        self.execute("BEGIN IMMEDIATE")

    def wait_at_most(self, seconds: int) -> None:
        self.execute(f"PRAGMA busy_timeout = {1_000 * seconds}")

    def use_write_ahead_log(self, seconds: int) -> None:
        deadline = time.monotonic() + seconds
        while True:  # SQLite's own time-out does not cover this change.
            try:
                self.execute("PRAGMA journal_mode = WAL")
                break
            except Exception as error:
                if not self.is_passing(error) or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)
        self.execute("PRAGMA synchronous = FULL")
        self.execute("PRAGMA secure_delete = ON")  # so that what is deleted does not stay in free pages

    def check_present(self) -> None:
        if not self.path.exists() or not os.path.samestat(self.path.stat(), self._file):
            raise Unavailable(f"{self.name} has been moved or deleted.")

    def is_passing(self, error: Exception) -> bool:
        return any(words in str(error) for words in ("is locked", "I/O error", "disk is full"))

    def close(self) -> None:
        self._connection.close()


def _tables(cursor: sqlite3.Cursor, most_rows: int | None) -> Iterator[pa.Table]:
    names, read = [column[0] for column in cursor.description or ()], 0
    check_names(names)
    while read < (most_rows or read + 1) and (rows := cursor.fetchmany(_ROWS_AT_ONCE)):
        read += len(rows)
        yield pa.table([array_of(column) for column in zip(*rows, strict=True)], names)
    if not read:
        yield pa.table([pa.nulls(0)] * len(names), names)
