"""`tiercel recommend`."""

from typing import Annotated

import typer

from tiercel.cli.bundles import (
    AtMost,
    BundleFolder,
    IncludeSeen,
    Where,
    named_values,
    scratch_folder,
)
from tiercel.cli.options import Device, DeviceOption
from tiercel.cli.outputs import DatabaseUrl, ExactIds, OutputFile, Replace, TableName, chosen_output


def recommend(
    folder: BundleFolder,
    output: OutputFile = None,
    k: Annotated[int, typer.Option("--k", min=1, help="Items for each user.")] = 10,
    users: Annotated[
        str | None, typer.Option(metavar="FILE", help="The users to recommend for.", show_default="all known users")
    ] = None,
    include_seen: IncludeSeen = None,
    only_seen: Annotated[bool, typer.Option("--only-seen", help="List only items that a user has met.")] = False,
    exclude: Annotated[str | None, typer.Option(metavar="FILE", help="Items that are never recommended.")] = None,
    allow: Annotated[str | None, typer.Option(metavar="FILE", help="The only items that are recommended.")] = None,
    where: Where = None,
    at_most: AtMost = None,
    context: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN=VALUE", help="A feature of the moment; may be repeated.")
    ] = None,
    explain: Annotated[bool, typer.Option("--explain", help="Add the column `because`.")] = False,
    columns: Annotated[
        list[str] | None, typer.Option("--with", metavar="COLUMNS", help="Add columns of the items, as title,price.")
    ] = None,
    device: DeviceOption = Device.cpu,
    database: DatabaseUrl = None,
    table: TableName = None,
    replace: Replace = False,
    exact_ids: ExactIds = False,
) -> None:
    """Write each user's top items. An unknown user gets popular items, marked as such."""
    from tiercel.bundle.contents import Bundle
    from tiercel.frameworks.starting import search_on
    from tiercel.recommend.call_options import with_context, with_rules
    from tiercel.recommend.files.batch import read_item_nums, recommend_to_file
    from tiercel.recommend.files.inputs import warn
    from tiercel.recommend.pipeline import ListOptions

    place = chosen_output(output, database, table, replace, exact_ids, folder, [users, exclude, allow])
    bundle = Bundle(folder, search=search_on(device.value))
    with scratch_folder() as scratch:
        excluded, allowed = read_item_nums(bundle, exclude, scratch), read_item_nums(bundle, allow, scratch)
        options = ListOptions(k, include_seen, excluded, allowed, explain=explain, only_seen=only_seen)
        options = with_rules(bundle, options, where, named_values("--at-most", at_most), warn)
        options = with_context(bundle, options, named_values("--context", context), warn)
        recommend_to_file(bundle, users, options, place, scratch, columns or ())
