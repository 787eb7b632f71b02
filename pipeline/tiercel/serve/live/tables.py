"""The server's tables, in SQLite or PostgreSQL.

Rows go in and out as one JSON value for each statement. A driver gives up the interpreter's lock for every row, and
would wait its turn to get it back.
"""

import json
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from tiercel.errors import InputError
from tiercel.formats.databases.connecting import connect
from tiercel.formats.databases.interface import Database, TableName, Unavailable, quoted

EVENTS, IMPRESSIONS, CHANGES = "events", "impressions", "changes"
SEQUENCE, LIKED, TYPE, USER = "tiercel_sequence", "tiercel_liked", "tiercel_type", "tiercel_user"
ITEM, DELETED = "item", "deleted user"  # the subjects of CHANGES
TEXT, NUMBER, WHOLE, MOMENT = "TEXT", "DOUBLE PRECISION", "BIGINT", "TIMESTAMPTZ"
COLUMNS = {
    EVENTS: {"event_id": TEXT, "request_id": TEXT, LIKED: WHOLE, TYPE: TEXT, USER: TEXT},
    IMPRESSIONS: {"request_id": TEXT, "time": MOMENT, "user_id": TEXT, "item_id": TEXT, "rank": WHOLE, "bundle": TEXT}
    | {"propensity": NUMBER, "test": TEXT, "arm": TEXT, "share": NUMBER},
    CHANGES: {"subject": TEXT, "id": TEXT, "name": TEXT, "value": TEXT},
}
_UNIQUE = {EVENTS: ["UNIQUE (event_id)"], IMPRESSIONS: [], CHANGES: ["UNIQUE (subject, id, name)"]}
_MARK = "Written by tiercel serve"
_PATIENCE_SECONDS = 3
_ROWS_AT_ONCE = 50_000

Row = Sequence[Any]


