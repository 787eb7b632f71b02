"""Completes a bundle around the models that training has saved."""

import hashlib
import json
import shutil
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from tiercel.bundle import layout
from tiercel.bundle.candidate_ranking import CandidateRanking
from tiercel.bundle.entities import write_entities
from tiercel.bundle.stored_signals import StoredSignals
from tiercel.bundle.update_state import UpdateState
from tiercel.errors import TiercelError
from tiercel.job.redaction import public_job
from tiercel.job.schema import Job
from tiercel.progress import say
from tiercel.search.faiss_index import build_index
from tiercel.store.arrays import save_array
from tiercel.store.manifest import MANIFEST, checksums, read_json_object, write_manifest
from tiercel.store.processed import Processed
from tiercel.version import VERSION


@dataclass(frozen=True)
class RetrievalExport:
    """The towers' score of an item for a user is the dot product of their vectors. Rows follow the view's tables."""

    item_vectors: np.ndarray  # [items, d]
    user_vectors: np.ndarray  # [users, d]
    popularity: np.ndarray  # [items], the scores for an unknown user
    embedding_dim: int  # the learnt, unit-length columns; those after them are popularity terms
    rerank_weight: float = 0.0
    baselines: Mapping[str, np.ndarray] = field(default_factory=dict)  # each [items]
    signals: StoredSignals | None = None
    update_state: UpdateState | None = None
    candidate_ranking: CandidateRanking | None = None


def write_bundle(
    folder: Path, *, job: Job, view: Path, key: str, metrics: Mapping[str, Any], retrieval: RetrievalExport | None
) -> None:
    """`folder` already holds `models/`; `view` is the processed data that they were trained on."""
    processed = Processed(view)
    shutil.copytree(processed.encoding, folder / layout.ENCODING)
    tables = {layout.USERS: processed.users, layout.ITEMS: processed.items}
    counts = {name: write_entities(source, folder / name) for name, source in tables.items() if source.exists()}
    if processed.attributes.exists():
        shutil.copyfile(processed.attributes, folder / layout.ATTRIBUTES)
    _write_json(folder / layout.JOB, public_job(job))
    _write_json(folder / layout.METRICS, metrics)
    if retrieval is not None:
        with_index = job.retrieval is not None and job.retrieval.index == "faiss"
        _write_retrieval(folder, retrieval, counts, with_index, job.seed)
    details = {"tiercel": VERSION, **counts, "checksums": checksums(folder)}
    write_manifest(folder, layout.KIND, layout.VERSION, key, details)


def add_arrays(folder: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """Add files to a bundle that has not been published yet, without reading the others again."""
    manifest = read_json_object(folder / MANIFEST)
    details = {name: manifest[name] for name in ("tiercel", layout.USERS, layout.ITEMS, "checksums")}
    for name, array in arrays.items():
        save_array(folder / name, array)
        details["checksums"][name] = hashlib.sha256((folder / name).read_bytes()).hexdigest()
    write_manifest(folder, layout.KIND, manifest["format_version"], manifest["key"], details)


def _write_retrieval(
    folder: Path, export: RetrievalExport, counts: Mapping[str, int], with_index: bool, seed: int
) -> None:
    (folder / layout.RETRIEVAL).parent.mkdir()
    items, dim = counts[layout.ITEMS], export.item_vectors.shape[1]
    baselines = np.array(list(export.baselines.values())) if export.baselines else np.empty((0, items))
    for name, array, shape in (
        (layout.ITEM_VECTORS, export.item_vectors, (items, dim)),
        (layout.USER_VECTORS, export.user_vectors, (counts[layout.USERS], dim)),
        (layout.POPULARITY, export.popularity, (items,)),
        (layout.BASELINES, baselines, (len(export.baselines), items)),
    ):
        if array.shape != shape:
            raise ValueError(f"expected the shape {shape} for {name}, got {array.shape}")
        if not np.isfinite(array.sum(dtype=np.float64)):
            raise TiercelError(f"{name} holds NaN or infinity, so no bundle was written. Lower the learning rate.")
        save_array(folder / name, np.ascontiguousarray(array, dtype=np.float32))
    index = None
    if with_index:
        content, index = build_index(export.item_vectors, export.user_vectors, seed)
        (folder / layout.INDEX).write_bytes(content)
        say(f"FAISS index: recall@10 of {index['recall@10']:.3f} against exact search")
    settings = {
        "embedding_dim": int(export.embedding_dim),
        "rerank_weight": float(export.rerank_weight),
        "baselines": list(export.baselines),
        "index": index,
        "signals": export.signals and export.signals.write(folder),
        "candidate_ranking": export.candidate_ranking and asdict(export.candidate_ranking),
    }
    if export.update_state:
        export.update_state.write(folder)
    _write_json(folder / layout.RETRIEVAL, settings)


def _write_json(path: Path, value: Any) -> None:
    path.write_text(json.dumps(value, indent=1) + "\n")
