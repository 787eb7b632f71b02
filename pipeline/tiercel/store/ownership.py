"""Telling what Tiercel wrote from what it did not, before anything is replaced or deleted.

A folder's manifest lists its files. Where there is no list, because the manifest is damaged or lists none, files are
known by their names, but only in a folder that bears one of Tiercel's marks: a user's own
`processed/train/part-00000.parquet` has such a name too. Tiercel writes no links, so a link inside is never its own.
"""

import re
from collections.abc import Callable
from pathlib import Path

from tiercel.store.manifest import MANIFEST, is_altered, read_json_object

_ENCODING = r"encoding/(statistics\.json|vocabulary-\d{5}\.parquet)"
_POINT_IN_TIME = r"point_in_time/(state\.json|(table|totals|recent)-[\w-]+\.parquet)"
_NAMES = {
    "processed": (
        rf"(refit/)?({_ENCODING}"
        r"|(train|valid|test)/(part-\d{5}\.parquet|schema\.pbtxt|\.merlin/schema\.json)"
        r"|workflow/(metadata\.json|workflow\.pkl|categories/unique\..+\.parquet)"
        r"|(items(-today)?|users|attributes|baskets|popularity|queries-valid|queries-test)\.parquet"
        rf"|{_POINT_IN_TIME}|event_digests\.npz|bad-rows-(events|users|items|join-\d+)\.jsonl)"
    ),
    "bundle": (
        rf"{_ENCODING}|{_POINT_IN_TIME}|(job|schema|metrics)\.json|event_digests\.npz"
        r"|(users|items)/((ids|attributes)\.parquet|features\.json|feature-\d+\.npy|(seen|events)_\w+\.npy)"
        r"|retrieval/(settings\.json|index\.faiss|\w+\.npy)"
        r"|update/(state\.json|\w+\.npy)|weights/(retrieval|ranking)\.(json|npz)"
        r"|models/(query|item|ranker|sequence\w*)/(\w+\.(json|npy|pb|onnx|onnx\.data)|variables/variables\.[\w-]+)"
    ),
    "checkpoint": r"\w+-\d+\.npy|shards/(\.metadata|__\d+_\d+\.distcp)",
}
_WORKER_FILES = r"rank-\d+\.json|\.rank-\d+|\.?stall\.txt"
_RAY_MARK = "ray/.validate_storage_marker"
_METRICS_KEYS = {"rows", "workers", "seconds", "key"}
_HEAD_BYTES = 1 << 16


def files_except(folder: Path, is_ours: Callable[[str], object]) -> list[Path]:
    """The links under `folder`, and the files whose relative path fails `is_ours`; or itself, if it is a file."""
    if not folder.is_dir():
        return [folder] if folder.exists() else []
    return [
        path
        for path in sorted(folder.rglob("*"))
        if path.is_symlink() or not (path.is_dir() or is_ours(path.relative_to(folder).as_posix()))
    ]


def foreign_files(folder: Path, kind: str) -> list[Path]:
    """What Tiercel did not write in a folder that should be of this kind. A kind that it does not know has none."""
    if kind == "tensorboard":
        return files_except(folder, lambda name: _are_our_curves(folder / name))
    if kind == "workers":
        names = f"{_WORKER_FILES}|ray/.+" if (folder / _RAY_MARK).exists() else _WORKER_FILES
        return files_except(folder, re.compile(names).fullmatch)
    if kind not in _NAMES:
        return []
    manifest = read_json_object(folder / MANIFEST)
    has_our_manifest = manifest.get("kind") == kind and "format_version" in manifest
    if not has_our_manifest and not _bears_a_mark(folder, kind):
        return files_except(folder, lambda name: False)
    listed = manifest.get("checksums")
    ours = {MANIFEST, *listed} if isinstance(listed, dict) else {MANIFEST}
    if listed and not is_altered(manifest):
        return files_except(folder, ours.__contains__)
    return files_except(folder, lambda name: name in ours or re.fullmatch(_NAMES[kind], name))


def is_our_metrics(path: Path, bundle: Path) -> bool:
    """One that was cut short is known by the bundle's copy, which begins in the same way."""
    if not path.is_file():
        return False
    if len(_METRICS_KEYS & read_json_object(path).keys()) >= len(_METRICS_KEYS) - 1:
        return True
    return (bundle / MANIFEST).exists() and _head(bundle / path.name).startswith(_head(path))


def is_our_report(path: Path) -> bool:
    """By its title. An empty file holds nothing to lose."""
    return path.is_file() and (b"Tiercel report</title>" in _head(path) or not _head(path))


def is_our_lock(path: Path) -> bool:
    """Naming its last holder, or cut short by a full disk."""
    if not path.is_file() or path.is_symlink():
        return False
    text = _head(path)
    return b"process ".startswith(text) or re.fullmatch(rb"process \d+( o?| on( .*\n?)?)?", text) is not None


def _bears_a_mark(folder: Path, kind: str) -> bool:
    if kind == "checkpoint":
        return re.fullmatch(r"\d{8}", folder.name) is not None
    return {"format", "rules", "vocabularies"} <= read_json_object(folder / "encoding/statistics.json").keys()


def _are_our_curves(path: Path) -> bool:
    """Every program's TensorBoard files have the same names, so the curves' tags decide."""
    if not path.name.startswith("events.out.tfevents."):
        return False
    return re.search(rb"(retrieval|ranking)/loss", _head(path)) is not None


def _head(path: Path) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES)
