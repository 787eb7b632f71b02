"""The options that say where a command's rows go: a file, or a table of a database."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tiercel.errors import InputError

if TYPE_CHECKING:
    from tiercel.recommend.files.outputs import Output

OutputFile = Annotated[
    Path | None, typer.Option("--output", metavar="FILE", help="Ends in .csv, .csv.gz or .parquet.", show_default=False)
]
DatabaseUrl = Annotated[
    str | None, typer.Option("--database", metavar="URL", help="postgresql://, sqlite:/// or duckdb:///, with --table.")
]
TableName = Annotated[str | None, typer.Option("--table", metavar="NAME", help="Replace this table of --database.")]
Replace = Annotated[bool, typer.Option("--replace", help="Replace the table even if Tiercel did not write it.")]
ExactIds = Annotated[
    bool, typer.Option("--exact-ids", help="In CSV, put no apostrophe before an id that a spreadsheet would run.")
]


def chosen_output(
    file: Path | None,
    database: str | None,
    table: str | None,
    replace: bool,
    exact_ids: bool,
    bundle: Path,
    sources: Iterable[str | None],
) -> "Output":
    """Refuses, before any work, a place that cannot or must not be written."""
    from tiercel.formats.databases.replacing import OutputTable
    from tiercel.recommend.files.outputs import Output, check_output

    if file is not None and database is None and table is None and not replace:
        check_output(file, bundle, sources)
        return Output(file, exact_ids)
    if file is not None or not database or table is None:
        raise InputError("Give either --output FILE, or --database URL with --table NAME.")
    (place := OutputTable(database, table, replace)).check()
    return Output(place)
