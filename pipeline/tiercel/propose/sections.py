"""One table's part of a proposed job file, and its YAML."""

import itertools
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from tiercel.formats.files.listing import is_url
from tiercel.job.redaction import redact
from tiercel.propose.column_profiles import Profile, TableProfile
from tiercel.propose.roles import has_id_name

DOUBT = "CHECK:"


@dataclass
class Section:
    title: str
    table: TableProfile | None = None
    renamed: dict[str, str] = field(default_factory=dict)  # where there is no header, a column is named for its role
    id_name: str = ""
    _lines: list[str] = field(default_factory=list)
    _features: dict[str, dict[str, dict[str, Any]]] = field(default_factory=dict)
    _left_out: dict[str, list[str]] = field(default_factory=dict)

    @property
    def has_features(self) -> bool:
        return bool(self._features)

    def name(self, column: Profile, role: str) -> str:
        if self.table is None or self.table.has_header:
            return column.name
        return self.renamed.setdefault(column.name, role)

    def set(self, key: str, value: Any, comment: str = "") -> None:
        self.id_name = value if key == "id" else self.id_name
        self._lines.append(_line(key, value, comment))

    def suggest(self, key: str, value: Any, comment: str) -> None:
        self._lines.append(f"# {_line(key, value, comment)}")

    def leave_out(self, column: Profile, reason: str) -> None:
        self._left_out.setdefault(reason, []).append(column.name)

    def add_feature(self, column: Profile) -> None:
        kind, options = _declaration(column)
        self._features.setdefault(kind, {})[column.name] = options

    def add_history(self, column: Profile, item_id: str) -> None:
        self.add_feature(column)
        self._features["multi_hot"][column.name] |= {"keep": "last", "vocabulary": item_id}
        self._lines.append(f"# {DOUBT} {_flow([column.name])[1:-1]} is taken to list earlier items, oldest first")

    def text(self) -> str:
        lines = [*self._location(), *self._lines]
        for kind, columns in self._features.items():
            runs = itertools.groupby(columns.items(), key=lambda pair: pair[1])
            short = {name: dict(options) for options, run in runs for name in _ranges([name for name, _ in run])}
            lines.append(_line(kind, short if any(short.values()) else list(short)))
        lines += [f"# Left out, {reason}: {_flow(_ranges(names))[1:-1]}" for reason, names in self._left_out.items()]
        return "\n  ".join([f"{self.title}:", *lines])

    def _location(self) -> list[str]:
        if self.table is None:
            return []
        path = self.table.path
        lines = [_line("path", redact(path) if is_url(path) else str(Path(path).absolute()))]
        if not self.table.has_header:
            names = _ranges([self.renamed.get(column.name, column.name) for column in self.table.columns])
            lines.append(_line("csv", {"columns": names}, f"{DOUBT} the file has no header, so these are guesses"))
        return lines


def _declaration(column: Profile) -> tuple[str, dict[str, Any]]:
    if column.shape == "vector":
        return "vector", {}
    if column.shape == "list":
        return "multi_hot", {"separator": column.separator} if column.separator else {}
    if column.shape != "number" or (column.is_whole and has_id_name(column)):
        return "categorical", {}
    sizes = np.abs(column.known_numbers)
    long_tail = len(sizes) > 0 and sizes.max() > 10 * max(float(np.median(sizes)), 1.0) - 1
    options: dict[str, Any] = {"transform": "log"} if long_tail else {}
    # The default fill is 0, which is no neutral value for a year or an age.
    return "numeric", {**options, "fill": "median"} if len(sizes) < len(column.codes) and 0 not in sizes else options


def _ranges(names: list[str]) -> list[str]:
    """`C1`, `C2` and `C3` as `C1..C3`."""

    def run_key(pair: tuple[int, str]) -> tuple[Any, ...]:
        position, name = pair
        numbered = re.fullmatch(r"(\D+)([1-9]\d{0,8}|0)", name)
        return (numbered[1], int(numbered[2]) - position) if numbered else (position,)

    runs = ([name for _, name in run] for _, run in itertools.groupby(enumerate(names), run_key))
    return [name for run in runs for name in ([f"{run[0]}..{run[-1]}"] if len(run) > 2 else run)]


def _line(key: str, value: Any, comment: str = "") -> str:
    line = f"{key}: {_flow([value])[1:-1]}"
    return f"{line:<40}  # {comment}" if comment else line


class _OneLineDumper(yaml.SafeDumper):
    """A line break in a column's name must not end a comment."""

    def choose_scalar_style(self) -> str:
        return super().choose_scalar_style() if getattr(self.event, "value", "").isprintable() else '"'


def _flow(value: list[Any]) -> str:
    options: dict[str, Any] = {"default_flow_style": True, "sort_keys": False, "allow_unicode": True, "width": 2**30}
    return yaml.dump(value, Dumper=_OneLineDumper, **options).strip()
