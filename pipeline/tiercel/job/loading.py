"""From a job file and its overrides to a checked `Job`."""

import difflib
import typing
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from tiercel.errors import InputError
from tiercel.job.document import Document, KeyPath, dotted, read_document
from tiercel.job.implied import with_implied_keys
from tiercel.job.paths import anchor_paths
from tiercel.job.redaction import redact
from tiercel.job.rules import broken_rules
from tiercel.job.schema import Job


def load_job(path: Path, overrides: Iterable[str] = (), complete: Callable[[Job], Job] | None = None) -> Job:
    """`complete` may add keys from the data before the rules are checked."""
    document = read_document(path)
    for assignment in overrides:
        document.override(assignment)
    for removed in document.removed:
        for length in range(1, len(removed) + 1):
            if known := _locate(removed[:length])[1]:
                raise _unknown_key(document, removed[:length], known, removed)
    anchor_paths(document.values, path.absolute().parent)
    try:
        job = Job.model_validate(document.values)
    except ValidationError as failure:
        raise _explain(failure, document) from None
    job = with_implied_keys(complete(job) if complete else job)
    for keys, problem in broken_rules(job):
        raise document.error(keys, problem)
    return job


def _explain(failure: ValidationError, document: Document) -> InputError:
    """A misspelt key is also a missing one, so unknown keys are reported first."""
    error = min(failure.errors(), key=lambda e: (e["type"] != "extra_forbidden", -len(e["loc"])))
    keys, known = _locate(error["loc"])
    if error["type"] == "extra_forbidden":
        return _unknown_key(document, keys, known, keys)
    if error["type"] == "missing":
        return document.error(keys, f"`{dotted(keys)}` is missing; add it")
    if error["type"] == "value_error":
        return document.error(keys, f"`{dotted(keys)}`: {error['ctx']['error']}")
    expected = "should be a map of keys" if error["type"] == "model_type" else error["msg"].removeprefix("Input ")
    return document.error(keys, f"`{dotted(keys)}` {expected}, got {redact(repr(error['input']))[:80]}")


def _unknown_key(document: Document, keys: KeyPath, known: list[str], written_at: KeyPath) -> InputError:
    nearest = difflib.get_close_matches(str(keys[-1]), known, n=1, cutoff=0.5)
    remedy = f"Did you mean `{nearest[0]}`?" if nearest else f"The keys here are {', '.join(known)}."
    return document.error(written_at, f"unknown key `{dotted(keys)}`. {remedy}")


def _locate(location: KeyPath) -> tuple[KeyPath, list[str]]:
    """The location without pydantic's names for union members, and the keys that are valid at its end."""
    keys: list[str | int] = []
    section: type[BaseModel] | None = Job
    known: list[str] = []
    in_map = False
    for position, key in enumerate(location):
        if isinstance(key, int) or in_map:
            keys.append(key)
            in_map = False
        elif section is not None and key in section.model_fields:
            keys.append(key)
            annotation = section.model_fields[key].annotation
            in_map = _is_map(annotation)
            section = next(_sections_in(annotation), None)
        elif section is not None and position == len(location) - 1 and key not in ("str", section.__name__):
            keys.append(key)
            known = list(section.model_fields)
    return tuple(keys), known


def _is_map(annotation: Any) -> bool:
    origin = typing.get_origin(annotation)
    return origin is dict or (origin is not list and any(map(_is_map, typing.get_args(annotation))))


def _sections_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if typing.get_origin(annotation) is None and isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from _sections_in(argument)
