"""`tiercel demo`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer


def demo(
    folder: Annotated[Path, typer.Argument(help="Where to write. No file there is replaced.")] = Path("tiercel-demo"),
) -> None:
    """Write a small synthetic data set and its job file, to have something to run."""
    from tiercel.sample.demo_files import write_sample

    job = write_sample(folder)
    typer.echo(f"The synthetic sample is in {folder}. Train on it with:\n\n    tiercel run {shlex.quote(str(job))}")
