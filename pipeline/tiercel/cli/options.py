"""Arguments that the job commands share."""

from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from tiercel.job.schema import Job
    from tiercel.store.run_folder import RunFolder


class Device(str, Enum):
    """The values of --device."""

    auto = "auto"
    cpu = "cpu"
    gpu = "gpu"


JobFile = Annotated[Path, typer.Argument(metavar="JOB", help="The job file.", show_default=False)]
RunDir = Annotated[Path | None, typer.Option("--run-dir", help="The run folder.", show_default="runs/<job's name>")]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a key of the job; may be repeated.")
]
DeviceOption = Annotated[
    Device, typer.Option("--device", help="`gpu` fails if there is none; `auto` takes one if it can.")
]
Scheduler = Annotated[
    str | None, typer.Option("--scheduler", metavar="ADDRESS", help="Preprocess on this dask.distributed cluster.")
]


def open_job(path: Path, run_dir: Path | None, overrides: list[str] | None) -> tuple["Job", "RunFolder"]:
    """The checked job with its overrides, and its run folder."""
    from tiercel.formats.merlin.job_from_tags import completed
    from tiercel.job.loading import load_job
    from tiercel.store.run_folder import RunFolder

    return load_job(path, overrides or (), completed), RunFolder(run_dir or Path("runs") / path.stem)
