"""`tiercel audience`."""

from typing import Annotated

import typer

from tiercel.cli.bundles import BundleFolder, IncludeSeen
from tiercel.cli.outputs import DatabaseUrl, ExactIds, OutputFile, Replace, TableName, chosen_output


def audience(
    folder: BundleFolder,
    items: Annotated[list[str], typer.Argument(metavar="ITEM...", help="The items' ids.", show_default=False)],
    output: OutputFile = None,
    k: Annotated[int, typer.Option("--k", min=1, help="Users for each item.")] = 1000,
    include_seen: IncludeSeen = None,
    database: DatabaseUrl = None,
    table: TableName = None,
    replace: Replace = False,
    exact_ids: ExactIds = False,
) -> None:
    """Write the users who are most likely to want each item, as for a mailing."""
    from tiercel.bundle.contents import Bundle
    from tiercel.recommend.files.batch import audiences_to_file
    from tiercel.recommend.pipeline import ListOptions

    place = chosen_output(output, database, table, replace, exact_ids, folder, [])
    audiences_to_file(Bundle(folder), items, ListOptions(k, include_seen), place)
