"""A job file as plain values that remember their lines."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from tiercel.errors import InputError
from tiercel.job.redaction import redact

MAX_BYTES = 1_000_000
MAX_DEPTH = 20
MAX_VALUES = 200_000

KeyPath = tuple[str | int, ...]

_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9_]{0,30})")
_DECIMAL = re.compile(r"[-+]?(\d+\.\d*|\.\d+|\d+(?=[eE]))([eE][-+]?\d+)?")
_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}


@dataclass
class Document:
    """The values of a job file, and where each was written."""

    path: Path
    values: dict[str, Any] = field(default_factory=dict)
    lines: dict[KeyPath, int] = field(default_factory=dict)
    overridden: set[KeyPath] = field(default_factory=set)
    removed: list[KeyPath] = field(default_factory=list)

    def error(self, keys: KeyPath, problem: str) -> InputError:
        """An error at the nearest enclosing key that was written down."""
        for length in range(len(keys), 0, -1):
            if keys[:length] in self.overridden:
                return InputError(f"--set {dotted(keys[:length])}: {problem}")
            if keys[:length] in self.lines:
                return InputError(f"{self.path}, line {self.lines[keys[:length]]}: {problem}")
        return InputError(f"{self.path}: {problem}")

    def override(self, assignment: str) -> None:
        """Apply one `--set KEY=VALUE`. The value `null` removes the key."""
        name, equals, text = assignment.partition("=")
        keys = tuple(name.strip().split("."))
        if not equals or not all(keys):
            raise InputError(f"--set {redact(assignment)}: expected KEY=VALUE, such as ranking.epochs=3")
        value = _Parser(f"--set {name}").parse(text)
        self.overridden.add(keys)
        self.removed += [keys] if value is None else []
        section = self.values
        for depth, key in enumerate(keys[:-1], start=1):
            held = section.get(key)
            if value is None and not isinstance(held, dict | list) and keys[depth] not in (held, "column"):
                return  # The section is absent, or in a short form that lacks this key.
            if held is None:
                section[key] = {}
                self.overridden.add(keys[:depth])
            elif not isinstance(held, dict):
                raise InputError(f"--set {name}: {dotted(keys[:depth])} is not a map; set it as a whole")
            section = section[key]
        if value is None:
            section.pop(keys[-1], None)
        else:
            section[keys[-1]] = value


def dotted(keys: KeyPath) -> str:
    """A key as users write it: `ranking.epochs`."""
    return ".".join(map(str, keys))


def read_document(path: Path) -> Document:
    """Parse a job file, within the limits on its size."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Give a job file; `tiercel init FILE` proposes one.") from None
    if len(content) > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES:,} bytes, too large for a job file. Give the job's YAML file.")
    parser = _Parser(str(path))
    values = parser.parse(content)
    if not isinstance(values, dict):
        raise InputError(f"{path} is not a job file: expected keys such as `version` and `events`.")
    return Document(path, values, parser.lines)


def as_yaml(values: dict[str, Any]) -> str:
    """Text that `read_document` reads back as these values."""
    return yaml.dump(values, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=120)


class _Dumper(yaml.SafeDumper):
    """Also quotes the text that only YAML 1.2 would take for a number, such as `1e3`."""

    def represent_text(self, text: str) -> yaml.ScalarNode:
        needs_quotes = not isinstance(_plain_scalar(text), str) or not text.isprintable()
        return self.represent_scalar("tag:yaml.org,2002:str", text, style='"' if needs_quotes else None)


_Dumper.add_representer(str, _Dumper.represent_text)


class _Parser:
    """Reads scalars as YAML 1.2 does, since 1.1 makes `007` a 7, `no` false and `1e-3` text."""

    def __init__(self, source: str) -> None:
        self.lines: dict[KeyPath, int] = {}
        self._source = source
        self._count = 0

    def parse(self, content: str | bytes) -> Any:
        try:
            self._check_nesting(content)
            root = yaml.compose(content, yaml.SafeLoader)
        except yaml.MarkedYAMLError as error:
            raise self._error(error.problem_mark, f"not valid YAML: {error.problem}") from None
        except yaml.YAMLError:
            raise InputError(f"{self._source} is not YAML text. Save the job file as UTF-8.") from None
        return None if root is None else self._value(root, ())

    def _check_nesting(self, content: str | bytes) -> None:
        depth = 0
        for event in yaml.parse(content, yaml.SafeLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH:
                raise self._error(event.start_mark, f"nested over {MAX_DEPTH} levels deep; check the brackets")

    def _value(self, node: yaml.Node, keys: KeyPath) -> Any:
        self._count += 1
        if len(keys) > MAX_DEPTH or self._count > MAX_VALUES:
            raise self._error(node.start_mark, f"over {MAX_VALUES:,} values or {MAX_DEPTH} levels; use fewer aliases")
        if isinstance(node, yaml.ScalarNode):
            return node.value if node.style else _plain_scalar(node.value)
        if isinstance(node, yaml.SequenceNode):
            self.lines.update({(*keys, index): item.start_mark.line + 1 for index, item in enumerate(node.value)})
            return [self._value(item, (*keys, index)) for index, item in enumerate(node.value)]
        mapping = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise self._error(key.start_mark, "a key must be a name; put it in quotes")
            here = (*keys, key.value)
            if key.value in mapping:
                raise self._error(key.start_mark, f"`{key.value}` repeats line {self.lines[here]}; remove one")
            self.lines[here] = key.start_mark.line + 1
            mapping[key.value] = self._value(value, here)
        return mapping

    def _error(self, mark: Any, problem: str) -> InputError:
        return InputError(f"{self._source}, line {mark.line + 1 if mark else 1}: {problem}")


def _plain_scalar(text: str) -> Any:
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if _INTEGER.fullmatch(text):
        return int(text.replace("_", ""))
    return float(text) if _DECIMAL.fullmatch(text) else text
