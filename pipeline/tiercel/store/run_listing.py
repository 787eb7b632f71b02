"""The run folders in a folder: their metrics, and the settings in which their jobs differ."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from tiercel.errors import InputError
from tiercel.job.schema import Job
from tiercel.store.manifest import MANIFEST, read_json_object
from tiercel.store.ownership import is_our_metrics
from tiercel.store.run_folder import RunFolder


@dataclass(frozen=True)
class ListedRun:
    """`metrics` is empty for a run that has not finished."""

    folder: RunFolder
    metrics: dict[str, Any]
    settings: dict[str, Any]  # by dotted key; only those that are not at their default


def list_runs(parent: Path) -> list[ListedRun]:
    """The folder itself if it is a run's, and those directly inside it, by name."""
    try:
        folders = [RunFolder(path) for path in (parent, *sorted(parent.iterdir()))]
    except OSError as error:
        raise InputError(f"Cannot list {parent}: {error.strerror}. Name the folder that holds your runs.") from None
    runs = []
    for folder in folders:
        with suppress(PermissionError):
            finished = is_our_metrics(folder.metrics, folder.bundle)
            if finished or read_json_object(folder.processed / MANIFEST).get("kind") == "processed":
                metrics = read_json_object(folder.metrics) if finished else {}
                runs.append(ListedRun(folder, metrics, _settings(folder)))
    if not runs:
        raise InputError(f"{parent} holds no run folder. `tiercel run JOB` writes one under runs/.")
    return runs


def differing_keys(runs: list[ListedRun]) -> list[str]:
    """The settings that are not the same in all the jobs that are known."""
    jobs = [run.settings for run in runs if run.settings]
    keys = dict.fromkeys(key for job in jobs for key in job)
    return [key for key in keys if any(job.get(key) != jobs[0].get(key) for job in jobs)]


def _settings(folder: RunFolder) -> dict[str, Any]:
    values = read_json_object(folder.bundle / "job.json")
    with suppress(ValidationError):  # A later release's job is shown as it was stored.
        job = Job.model_validate(values)
        values = job.model_dump(mode="json", exclude_defaults=True)
        for name, section in (("retrieval", job.retrieval), ("ranking", job.ranking)):
            if section:
                values[name]["model"] = section.model
    return dict(_flattened(values, ""))


def _flattened(values: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, dict) and value:
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
