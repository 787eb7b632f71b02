"""`tiercel together`."""

from typing import Annotated

import typer

from tiercel.cli.bundles import AtMost, BundleFolder, Where, named_values
from tiercel.cli.columns import aligned


def together(
    folder: BundleFolder,
    items: Annotated[list[str], typer.Argument(metavar="ITEM...", help="The ids in the basket.", show_default=False)],
    k: Annotated[int, typer.Option("--k", min=1, help="How many items.")] = 10,
    where: Where = None,
    at_most: AtMost = None,
) -> None:
    """Show the items that complete a basket."""
    from tiercel.bundle.contents import Bundle
    from tiercel.recommend.call_options import with_rules
    from tiercel.recommend.files.inputs import warn
    from tiercel.recommend.pipeline import ListOptions
    from tiercel.recommend.results import basket_table

    bundle = Bundle(folder)
    options = with_rules(bundle, ListOptions(k), where, named_values("--at-most", at_most), warn)
    found = basket_table(bundle, items, options, warn).to_pylist()
    rows = [(row["item_id"], str(row["rank"]), f"{row['score']:.4f}") for row in found]
    typer.echo(aligned([("item_id", "rank", "score"), *rows]))
