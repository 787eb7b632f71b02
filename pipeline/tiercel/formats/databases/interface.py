"""What Tiercel asks of a database. A new kind is one subclass, and one entry in `connecting.py`."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from tiercel.errors import InputError, TiercelError, disk_full
from tiercel.job.redaction import redact

OUR_MARK = "Written by Tiercel, which may replace it"
PATIENCE_SECONDS = 30  # for a lock, or for a server that has gone silent
ROW_GROUP_ROWS = 122_880


class Unavailable(TiercelError):
    """The database went away, or stayed locked. The same request may work later."""


class TableName(NamedTuple):
    """Without a schema, a table is in the connection's usual one."""

    name: str
    schema: str | None = None

    def __str__(self) -> str:
        return ".".join(quoted(part) for part in (self.schema, self.name) if part)


def quoted(name: str) -> str:
    """Any text as the name of a table or a column."""
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    """For the few places where SQL takes no bound value."""
    return "'" + text.replace("'", "''") + "'"


def as_subquery(query: str, most_rows: int | None) -> str:
    """The line break ends any comment at the query's end."""
    return f"SELECT * FROM ({query.strip().rstrip(';')}\n) AS result" + (f" LIMIT {most_rows}" if most_rows else "")


def check_names(names: Sequence[str]) -> None:
    """A result with two columns of one name would be read as the first, where the second is surely meant."""
    for name, count in Counter(name.casefold() for name in names).items():
        if count > 1:
            raise InputError(
                f"The query gives {count} columns named {name!r}. Give each a name of its own, or select only one; "
                "DuckDB has `SELECT * REPLACE (... AS name)` for that."
            )


class Database(ABC):
    """One connection, for one thread at a time. One that is not `writable` sees a single snapshot while it is open."""

    kind: ClassVar[str]
    types: ClassVar[dict[str, str]] = {"string": "TEXT", "int64": "BIGINT", "double": "DOUBLE PRECISION"}

    def __init__(self, address: str, writable: bool) -> None:
        self.name = redact(address)
        self.writable = writable

    @abstractmethod
    def execute(self, statement: str, values: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
        """The rows of one of Tiercel's own statements, in which each `?` stands for one of the `values`."""

    @abstractmethod
    def extract(self, query: str, folder: Path, most_rows: int | None = None) -> list[Path]:
        """Write the result of a user's query, which may only read, as Parquet files in `folder`."""

    @abstractmethod
    def append(self, table: TableName, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
        """Add rows that have all of the table's columns."""

    @abstractmethod
    def tables(self) -> list[str]:
        """The user's tables and views."""

    @abstractmethod
    def comment_on(self, table: TableName) -> str | None:
        """None if there is no such table or view."""

    @abstractmethod
    def close(self) -> None:
        """What is not committed is undone."""

    def table_named(self, text: str) -> TableName:
        """`a.b` is the table b if there is a schema a, and otherwise one name."""
        schema, _, name = text.partition(".")
        known = "SELECT 1 FROM information_schema.schemata WHERE schema_name = ?"
        return TableName(name, schema) if name and self.execute(known, [schema]) else TableName(text)

    def columns(self, table: TableName) -> dict[str, str]:
        """Their types by their names, in order."""
        where = "table_name = ? AND table_schema = coalesce(nullif(?, ''), current_schema())"
        found = f"SELECT column_name, data_type FROM information_schema.columns WHERE {where} ORDER BY ordinal_position"
        return {name: kind.upper() for name, kind in self.execute(found, [table.name, table.schema or ""])}

    def create(self, table: TableName, columns: Iterable[str], comment: str = OUR_MARK) -> None:
        """`columns` are their definitions in SQL."""
        self.execute(f"CREATE TABLE {table} ({', '.join(columns)})")
        self.execute(f"COMMENT ON TABLE {table} IS {literal(comment)}")

    def empty(self, table: TableName) -> None:
        """Delete all its rows, in a transaction. A second writer waits for that to end."""
        self.execute(f"DELETE FROM {table}")

    def begin(self) -> None:
        """Start a transaction that writes."""
        self.execute("BEGIN")

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """All of the block's statements take effect, or none."""
        self.begin()
        try:
            yield
            self.execute("COMMIT")
        except BaseException:
            with suppress(Exception):
                self.execute("ROLLBACK")
            raise

    def wait_at_most(self, seconds: int) -> None:
        """For a lock, from now on."""
        raise NotImplementedError

    def use_write_ahead_log(self, seconds: int) -> None:
        """So that a commit is on the disk before it returns, and readers do not hold up writers.

        The change waits that long for another writer. A database that always works so does nothing.
        """
        return

    def check_present(self) -> None:
        """Raise Unavailable if what the connection writes would reach nobody."""
        return

    def is_passing(self, error: Exception) -> bool:
        """Whether the error is due to the database's state, and not to what was asked of it."""
        return False

    @contextmanager
    def explaining(self, action: str, remedy: str) -> Iterator[None]:
        """Turn a driver's errors into one message, without credentials."""
        try:
            yield
        except (TiercelError, MemoryError):
            raise
        except Exception as error:
            reason = reason_of(error)
            if not self.is_passing(error):
                raise disk_full(error) or InputError(f"Cannot {action} {self.name}: {reason}. {remedy}.") from None
            raise Unavailable(
                f"{self.name} became unavailable: {reason}. Nothing is half written; try again when it is back."
            ) from None


def reason_of(error: Exception) -> str:
    """A driver's words on one line, without its quotation of the statement."""
    words = str(error).split("\nLINE ")[0].split("Query was:")[0].rpartition("[libpq] ")[2]
    return redact(" ".join(words.split()))[:400].rstrip(".:?")


def write_parts(tables: Iterable[pa.Table], folder: Path) -> list[Path]:
    """A new file begins wherever the types change, as they may in a database whose columns have none."""
    paths: list[Path] = []
    writer = None
    try:
        for table in tables:
            if writer is None or table.schema != writer.schema:
                if writer:
                    writer.close()
                paths.append(folder / f"{len(paths):06}.parquet")
                writer = pq.ParquetWriter(paths[-1], table.schema, write_statistics=False)
            writer.write_table(table, ROW_GROUP_ROWS)
    finally:
        if writer:
            writer.close()
    return paths
