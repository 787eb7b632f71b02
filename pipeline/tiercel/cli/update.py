"""`tiercel update`."""

from pathlib import Path
from typing import Annotated

import typer

from tiercel.cli.bundles import BundleFolder, scratch_folder


def update(
    folder: BundleFolder,
    output: Annotated[
        Path, typer.Option(metavar="FOLDER", help="Where the new bundle goes; may be BUNDLE.", show_default=False)
    ],
    events: Annotated[str | None, typer.Option(metavar="FILE", help="Newer events, laid out as the job's.")] = None,
    items: Annotated[str | None, typer.Option(metavar="FILE", help="New or changed rows of the item table.")] = None,
) -> None:
    """Fold new events and items into a bundle, with no training."""
    from tiercel.update.stage import update_bundle

    with scratch_folder() as scratch:
        update_bundle(folder, events, items, output, scratch)
