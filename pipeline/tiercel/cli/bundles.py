"""What the commands that read a bundle share."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from tiercel.errors import InputError

BundleFolder = Annotated[
    Path, typer.Argument(metavar="BUNDLE", help="A bundle, such as runs/NAME/bundle.", show_default=False)
]
Query = Annotated[
    str | None,
    typer.Option(
        "--query", metavar="SQL", help="Picks the events, if they are in a database.", show_default="the job's"
    ),
]
Where = Annotated[
    list[str] | None,
    typer.Option("--where", metavar="RULE", help="Only items such as category=shoes or 'price<50'; may be repeated."),
]
AtMost = Annotated[
    list[str] | None,
    typer.Option("--at-most", metavar="COLUMN=N", help="The most items with one value of a column; may be repeated."),
]
IncludeSeen = Annotated[
    bool | None,
    typer.Option(
        "--include-seen/--exclude-seen", help="Whether items that a user has met count.", show_default="as in the job"
    ),
]


@contextmanager
def scratch_folder(query: str | None = None, events: str | None = None) -> Iterator[Path]:
    """Where input that is not Parquet is converted, and where queries spill. `query` is for the database `events`."""
    from tiercel.formats.databases.connecting import is_database
    from tiercel.formats.sql.results import query_results

    if query is not None and not (events and is_database(events)):
        raise InputError("--query is unused, as the events are not in a database. Remove it.")
    with tempfile.TemporaryDirectory(prefix="tiercel-input-") as folder, query_results(Path(folder), query=query):
        yield Path(folder)


def named_values(option: str, pairs: list[str] | None, form: str = "COLUMN=VALUE") -> dict[str, str | int]:
    """An option's `COLUMN=VALUE` pairs. A whole number is given as one."""
    values: dict[str, str | int] = {}
    for pair in pairs or ():
        name, equals, value = (part.strip() for part in pair.partition("="))
        if not (name and equals):
            raise InputError(f"{option} takes {form}, got {pair!r:.60}.")
        values[name] = int(value) if re.fullmatch(r"0|[1-9][0-9]{0,17}", value) else value
    return values
