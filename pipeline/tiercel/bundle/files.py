"""A bundle's files, verified and held.

What is used is exactly what was checksummed, however late it is first needed: the folder may be moved, deleted or
replaced by the next training run in the meantime.
"""

import hashlib
import io
import json
import math
import mmap
import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tiercel.bundle import layout
from tiercel.errors import InputError
from tiercel.store.manifest import MANIFEST, read_json_object, read_manifest
from tiercel.store.mapped import pieces

MAPPED_FROM_BYTES = 1 << 24
_COPIED_FROM_BYTES = 1 << 28
_NPY_HEADER_BYTES = 4_096
_SHARED_FROM_BYTES, _SHARED_SECONDS = 1 << 16, 600

Content = bytes | mmap.mmap


class BundleFiles:
    """A bundle's files by relative path. `fingerprint` is a short digest of them all.

    `training` is one of the networks alone, which an update leaves as it is.
    """

    def __init__(
        self,
        folder: Path,
        in_memory: bool = False,
        whole: bool = False,
        copies: Path | None = None,
        unheld: str = layout.NOT_FOR_SERVING,
    ) -> None:
        """Large files are mapped, unless `in_memory`, which also withstands their being overwritten in place.

        Unless `whole`, the files whose names match `unheld` are only verified. With `copies`, large files
        are mapped from copies in that folder, whose memory other processes share.
        """
        self.folder = folder
        while True:  # A folder that is replaced meanwhile gives files of two bundles, and neither is damaged.
            before = read_json_object(folder / MANIFEST)
            try:
                self._load(in_memory, whole, copies, unheld)
                return
            except InputError:
                if read_json_object(folder / MANIFEST) == before:
                    raise

    def _load(self, in_memory: bool, whole: bool, copies: Path | None, unheld: str) -> None:
        checksums = self._read_checksums()
        self.fingerprint = hashlib.sha256(json.dumps(checksums, sort_keys=True).encode()).hexdigest()[:12]
        networks = sorted(own for name, own in checksums.items() if name.startswith(f"{layout.MODELS}/"))
        self.training = hashlib.sha256(json.dumps(networks).encode()).hexdigest()[:12]
        self._contents: dict[str, Content] = {}
        for name, checksum in checksums.items():
            needed = whole or not re.match(unheld, name)
            content = self._read(name, in_memory and needed)
            digest = hashlib.sha256()
            for piece in pieces(content):
                digest.update(piece)
            if digest.hexdigest() != checksum:
                raise self._damaged(f"{name} does not match its checksum")
            if needed:
                self._contents[name] = _shared(content, copies / checksum) if copies else content
        self.version: int = self._manifest["format_version"]
        self._as_stored = dict(self._contents) if whole else {}

    def put(self, name: str, value: Any) -> None:
        """For a migration: hold bytes, an array or a JSON value under this name. Nothing is written to the folder."""
        if isinstance(value, np.ndarray):
            np.lib.format.write_array(content := io.BytesIO(), np.ascontiguousarray(value))
            value = content.getvalue()
        self._contents[name] = value if isinstance(value, Content) else json.dumps(value).encode()

    def drop(self, prefix: str) -> None:
        """For a migration: let go of the files whose names start so."""
        self._contents = {name: held for name, held in self._contents.items() if not name.startswith(prefix)}

    def has(self, name: str) -> bool:
        """Whether there is such a file or folder."""
        return any(f"{held}/".startswith(f"{name}/") for held in self._contents)

    def content(self, name: str) -> Content:
        """A file's verified bytes."""
        if name not in self._contents:
            raise self._damaged(f"{MANIFEST} has no checksum for {name}")
        return self._contents[name]

    def copy(self, name: str, folder: Path) -> None:
        """Write one file or folder of the bundle to its place under `folder`."""
        _write({held: own for held, own in self._contents.items() if f"{held}/".startswith(f"{name}/")}, folder)

    def copy_all(self, folder: Path) -> None:
        """Write the same bundle there, in the format that it has. The files must have been opened `whole`."""
        _write(self._as_stored, folder)
        (folder / MANIFEST).write_text(json.dumps(self._manifest, indent=1) + "\n")

    def json(self, name: str) -> Any:
        """A JSON file's value."""
        return json.loads(self.content(name)[:])

    def table(self, name: str) -> pa.Table:
        """A Parquet file's rows."""
        return pq.ParquetFile(pa.BufferReader(pa.py_buffer(self.content(name)))).read()

    def array(self, name: str) -> np.ndarray:
        """A read-only view of a .npy file."""
        content = self.content(name)
        header = io.BytesIO(content[:_NPY_HEADER_BYTES])
        np.lib.format.read_magic(header)
        shape, _, dtype = np.lib.format.read_array_header_1_0(header)
        return np.frombuffer(content, dtype, math.prod(shape), header.tell()).reshape(shape)

    @contextmanager
    def unpacked(self, name: str) -> Iterator[Path]:
        """A temporary copy of one folder, for libraries that read only from a path."""
        with tempfile.TemporaryDirectory(prefix="tiercel-bundle-") as root:
            self.copy(name, Path(root))
            yield Path(root, name)

    def _read_checksums(self) -> dict[str, str]:
        manifest = read_manifest(self.folder, layout.KIND, layout.VERSION)
        if manifest is None and (self.folder / layout.JOB).exists():
            raise self._damaged(f"{MANIFEST}, which holds the checksums, is missing or unreadable")
        if manifest is None:
            inside = self.folder / "bundle"
            remedy = f"Did you mean {inside}?" if inside.is_dir() else "`tiercel run JOB` writes one: runs/NAME/bundle."
            raise InputError(f"There is no bundle at {self.folder}. {remedy}")
        checksums = manifest.get("checksums")
        if not isinstance(checksums, dict):
            raise self._damaged(f"{MANIFEST} has no checksums")
        self._manifest = manifest
        return checksums

    def _read(self, name: str, in_memory: bool) -> Content:
        path = self.folder / name
        if PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts:
            raise self._damaged(f"{MANIFEST} names {name}, which is outside it")
        try:
            if not path.is_file():
                raise self._damaged(f"{name}, which has a checksum, is missing")
            with path.open("rb") as file:
                if path.stat().st_size < (_COPIED_FROM_BYTES if in_memory else MAPPED_FROM_BYTES):
                    return file.read()
                if in_memory:  # A copy on disk withstands overwriting too.
                    with tempfile.TemporaryFile() as copy:
                        shutil.copyfileobj(file, copy)
                        copy.flush()
                        return mmap.mmap(copy.fileno(), 0, access=mmap.ACCESS_READ)
                return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from None

    def _damaged(self, reason: str) -> InputError:
        return InputError(f"The bundle at {self.folder} is damaged: {reason}. Copy it again, or train it again.")


def _shared(content: Content, path: Path) -> Content:
    """The first process to ask writes the copy. It loses its name after a while, and its room with its last user."""
    if len(content) < _SHARED_FROM_BYTES:
        return content
    for old in path.parent.iterdir():
        with suppress(OSError):
            if time.time() - old.stat().st_mtime > _SHARED_SECONDS:
                old.unlink()
    with tempfile.NamedTemporaryFile(dir=path.parent) as own:
        if not path.exists():
            own.writelines(pieces(content))
            own.flush()
            with suppress(FileExistsError):
                os.link(own.name, path)
        with suppress(FileNotFoundError), path.open("rb") as file:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return content


def _write(contents: dict[str, Content], folder: Path) -> None:
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with (folder / name).open("wb") as file:
            file.writelines(pieces(content))
