"""The paths in a job, which are relative to the folder of its file."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

DATABASE_FILE = re.compile(r"(?i)^(sqlite|duckdb):///")  # A path follows.
_FOLDER_STARTS = ("./", "../", "~", "/")  # Any other `encoder` is a model's name on the hub.


def path_places(values: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any], str]]:
    """For each path or URL: its dotted key, the map that holds it, and its key there."""
    for name, table in _tables(values):
        for key in ("path", "database", "query_folder"):
            if isinstance(table.get(key), str):
                yield f"{name}.{key}", table, key
        splits = _map_at(table, "path")
        yield from ((f"{name}.path.{split}", splits, split) for split in splits if isinstance(splits[split], str))
        for column, options in _map_at(table, "text").items():
            if isinstance(options, dict) and str(options.get("encoder")).startswith(_FOLDER_STARTS):
                yield f"{name}.text.{column}.encoder", options, "encoder"
    if isinstance(_map_at(values, "training").get("warm_start"), str):
        yield "training.warm_start", values["training"], "warm_start"


def anchor_paths(values: dict[str, Any], folder: Path) -> None:
    """Make every local path absolute."""
    _change_paths(values, lambda path: _anchored(path, folder))


def move_paths(values: dict[str, Any], old_folder: Path, new_folder: Path) -> None:
    """Make the relative paths lead from `new_folder` to where they led from `old_folder`."""

    def moved(path: str) -> str:
        if Path(path).expanduser().is_absolute():
            return path
        relative = os.path.relpath(absolute := _anchored(path, old_folder), new_folder.resolve())
        return absolute if relative.startswith("~") else relative

    _change_paths(values, moved)


def _change_paths(values: dict[str, Any], changed: Callable[[str], str]) -> None:
    for _, table in _tables(values):
        if table.get("query") and not table.get("database") and not table.get("query_folder"):
            table["query_folder"] = "."
    for _, holder, key in path_places(values):
        path = DATABASE_FILE.sub("", holder[key])
        if path and "://" not in path:
            holder[key] = holder[key].removesuffix(path) + changed(path)


def _tables(values: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    yield from ((name, _map_at(values, name)) for name in ("events", "users", "items"))
    joins = _map_at(_map_at(values, "events"), "joins")
    yield from ((f"events.joins.{name}", _map_at(joins, name)) for name in joins)


def _map_at(values: dict[str, Any], key: str) -> dict[str, Any]:
    """The job has not been checked yet, so anything may be there."""
    return values[key] if isinstance(values.get(key), dict) else {}


def _anchored(path: str, folder: Path) -> str:
    return os.path.normpath(folder.resolve() / Path(path).expanduser())
