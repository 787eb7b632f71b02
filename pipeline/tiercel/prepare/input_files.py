"""Guards on a job's input files: a run neither replaces them, nor goes on after something else has."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from tiercel.errors import InputError
from tiercel.formats.files.listing import SourceFile
from tiercel.formats.tables.fingerprint import input_files
from tiercel.job.schema import Job


def check_outside(job: Job, folders: Sequence[Path]) -> None:
    """Refuse an input that lies in one of the folders that the run replaces, even if Tiercel wrote it."""
    places = {folder.resolve(): folder for folder in folders}
    for file in _input_files(job):
        parents = () if file.remote else Path(file.path).resolve().parents
        for place in places.keys() & set(parents):
            raise InputError(
                f"The input {file.name} is inside {places[place]}, which a run replaces. Use another --run-dir."
            )


@contextmanager
def unchanged_inputs(job: Job) -> Iterator[None]:
    """Files are read in several passes, so one that changes in between gives mixed rows, or any error at all."""
    before = _versions(job)
    try:
        yield
    except Exception:
        _check_versions(job, before)
        raise
    _check_versions(job, before)


def _check_versions(job: Job, before: dict[str, object]) -> None:
    try:
        now = _versions(job)
    except (InputError, OSError) as error:
        raise InputError(f"An input went away while it was being read. {error}") from None
    for name in sorted(before.keys() | now.keys()):
        if before.get(name) != now.get(name):
            raise InputError(f"{name} changed while it was being read. Run this again once nothing writes to it.")


def _versions(job: Job) -> dict[str, object]:
    """A copy can keep the size and the date of the file that it replaces, but not its time of last change."""
    return {
        file.name: (file.size, file.version, None if file.remote else Path(file.path).stat().st_ctime_ns)
        for file in _input_files(job)
    }


def _input_files(job: Job) -> Iterator[SourceFile]:
    return (file for files in input_files(job) for file in files)