class LiveTables:
    """One connection, which threads take in turns. It is made again after a failure."""

    def __init__(self, address: str) -> None:
        """Creates the tables, unless they are there."""
        self._address, self._lock = address, threading.RLock()
        self._database: Database | None = connect(address, True)
        self.name, self._is_sqlite = self._database.name, self._database.kind == "sqlite"
        if self._database.kind not in ("sqlite", "postgresql"):
            raise InputError(f"The server cannot use {self.name}, which only one process could open. Give it SQLite.")
        with self.writing() as database:
            comments = {name: database.comment_on(TableName(name)) for name in COLUMNS}
            foreign = [name for name, comment in comments.items() if comment not in (None, _MARK)]
            for name in (name for name, comment in comments.items() if comment is None and not foreign):
                numbered = "INTEGER PRIMARY KEY AUTOINCREMENT" if self._is_sqlite else "BIGSERIAL PRIMARY KEY"
                columns = [f"{quoted(column)} {self._type(kind)}" for column, kind in COLUMNS[name].items()]
                database.create(TableName(name), [f"{SEQUENCE} {numbered}", *columns, *_UNIQUE[name]], _MARK)
        if foreign:
            raise InputError(
                f"Tiercel did not make the table {foreign[0]!r} of {self.name}. Give the server another database."
            )
        with self._connected() as database:
            self._set_up(database)

    def add_columns(self, columns: Mapping[str, str]) -> None:
        """See to it that the events have these, by their names and types."""
        with self.writing() as database:
            present = {name.casefold() if self._is_sqlite else name for name in database.columns(TableName(EVENTS))}
            for name, kind in columns.items():
                if (name.casefold() if self._is_sqlite else name) not in present:
                    database.execute(f"ALTER TABLE {EVENTS} ADD COLUMN {quoted(name)} {self._type(kind)}")

    @contextmanager
    def writing(self) -> Iterator[Database]:
        """A transaction. Writers take turns, so that no row becomes visible after one with a later sequence number."""
        with self._connected() as database:
            with database.transaction():
                if not self._is_sqlite:
                    database.execute("SELECT pg_advisory_xact_lock(hashtext('tiercel serve')) IS NULL")
                yield database
            database.check_present()

    def insert(self, database: Database, table: str, columns: Mapping[str, str], rows: Sequence[Row]) -> int:
        """Within `writing`. Returns how many rows were new."""
        if self._is_sqlite:
            values, source = [f"json_extract(value, '$[{n}]')" for n in range(len(columns))], "json_each(?) WHERE true"
        else:
            values = [f"CAST(value ->> {n} AS {kind})" for n, kind in enumerate(columns.values())]
            source = "jsonb_array_elements(CAST(? AS jsonb))"
        statement = (
            f"INSERT INTO {table} ({', '.join(map(quoted, columns))}) SELECT {', '.join(values)} FROM {source} "
            "ON CONFLICT DO NOTHING"
        )
        if not self._is_sqlite:
            return database.execute(
                f"WITH new AS ({statement} RETURNING 1) SELECT count(*) FROM new", [json.dumps(rows)]
            )[0][0]
        database.execute(statement, [json.dumps(rows)])
        return database.execute("SELECT changes()")[0][0]

    def change(self, database: Database, rows: Sequence[Row]) -> None:
        """Within `writing`: these rows of CHANGES replace the earlier ones of their subject, id and name."""
        if self._is_sqlite:
            keys = ", ".join(f"json_extract(each.value, '$[{n}]')" for n in range(3)) + " FROM json_each(?) AS each"
        else:
            keys = "each ->> 0, each ->> 1, each ->> 2 FROM jsonb_array_elements(CAST(? AS jsonb)) AS each"
        database.execute(f"DELETE FROM {CHANGES} WHERE (subject, id, name) IN (SELECT {keys})", [json.dumps(rows)])
        self.insert(database, CHANGES, COLUMNS[CHANGES], rows)

    def batches_after(self, table: str, columns: Mapping[str, str], sequence: int) -> Iterator[list[list[Any]]]:
        """The later rows, in order, until a batch is not full. Each row begins with its sequence number."""
        while rows := self._rows_after(table, columns, sequence, _ROWS_AT_ONCE):
            sequence = rows[-1][0]
            yield rows
            if len(rows) < _ROWS_AT_ONCE:
                return

    def _rows_after(self, table: str, columns: Mapping[str, str], sequence: int, most: int) -> list[list[Any]]:
        exact = "CASE WHEN {0} IS NOT NULL THEN printf('%!.17g', {0}) END" if self._is_sqlite else "CAST({0} AS TEXT)"
        values = [SEQUENCE, *(exact.format(quoted(n)) if kind == NUMBER else quoted(n) for n, kind in columns.items())]
        # A function takes at most 100 arguments.
        array, gather = ("json_array", "json_group_array") if self._is_sqlite else ("json_build_array", "json_agg")
        parts = ", ".join(f"{array}({', '.join(values[at : at + 99])})" for at in range(0, len(values), 99))
        some = f"SELECT * FROM {table} WHERE {SEQUENCE} > ? ORDER BY {SEQUENCE} LIMIT {most}"
        with self._connected() as database:
            database.check_present()
            text = database.execute(
                f"SELECT CAST({gather}({array}({parts})) AS TEXT) FROM ({some}) AS part", [sequence]
            )[0][0]
        return sorted(
            (own[0] if len(own) == 1 else [v for part in own for v in part] for own in json.loads(text or "[]")),
            key=lambda row: row[0],
        )

    def before_newest(self, table: str, count: int) -> int:
        """The sequence number after which the newest `count` rows come."""
        with self._connected() as database:
            found = database.execute(f"SELECT {SEQUENCE} FROM {table} ORDER BY {SEQUENCE} DESC LIMIT 1 OFFSET {count}")
        return found[0][0] if found else 0

    def close(self) -> None:
        """The next use connects again. SQLite's last connection moves the write-ahead log into the file."""
        with suppress(Exception), self._turn():
            database, self._database = self._database, None
            if database:
                database.close()

    @contextmanager
    def _turn(self) -> Iterator[None]:
        if not self._lock.acquire(timeout=2 * _PATIENCE_SECONDS):
            raise Unavailable(f"{self.name} does not answer. Try again later.")
        try:
            yield
        finally:
            self._lock.release()

    @contextmanager
    def _connected(self) -> Iterator[Database]:
        with self._turn():
            try:
                if self._database is None:
                    self._database = connect(self._address, True, must_exist=True)
                    self._set_up(self._database)
                with self._database.explaining("use", "Check that you may write there"):
                    yield self._database
            except Exception as error:  # The request was checked, so whatever fails here is the database's doing.
                self.close()
                raise Unavailable(str(error)) from None

    def _set_up(self, database: Database) -> None:
        database.use_write_ahead_log(_PATIENCE_SECONDS)
        database.wait_at_most(_PATIENCE_SECONDS)

    def _type(self, kind: str) -> str:
        return TEXT if self._is_sqlite and kind == MOMENT else kind
