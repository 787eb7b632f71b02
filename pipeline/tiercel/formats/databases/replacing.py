"""Replacing a table of results, in one transaction."""

from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass

import pyarrow as pa

from tiercel.errors import InputError
from tiercel.formats.databases.connecting import connect
from tiercel.formats.databases.interface import OUR_MARK, Database, TableName, quoted
from tiercel.job.redaction import redact

_REMEDY = "Check that you may write there, and that nothing else depends on the table's columns"
_LONGEST_NAME = 63  # PostgreSQL would cut a longer one short


@dataclass(frozen=True, repr=False)
class OutputTable:
    """Where results go. Only with `overwrite` may it be a table that Tiercel did not write."""

    database: str
    name: str
    overwrite: bool = False

    def __str__(self) -> str:
        return f"the table {self.name!r} of {redact(self.database)}"

    def check(self) -> None:
        """Refuse now what would be refused after the work."""
        with closing(connect(self.database, writable=True)) as database, database.explaining("write to", _REMEDY):
            self._checked(database)

    def replace(self, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
        """Readers see the old rows until they see all the new. Columns are text, int64 or float64."""
        with closing(connect(self.database, writable=True)) as database, database.explaining("write to", _REMEDY):
            wanted = {field.name: database.types[str(field.type)] for field in schema}
            with database.transaction():
                table, comment = self._checked(database)
                if comment == OUR_MARK and list(database.columns(table).items()) == list(wanted.items()):
                    database.empty(table)  # so that its indexes, its grants and the views on it stay
                else:
                    database.execute(f"DROP TABLE IF EXISTS {table}")
                    database.create(table, (f"{quoted(name)} {kind}" for name, kind in wanted.items()))
                database.append(table, schema, batches)

    def _checked(self, database: Database) -> tuple[TableName, str | None]:
        table = database.table_named(self.name)
        if not 0 < len(table.name.encode()) <= _LONGEST_NAME or "\0" in self.name:
            raise InputError(f"--table needs a name of 1 to {_LONGEST_NAME} bytes, got {self.name!r:.80}.")
        comment = database.comment_on(table)
        if comment not in (None, OUR_MARK) and not self.overwrite:
            raise InputError(
                f"Tiercel did not write {self}, and would lose it. Choose another --table, or add --replace."
            )
        return table, comment
