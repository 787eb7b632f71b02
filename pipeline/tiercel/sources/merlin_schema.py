"""The schema that Merlin writes beside its Parquet files, read without Merlin."""

import posixpath
from collections.abc import Sequence
from pathlib import Path

from tiercel.sources.files import SourceFile, reading

JSON_FILE, TEXT_FILE = ".merlin/schema.json", "schema.pbtxt"


def data_folder(files: Sequence[SourceFile]) -> str:
    """The folder that holds the files, above any Hive partitions."""
    folder = posixpath.commonpath([posixpath.dirname(file.path) for file in files])
    while "=" in posixpath.basename(folder):
        folder = posixpath.dirname(folder)
    return folder


def schema_files(files: Sequence[SourceFile]) -> dict[str, bytes]:
    """The content of each of Merlin's two schema files that exists."""
    storage, found = files[0].remote, {}
    with reading(files[0].name):
        for name in (JSON_FILE, TEXT_FILE):
            path = posixpath.join(data_folder(files), name)
            if storage.exists(path) if storage else Path(path).exists():
                found[name] = storage.cat_file(path) if storage else Path(path).read_bytes()
    return found
