"""A folder's manifest is written last: it says that the folder is whole, in which format, and what went in."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import google_crc32c

from tiercel.errors import InputError

MANIFEST = "manifest.json"
_OWN_CHECKSUM = "manifest_checksum"
_BLOCK_BYTES = 1 << 20

# What the readers of each kind look up, beside `key`.
_REQUIRED: dict[str, dict[str, Any]] = {
    "bundle": {"checksums": object},
    "checkpoint": {"checksums": dict, "state": dict, "arrays": dict},
    "processed": {
        "job_key": str,
        "seconds": (int, float),
        "read": int,
        "notes": list,
        **dict.fromkeys(("rows", "dropped", "joins", "parts", "columns"), dict),
    },
}


def make_key(*values: Any) -> str:
    """A short digest of JSON values."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:32]


def write_manifest(folder: Path, kind: str, version: int, key: str, details: Mapping[str, Any]) -> None:
    """`key` stands for all that went into the folder."""
    manifest = {"kind": kind, "format_version": version, "key": key, **details}
    manifest[_OWN_CHECKSUM] = make_key(json.loads(json.dumps(manifest)))  # as a reader will see it
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=1, allow_nan=False) + "\n")


def read_manifest(folder: Path, kind: str, version: int) -> dict[str, Any] | None:
    """`kind`, `format_version`, `key` and the details. None if it is absent, damaged or of another kind."""
    manifest = read_json_object(folder / MANIFEST)
    found = manifest.get("format_version")
    if manifest.get("kind") != kind or not isinstance(found, int):
        return None
    if found > version:
        raise InputError(f"{folder} is in format {found}, and this Tiercel reads up to {version}. Upgrade Tiercel.")
    required = {"key": str, **_REQUIRED.get(kind, {})}
    if not all(name in manifest and isinstance(manifest[name], types) for name, types in required.items()):
        return None
    if kind == "checkpoint" and is_altered(manifest):  # its manifest holds the state of the training itself
        return None
    return manifest


def is_altered(manifest: Mapping[str, Any]) -> bool:
    """Whether it differs from what was written, as far as its own checksum tells."""
    content = {name: value for name, value in manifest.items() if name != _OWN_CHECKSUM}
    return _OWN_CHECKSUM in manifest and manifest[_OWN_CHECKSUM] != make_key(content)


def read_json_object(path: Path) -> dict[str, Any]:
    """Empty if the file is absent or holds anything but a JSON object."""
    try:
        content = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError):
        return {}
    return content if isinstance(content, dict) else {}


def checksums(folder: Path) -> dict[str, str]:
    """The SHA-256 of every file but the manifest, by relative path."""
    return {name: sha256_of(folder / name) for name in _files(folder)}


def sha256_of(path: Path) -> str:
    """A file's SHA-256, in hexadecimal."""
    return _digest(path, hashlib.sha256())


def fast_checksums(folder: Path, map_files: Callable[..., Iterable[str]] = map) -> dict[str, str]:
    """As `checksums`, with CRC-32C, which finds damage as fast as the files can be read.

    `map_files` is called as `map` is, with a list, and may share the files among workers.
    """
    names = list(_files(folder))
    return dict(zip(names, map_files(_crc32c_of, [folder / name for name in names]), strict=True))


def _crc32c_of(path: Path) -> str:
    return _digest(path, google_crc32c.Checksum())


def _files(folder: Path) -> Iterator[str]:
    for path in sorted(folder.rglob("*")):
        if path.is_file() and path != folder / MANIFEST:
            yield path.relative_to(folder).as_posix()


def _digest(path: Path, hasher: Any) -> str:
    with path.open("rb") as file:
        while block := file.read(_BLOCK_BYTES):
            hasher.update(block)
    return hasher.digest().hex()
