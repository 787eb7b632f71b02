"""The schema that Merlin writes beside its Parquet files, read without Merlin."""

import json
import posixpath
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import fsspec

from tiercel.formats.files.source_file import SourceFile, reading

JSON_FILE, TEXT_FILE = ".merlin/schema.json", "schema.pbtxt"
RESERVED_CODES = 3  # padding, null and unknown


@dataclass(frozen=True)
class MerlinColumn:
    """What a Merlin schema says about one column."""

    name: str
    tags: frozenset[str]
    is_list: bool
    padded_length: int | None
    domain: str | None  # columns of one domain share their codes
    last_code: int
    first_code: int  # of a real id: 0 where the codes were not made by today's Categorify
    categories: str | None  # where Categorify wrote the ids, from the folder that it ran in


def storage_of(files: Sequence[SourceFile]) -> Any:
    """The fsspec file system that holds the files."""
    return files[0].remote or fsspec.filesystem("file")


def data_folder(files: Sequence[SourceFile]) -> str:
    """The folder that holds the files, above any Hive partitions."""
    folder = posixpath.commonpath([posixpath.dirname(file.path) for file in files])
    while "=" in posixpath.basename(folder):
        folder = posixpath.dirname(folder)
    return folder if files[0].remote else posixpath.abspath(folder)


def schema_files(files: Sequence[SourceFile]) -> dict[str, bytes]:
    """The content of each of Merlin's two schema files that exists."""
    if files[0].name.startswith(("http://", "https://")):
        return {}
    storage = storage_of(files)
    paths = {name: posixpath.join(data_folder(files), name) for name in (JSON_FILE, TEXT_FILE)}
    with reading(files[0].name):
        return {name: storage.cat_file(path) for name, path in paths.items() if storage.exists(path)}


def merlin_columns(files: Sequence[SourceFile]) -> dict[str, MerlinColumn]:
    """Empty where the files have no schema."""
    if not (found := schema_files(files)):
        return {}
    with reading(f"The Merlin schema beside {files[0].name}"):
        schema = json.loads(found[JSON_FILE]) if JSON_FILE in found else _from_text(found[TEXT_FILE])
        return {feature["name"]: _column(feature) for feature in schema["feature"]}


def _from_text(text: bytes) -> dict[str, Any]:
    from google.protobuf import json_format, struct_pb2, text_format  # noqa: F401 - Struct must be known, to unpack it
    from tensorflow_metadata.proto.v0 import schema_pb2

    return json_format.MessageToDict(text_format.Parse(text, schema_pb2.Schema()))


def _column(feature: dict[str, Any]) -> MerlinColumn:
    annotation, domain, count = feature.get("annotation", {}), feature.get("intDomain"), feature.get("valueCount")
    extra: dict[str, Any] = next(iter(annotation.get("extraMetadata", ())), {})
    extra = extra.get("value", {}) if "@type" in extra else extra
    tags = frozenset(tag.lower().removeprefix("tags.") for tag in annotation.get("tag", ()))
    shortest, longest = (int((count or {}).get(end, 0)) for end in ("min", "max"))
    is_coded = bool(domain and int(domain.get("max", 0))) and "continuous" not in tags
    by_categorify = "embedding_sizes" in extra and "start_index" not in extra
    return MerlinColumn(
        name=feature["name"],
        tags=tags,
        is_list=bool(extra.get("is_list", count is not None)),
        padded_length=longest if longest and shortest == longest else None,
        domain=domain.get("name") or feature["name"] if domain and is_coded else None,
        last_code=int((domain or {}).get("max", 0)),
        first_code=RESERVED_CODES if by_categorify else 0,
        categories=extra.get("cat_path"),
    )
