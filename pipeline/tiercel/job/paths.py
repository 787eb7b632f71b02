"""The paths in a job, which are relative to the folder of its file."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_PATH_KEYS = ("events", "path"), ("users", "path"), ("items", "path"), ("training", "warm_start")
_FOLDER_STARTS = ("./", "../", "~", "/")  # Any other `encoder` is a model's name on the hub.


def path_places(values: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any], str]]:
    """For each path or URL: its dotted key, the map that holds it, and its key there."""
    for name, key in _PATH_KEYS:
        section = values.get(name)
        path = section.get(key) if isinstance(section, dict) else None
        if isinstance(path, dict):
            yield from ((f"{name}.{key}.{split}", path, split) for split in path if isinstance(path[split], str))
        elif isinstance(path, str):
            yield f"{name}.{key}", values[name], key
    for name in ("users", "items"):
        section = values.get(name)
        texts = section.get("text") if isinstance(section, dict) else None
        for column, options in texts.items() if isinstance(texts, dict) else ():
            if isinstance(options, dict) and str(options.get("encoder")).startswith(_FOLDER_STARTS):
                yield f"{name}.text.{column}.encoder", options, "encoder"


def anchor_paths(values: dict[str, Any], folder: Path) -> None:
    """Make every local path absolute."""
    for _, holder, key in path_places(values):
        if "://" not in holder[key]:
            holder[key] = _anchored(holder[key], folder)


def move_paths(values: dict[str, Any], old_folder: Path, new_folder: Path) -> None:
    """Make the relative paths lead from `new_folder` to where they led from `old_folder`."""
    for _, holder, key in path_places(values):
        if "://" not in holder[key] and not Path(holder[key]).expanduser().is_absolute():
            absolute = _anchored(holder[key], old_folder)
            relative = os.path.relpath(absolute, new_folder.resolve())
            holder[key] = absolute if relative.startswith("~") else relative


def _anchored(path: str, folder: Path) -> str:
    return os.path.normpath(folder.resolve() / Path(path).expanduser())
