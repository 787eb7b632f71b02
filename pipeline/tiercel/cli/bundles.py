"""What the commands that read a bundle share."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

BundleFolder = Annotated[
    Path, typer.Argument(metavar="BUNDLE", help="A bundle, such as runs/NAME/bundle.", show_default=False)
]
OutputFile = Annotated[
    Path, typer.Option("--output", metavar="FILE", help="Ends in .csv, .csv.gz or .parquet.", show_default=False)
]
ExactIds = Annotated[
    bool, typer.Option("--exact-ids", help="In CSV, put no apostrophe before an id that a spreadsheet would run.")
]
IncludeSeen = Annotated[
    bool | None,
    typer.Option(
        "--include-seen/--exclude-seen", help="Whether items that a user has met count.", show_default="as in the job"
    ),
]


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Where input that is not Parquet is converted."""
    with tempfile.TemporaryDirectory(prefix="tiercel-input-") as folder:
        yield Path(folder)
