"""`tiercel init`."""

from typing import Annotated

import typer


def init(
    events: Annotated[
        str, typer.Argument(help="The events: a file, folder, glob, URL or database.", show_default=False)
    ],
    users: Annotated[str | None, typer.Option(metavar="FILE", help="A table with one row for each user.")] = None,
    items: Annotated[str | None, typer.Option(metavar="FILE", help="A table with one row for each item.")] = None,
    table: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The events' table in a database. --users and --items name others."),
    ] = None,
) -> None:
    """Look at the data and print a job file for it."""
    from tiercel.propose.job_file import propose_job

    typer.echo(propose_job(events, users, items, table), nl=False)
