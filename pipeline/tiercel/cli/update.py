"""`tiercel update`."""

from pathlib import Path
from typing import Annotated

import typer

from tiercel.cli.bundles import BundleFolder, Query, named_values, scratch_folder
from tiercel.cli.evaluate import TrustEvents


def update(
    folder: BundleFolder,
    output: Annotated[
        Path, typer.Option(metavar="FOLDER", help="Where the new bundle goes; may be BUNDLE.", show_default=False)
    ],
    events: Annotated[str | None, typer.Option(metavar="FILE", help="Newer events, laid out as the job's.")] = None,
    items: Annotated[str | None, typer.Option(metavar="FILE", help="The item table, or its changed rows.")] = None,
    users: Annotated[str | None, typer.Option(metavar="FILE", help="New and changed rows of the user table.")] = None,
    join: Annotated[
        list[str] | None, typer.Option(metavar="NAME=FILE", help="New rows of a joined table; may be repeated.")
    ] = None,
    all_items: Annotated[
        bool | None,
        typer.Option(
            "--all-items/--changed-items",
            help="Whether items that the file lacks are withdrawn. By default, if it has most of the catalogue.",
            show_default=False,
        ),
    ] = None,
    trusted: TrustEvents = False,
    query: Query = None,
) -> None:
    """Fold new events and items into a bundle, with no training."""
    from tiercel.update.stage import Feeds, update_bundle

    joins = {name: str(path) for name, path in named_values("--join", join, "NAME=FILE").items()}
    with scratch_folder(query, events) as scratch:
        update_bundle(folder, Feeds(events, items, trusted, all_items, users, joins), output, scratch)
