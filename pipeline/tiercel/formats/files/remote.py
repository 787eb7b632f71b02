"""Files behind `s3://` and other fsspec URLs. Credentials come from the environment, or from the URL."""

import re
from typing import Any
from urllib.parse import unquote

from tiercel.errors import InputError
from tiercel.formats.files.source_file import SourceFile, glob_root, hive_partitions, is_data
from tiercel.job.redaction import redact

_PACKAGES = {"gs": "gcsfs", "gcs": "gcsfs", "az": "adlfs", "abfs": "adlfs", "abfss": "adlfs", "sftp": "paramiko"}
_VERSION_KEYS = ("ETag", "etag", "generation", "LastModified", "last_modified", "mtime", "updated", "created")
_S3 = re.compile(r"s3[an]?://(?:(?P<key>[^:/@]*):(?P<secret>[^@]*)@)?(?P<path>.*)")


def open_location(url: str) -> tuple[Any, str]:
    """The URL's file system, and the path inside it."""
    import fsspec

    scheme = url.partition("://")[0]
    options = {}
    if s3 := _S3.fullmatch(url):
        url = f"s3://{s3['path']}"
        options = {"key": unquote(s3["key"]), "secret": unquote(s3["secret"])} if s3["key"] else {}
    try:
        # A cached file system would also keep its listings and credentials, and so miss a change in either.
        return fsspec.core.url_to_fs(url, skip_instance_cache=True, **options)
    except ImportError as error:
        package = "aiohttp" if scheme.startswith("http") else _PACKAGES.get(scheme)
        remedy = f"Run: pip install {package}" if package else str(error)
        if s3:
            remedy = 'In the checkout, run: pip install ".[s3]"'
        raise InputError(f"{redact(url)} needs a package that is not installed. {remedy}") from None


def remote_files(url: str) -> list[SourceFile]:
    """The data files of a remote file, folder or glob."""
    storage, path = open_location(url)
    is_web = url.startswith(("http://", "https://"))
    if not is_web and re.search(r"[*?\[]", path):
        root, matches = glob_root(path), storage.glob(path, detail=True)
    else:
        try:
            details = storage.info(path)
        except FileNotFoundError:
            return []
        if details["type"] != "directory":
            return [_remote_file(storage, url, path, details, {})]
        root, matches = path, {path: details}
    found: dict[str, dict] = {}
    for match, details in matches.items():
        found.update(storage.find(match, detail=True) if details["type"] == "directory" else {match: details})
    relative = {name: name.removeprefix(root) for name, details in found.items() if details["type"] != "directory"}
    base = glob_root(url) if root != path else url.rstrip("/")
    return [
        _remote_file(storage, f"{base}/{tail.lstrip('/')}", name, found[name], hive_partitions(tail))
        for name, tail in relative.items()
        if is_data(tail)
    ]


def _remote_file(storage: Any, url: str, path: str, details: dict, partitions: dict[str, str | None]) -> SourceFile:
    if details.get("size") is None:
        raise InputError(f"The server of {redact(url)} does not give the file's size. Download it, and name the copy.")
    version = next((str(details[key]) for key in _VERSION_KEYS if details.get(key)), "")
    return SourceFile(path, redact(url), details["size"], version, partitions, storage)
