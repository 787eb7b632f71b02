"""A folder's manifest is written last: it says that the folder is whole, in which format, and what went in."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tiercel.errors import InputError

MANIFEST = "manifest.json"


def make_key(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:32]


def write_manifest(folder: Path, kind: str, version: int, key: str, details: Mapping[str, Any]) -> None:
    manifest = {"kind": kind, "format_version": version, "key": key, **details}
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=1, allow_nan=False) + "\n")


def read_manifest(folder: Path, kind: str, version: int) -> dict[str, Any] | None:
    """`kind`, `format_version`, `key` and the details, or None if the folder is absent, torn or something else."""
    try:
        manifest = json.loads((folder / MANIFEST).read_text())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
    if not isinstance(manifest, dict) or manifest.get("kind") != kind:
        return None
    if not isinstance(found := manifest.get("format_version"), int):
        return None
    if found > version:
        raise InputError(f"{folder} is in format {found}, and this Tiercel reads up to {version}. Upgrade Tiercel.")
    return manifest


def checksums(folder: Path) -> dict[str, str]:
    """The SHA-256 of every file but the manifest, by relative path."""
    digests = {}
    for path in sorted(folder.rglob("*")):
        if path.is_file() and path != folder / MANIFEST:
            digest = hashlib.sha256()
            with path.open("rb") as file:
                while block := file.read(1 << 22):
                    digest.update(block)
            digests[path.relative_to(folder).as_posix()] = digest.hexdigest()
    return digests
