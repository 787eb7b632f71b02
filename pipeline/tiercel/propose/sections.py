"""One table's part of a proposed job file, and its YAML."""

import itertools
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from tiercel.formats.databases.interface import quoted
from tiercel.formats.files.source_file import is_url
from tiercel.job.redaction import redact, without_password
from tiercel.propose.column_profiles import Profile
from tiercel.propose.table_profiles import TableProfile

DOUBT = "CHECK:"


@dataclass(eq=False)
class Section:
    """`events`, `users` or `items`. Without a `table`, its columns are in the events."""

    title: str
    table: TableProfile | None = None
    id_name: str = ""
    needs_decimal: bool = False
    _renamed: dict[str, str] = field(default_factory=dict)
    replaced: dict[str, str] = field(default_factory=dict)  # by column, the SQL that stands for it
    _lines: list[tuple[str, str]] = field(default_factory=list)  # each with its key
    _features: dict[str, dict[str, dict[str, Any]]] = field(default_factory=dict)
    _left_out: dict[str, list[str]] = field(default_factory=dict)

    @property
    def has_features(self) -> bool:
        """Whether any feature has been added."""
        return bool(self._features)

    @property
    def sheet(self) -> str | None:
        """The sheet that was chosen, of a workbook that has several."""
        return self.table.source.options.sheet if self.table else None

    def name(self, column: Profile, role: str) -> str:
        """The column's name in the job. Where there is no header, it is named for its first role."""
        if self.table is None or self.table.has_header or column.name not in self.table.source.names:
            return column.name
        return self._renamed.setdefault(column.name, role)

    def set(self, key: str, value: Any, comment: str = "") -> None:
        """Write a key."""
        self.id_name = value if key == "id" else self.id_name
        self._lines.append((key, yaml_line(key, value, comment)))

    def suggest(self, key: str, value: Any, comment: str) -> None:
        """Write a key that is commented out."""
        self.comment(yaml_line(key, value, comment))

    def comment(self, text: str) -> None:
        """Write a line of comment."""
        self._lines.append(("", f"# {text}"))

    def withdraw(self, keys: tuple[str | int, ...], problem: str) -> bool:
        """Take back the key or the feature that breaks a rule. False if there is none that could go."""
        kind, name = str(keys[0]), str(keys[-1])
        if self._features.get(kind, {}).pop(name, None) is not None:
            self._features = {kind: columns for kind, columns in self._features.items() if columns}
            self._left_out.setdefault(f"since {problem.partition(';')[0]}", []).append(name)
            return True
        before, self._lines = self._lines, [line for line in self._lines if line[0] != kind or kind == "id"]
        return before != self._lines

    def leave_out(self, column: Profile, reason: str) -> None:
        """Name the column in a comment at the end."""
        self._left_out.setdefault(reason, []).append(column.name)

    def add_feature(self, column: Profile, kind: str, options: dict[str, Any], name: str = "") -> None:
        """Declare the column under `kind`, by `name` if it has been given one."""
        self._features.setdefault(kind, {})[name or column.name] = options

    def text(self) -> str:
        """The section as YAML."""
        lines = [*self._location(), *self._query(), *(line for _, line in self._lines)]
        for kind, columns in self._features.items():
            runs = itertools.groupby(columns.items(), key=lambda pair: pair[1])
            short = {name: dict(options) for options, run in runs for name in _ranges([name for name, _ in run])}
            lines.append(yaml_line(kind, short if any(short.values()) else list(short)))
        lines += [f"# Left out, {reason}: {_flow(_ranges(names))[1:-1]}" for reason, names in self._left_out.items()]
        return "\n  ".join([f"{self.title}:", *lines])

    def _query(self) -> list[str]:
        if self.table is None:
            return []
        unused, group = (
            {name for names in self._left_out.values() for name in names},
            quoted(self.table.filled_by or ""),
        )
        filled = {n: f"max({quoted(n)}) OVER (PARTITION BY {group})" for n in self.table.filled if n not in unused}
        if not (columns := [f"    {sql} AS {quoted(name)}" for name, sql in (filled | self.replaced).items()]):
            return []
        why = f"{DOUBT} these have a value only on the first row of each {self.table.filled_by!r}" if filled else ""
        query = ["  SELECT * REPLACE (", *(f"{line}," for line in columns[:-1]), columns[-1], f"  ) FROM {self.title}"]
        if not all(map(str.isprintable, query)):
            return [yaml_line("query", "\n".join(query), why)]
        return [f"{'query: |':<40}  # {why}" if why else "query: |", *query]

    def _location(self) -> list[str]:
        if self.table is None:
            return []
        path = self.table.path
        if self.table.source.options.database:
            address = without_password(path) if is_url(path) else str(Path(path).absolute())
            hint = "the password is read from PGPASSWORD" if address != path and is_url(path) else ""
            return [yaml_line("database", address, hint), yaml_line("query", self.table.source.options.query)]
        lines = [yaml_line("path", redact(path) if is_url(path) else str(Path(path).absolute()))]
        if self.sheet:
            lines.append(yaml_line("sheet", self.sheet, f"{DOUBT} the workbook has other sheets"))
        csv: dict[str, Any] = {}
        doubts = []
        if not self.table.has_header:
            csv["columns"] = _ranges([self._renamed.get(column.name, column.name) for column in self.table.columns])
            doubts.append("the file has no header, so these are guesses")
        if self.needs_decimal:
            csv["decimal"] = "."
            doubts.append("no number shows if the decimal mark is a point or a comma")
        return [*lines, yaml_line("csv", csv, f"{DOUBT} {'; '.join(doubts)}")] if csv else lines


def _ranges(names: list[str]) -> list[str]:
    """`C1`, `C2` and `C3` as `C1..C3`."""

    def run_key(pair: tuple[int, str]) -> tuple[Any, ...]:
        position, name = pair
        numbered = re.fullmatch(r"(\D+)([1-9]\d{0,8}|0)", name)
        return (numbered[1], int(numbered[2]) - position) if numbered else (position,)

    short = []
    for _, pairs in itertools.groupby(enumerate(names), run_key):
        run = [name for _, name in pairs]
        short += [f"{run[0]}..{run[-1]}"] if len(run) > 2 else run
    return short


def yaml_line(key: str, value: Any, comment: str = "") -> str:
    """One key on one line, with its comment in a column."""
    line = f"{key}: {_flow([value])[1:-1]}"
    return f"{line:<40}  # {comment}" if comment else line


class _OneLineDumper(yaml.SafeDumper):
    """A line break in a column's name must not end a comment."""

    def choose_scalar_style(self) -> str:
        return super().choose_scalar_style() if getattr(self.event, "value", "").isprintable() else '"'


def _flow(value: list[Any]) -> str:
    options: dict[str, Any] = {"default_flow_style": True, "sort_keys": False, "allow_unicode": True, "width": 2**30}
    return yaml.dump(value, Dumper=_OneLineDumper, **options).strip()
