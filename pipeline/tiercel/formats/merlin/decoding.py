"""Columns of NVTabular's output, made to read as ids: for training on it, and for scoring more of it."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import pyarrow as pa

from tiercel import progress
from tiercel.errors import InputError
from tiercel.formats.files.listing import find_files
from tiercel.formats.merlin.categories import codebook_for
from tiercel.formats.merlin.job_from_tags import training_files
from tiercel.formats.merlin.stored_schema import MerlinColumn, merlin_columns
from tiercel.formats.tables.fingerprint import paths_of
from tiercel.job.features import features_of
from tiercel.job.redaction import redact
from tiercel.job.schema import Job
from tiercel.values.codes import Codebook
from tiercel.values.columns import Column, find_name


def for_training(job: Job, columns: Mapping[str, Column]) -> dict[str, Column]:
    """The columns, each with its codebook if the events are NVTabular's output."""
    if job.events.format != "merlin":
        return dict(columns)
    files = training_files(job)
    coded = _coded(merlin_columns(files), columns)
    for path in paths_of(job.events):
        for name, other in _coded(merlin_columns(find_files(path)), columns).items():
            if name in coded and other.last_code != coded[name].last_code:
                raise _another_workflow(path, other)
    by_domain = {column.domain: column for column in coded.values()}
    found = {domain: codebook_for(files, column) for domain, column in by_domain.items()}
    codebooks = {name: found[column.domain][0] for name, column in coded.items()}
    for name in (feature.name for feature in features_of(job) if feature.role == "id" and feature.name in coded):
        source = found[coded[name].domain][1]
        progress.say(
            f"{name}: ids are from {source}." if source else f"{name}: no categories were found; ids are codes."
        )
        if job.retrieval:
            # All unknown ids have one code, which must not become one very busy user or one very popular item.
            codebooks[name] = replace(codebooks[name], unknown_id=None)
    return {name: replace(column, codes=codebooks.get(name)) for name, column in columns.items()}


def for_scoring(path: str, columns: Mapping[str, Column], ids_of: Callable[[str], pa.Array]) -> dict[str, Column]:
    """Rows with a Merlin schema beside them hold codes, for which `ids_of` a feature gives the trained vocabulary."""
    decoding = dict(columns)
    for name, column in _coded(merlin_columns(find_files(path)), columns).items():
        if len(ids := ids_of(name)) != column.last_code + 1 - column.first_code:
            raise _another_workflow(path, column)
        decoding[name] = replace(columns[name], codes=Codebook(ids, column.first_code))
    return decoding


def _coded(schema: Mapping[str, MerlinColumn], columns: Mapping[str, Column]) -> dict[str, MerlinColumn]:
    wanted = {name: column.name for name, column in columns.items() if column.kind in ("id", "id_list")}
    stored = {name: find_name(column, list(schema), "The Merlin schema") for name, column in wanted.items()}
    return {name: schema[column] for name, column in stored.items() if column and schema[column].domain}


def _another_workflow(path: str, column: MerlinColumn) -> InputError:
    return InputError(
        f"{redact(path)} has another number of codes for {column.name!r} than the training data. "
        "Transform all the data with one fitted workflow."
    )
