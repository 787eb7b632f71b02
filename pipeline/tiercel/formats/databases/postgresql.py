"""PostgreSQL, through ADBC, which streams Arrow both ways."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa

from tiercel.errors import InputError
from tiercel.formats.databases.interface import (
    PATIENCE_SECONDS,
    Database,
    TableName,
    as_subquery,
    check_names,
    write_parts,
)
from tiercel.values.ids import uuid_text

# Without these, libpq waits for ever on a server that has gone silent.
_LIMITS = {
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 4,
    "tcp_user_timeout": 1_000 * PATIENCE_SECONDS,
    "application_name": "tiercel",
}
_BATCH_BYTES = 8 * 2**20


class PostgreSql(Database):
    """libpq reads the password from the URL, `PGPASSWORD` or `~/.pgpass`."""

    kind = "postgresql"

    def __init__(self, address: str, writable: bool) -> None:
        super().__init__(address, writable)
        try:
            from adbc_driver_postgresql import dbapi
        except ImportError:
            raise InputError(
                'PostgreSQL needs an extra. Run `pip install ".[postgresql]"` in the checkout, or `make setup-all`.'
            ) from None
        self._connection: Any = None
        with self.explaining("connect to", "Check that it runs, the address, and the password in PGPASSWORD"):
            self._connection = dbapi.connect(_with_limits(address), autocommit=True)
            self.wait_at_most(PATIENCE_SECONDS)
            if not writable:
                self.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")

    def execute(self, statement: str, values: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
        numbers = itertools.count(1)
        with self._connection.cursor() as cursor:
            if values:
                cursor.execute(re.sub(r'("[^"]*")|\?', lambda own: own[1] or f"${next(numbers)}", statement), values)
            else:
                cursor.execute(statement)
            return cursor.fetchall() if cursor.description else []

    def extract(self, query: str, folder: Path, most_rows: int | None = None) -> list[Path]:
        with self._connection.cursor() as cursor:
            cursor.adbc_statement.set_options(**{"adbc.postgresql.batch_size_hint_bytes": str(_BATCH_BYTES)})
            cursor.execute(as_subquery(query, most_rows))
            return write_parts(_tables(cursor.fetch_record_batch()), folder)

    def append(self, table: TableName, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
        with self._connection.cursor() as cursor:
            rows = pa.RecordBatchReader.from_batches(schema, batches)
            cursor.adbc_ingest(table.name, rows, "append", db_schema_name=table.schema)

    def tables(self) -> list[str]:
        found = """SELECT CASE WHEN table_schema = current_schema() THEN '' ELSE table_schema || '.' END || table_name
            FROM information_schema.tables WHERE table_schema NOT IN ('pg_catalog', 'information_schema') ORDER BY 1"""
        return [name for (name,) in self.execute(found)]

    def comment_on(self, table: TableName) -> str | None:
        comment = "SELECT coalesce(obj_description(oid, 'pg_class'), '') FROM pg_class WHERE oid = to_regclass(?)"
        return next((text for (text,) in self.execute(comment, [str(table)])), None)

    def empty(self, table: TableName) -> None:
        self.execute(f"LOCK TABLE {table} IN EXCLUSIVE MODE")  # which lets readers pass
        super().empty(table)

    def wait_at_most(self, seconds: int) -> None:
        self.execute(f"SET lock_timeout = '{seconds}s'")

    def is_passing(self, error: Exception) -> bool:
        if self._connection is None:
            return False
        if "lock timeout" in str(error) or "deadlock" in str(error):
            return True
        try:
            self.execute("ROLLBACK")
        except Exception:
            return True
        return False

    def close(self) -> None:
        with suppress(Exception):  # A connection that is lost cannot be closed in good order.
            self._connection.close()


def _with_limits(address: str) -> str:
    place, _, options = address.partition("://")[2].partition("?")
    login = place.rpartition("@")[0] + "@" * ("@" in options and "=" not in options.partition("@")[0])
    # libpq would take the rest of such a password for the host, and quote it in its error.
    if re.search(r"[@/\s\"]|%(?![0-9A-Fa-f]{2})", login):
        raise InputError(
            "The database's URL has a character such as @, /, ? or % in its user or password. Write that as %40, %2F, "
            "%3F or %25, or give the password in PGPASSWORD."
        )
    added = [f"{key}={value}" for key, value in _LIMITS.items() if f"{key}=" not in options]
    return f"postgresql://{place}?{'&'.join(filter(None, [options, *added]))}"


def _tables(reader: pa.RecordBatchReader) -> Iterator[pa.Table]:
    check_names(reader.schema.names)
    for batch in itertools.chain([reader.schema.empty_table()], reader):
        columns = [_plain(own, field) for own, field in zip(batch.columns, reader.schema, strict=True)]
        yield pa.table(columns, reader.schema.names)


def _plain(values: pa.Array | pa.ChunkedArray, field: pa.Field) -> pa.Array:
    """The driver wraps a `numeric`'s text, a UUID's bytes and an enum's in types of its own."""
    values = values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
    stored = values.storage if isinstance(values, pa.ExtensionArray) else values
    is_uuid = "uuid" in str(field.type) or b"uuid" in (field.metadata or {}).values()
    return uuid_text(stored) if is_uuid and not pa.types.is_nested(stored.type) else stored
