"""`tiercel balance`."""

from pathlib import Path
from typing import Annotated

import typer


def balance(
    source: Annotated[str, typer.Argument(metavar="IN", help="Parquet: a file, folder, glob or URL.")],
    target: Annotated[Path, typer.Argument(metavar="OUT", help="A new folder, or one that this command wrote.")],
    parts: Annotated[int | None, typer.Option(min=1, help="How many parts.", show_default="by the row count")] = None,
    row_group_size: Annotated[
        int | None, typer.Option(min=1, help="The most rows in a row group.", show_default="by the rows' width")
    ] = None,
) -> None:
    """Rewrite a Parquet data set as parts whose row counts differ by at most one, keeping its Merlin schema."""
    from tiercel.prepare.parts.rebalance import rebalance

    sizes = rebalance(source, target, parts, row_group_size)
    each = f"{sizes[0]:,}" if sizes[0] == sizes[-1] else f"{sizes[-1]:,} or {sizes[0]:,}"
    typer.echo(f"Wrote {sum(sizes):,} rows to {target}: {len(sizes):,} part{'s' * (len(sizes) > 1)} of {each} rows.")
