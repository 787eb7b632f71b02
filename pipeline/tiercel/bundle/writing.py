"""Completes a bundle around its networks and its encoding."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tiercel.bundle import layout
from tiercel.bundle.entities import Entities, write_entities
from tiercel.bundle.retrieval import RetrievalModel
from tiercel.bundle.schema import schema_record
from tiercel.job.features import Feature
from tiercel.job.redaction import public_job
from tiercel.job.schema import Job
from tiercel.store.arrays import save_array
from tiercel.store.manifest import MANIFEST, checksums, read_json_object, sha256_of, write_manifest
from tiercel.version import VERSION


def write_bundle(
    folder: Path,
    *,
    key: str,
    job: Job,
    features: Sequence[Feature],
    entities: Mapping[str, Iterable[Entities]],
    attributes: pa.Table | None,
    metrics: Mapping[str, Any],
    retrieval: RetrievalModel | None,
) -> None:
    """`folder` already holds `models/` and `encoding/`. `entities` has the users and the items, each in parts."""
    counts = {owner: write_entities(parts, folder, owner) for owner, parts in entities.items()}
    if attributes is not None:
        pq.write_table(attributes, folder / layout.ATTRIBUTES)
    records = {layout.JOB: public_job(job), layout.SCHEMA: schema_record(features), layout.METRICS: metrics}
    for name, record in records.items():
        (folder / name).write_text(json.dumps(record, indent=1) + "\n")
    if retrieval is not None:
        retrieval.write(folder, job.retrieval is not None and job.retrieval.index == "faiss", job.seed)
    details = {"tiercel": VERSION, **counts, "checksums": checksums(folder)}
    write_manifest(folder, layout.KIND, layout.VERSION, key, details)


def add_arrays(folder: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """Add files to a bundle that has not been published yet, without reading the others again."""
    manifest = read_json_object(folder / MANIFEST)
    details = {name: manifest[name] for name in ("tiercel", layout.USERS, layout.ITEMS, "checksums")}
    for name, array in arrays.items():
        save_array(folder / name, array)
        details["checksums"][name] = sha256_of(folder / name)
    write_manifest(folder, layout.KIND, layout.VERSION, manifest["key"], details)
