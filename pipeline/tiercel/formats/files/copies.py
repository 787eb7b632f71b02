"""Files of a folder that repeat another, so that their rows would count twice."""

import re
from collections import Counter
from contextlib import AbstractContextManager
from functools import lru_cache
from typing import IO

from tiercel.formats.excel import is_workbook
from tiercel.formats.files.source_file import SourceFile, notice, reading
from tiercel.formats.files.streams import open_bytes

# What people and file managers add to the name of a copy.
_COPY = re.compile(
    r"(?i)(?<=/)(copy of |(backups?|bak|old)/)|[-_. ]+(copy|backup|bak|old|orig)([-_ ]?\d[-\d_]*)?(?=[./]|$)"
    r"| ?\(\d+\)|\.(gz|zip|bz2|xz|zst)$"
)
_GLANCE_BYTES, _BLOCK_BYTES = 2**10, 2**16
_REMEMBERED = 2**16  # A table is listed several times in a run.


def without_copies(files: list[SourceFile]) -> list[SourceFile]:
    """Leaves out a file with the same bytes as another, and one that is named as a copy and adds nothing to it.

    Equal files in different partitions hold different rows.
    """
    sizes = Counter((file.size, *file.partitions.items()) for file in files)
    alike: dict[object, list[SourceFile]] = {}
    by_name: dict[str, SourceFile] = {}
    repeats: dict[SourceFile, SourceFile] = {}
    for file in sorted(files, key=lambda file: len(file.path)):
        if sizes[key := (file.size, *file.partitions.items())] > 1:
            earlier = alike.setdefault((key, _glance(file)), [])
            if original := next((other for other in earlier if _begins_with(other, file, unpacked=False)), None):
                repeats[file] = original
                continue
            earlier.append(file)
        name = _COPY.sub("", f"/{file.path}")
        if (namesake := by_name.setdefault(name, file)) is file:
            continue
        if _begins_with(namesake, file, unpacked=True):
            repeats[file] = namesake
        elif _begins_with(file, namesake, unpacked=True):  # a later download of a log that has grown
            repeats[namesake] = by_name[name] = file
        else:
            remedy = "If they share rows, remove one, or those count twice"
            notice(file, "copy", f"is read as well as {namesake.name}, from which it differs. {remedy}.")
    for file, original in repeats.items():
        notice(file, "copy", f"is not read: all that it holds is in {original.name}.")
    return [file for file in files if file not in repeats]


def shared_file(first: list[SourceFile], second: list[SourceFile]) -> SourceFile | None:
    """One of the `second` files that has the same bytes as one of the `first`."""
    sizes = {file.size for file in first} & {file.size for file in second}
    known = {(file.size, _glance(file)): file for file in first if file.size in sizes}
    for file in (file for file in second if file.size in sizes):
        other = known.get((file.size, _glance(file)))
        is_alike = other and (other.path == file.path or other.partitions == file.partitions)
        if other and is_alike and _begins_with(other, file, unpacked=False):
            return file
    return None


@lru_cache(_REMEMBERED)
def _glance(file: SourceFile) -> int:
    """A hash of its middle and its end, which tells most files of one size apart."""
    with reading(file.name), file.open() as stream:
        places = file.size // 2, max(file.size - _GLANCE_BYTES, 0)
        return hash(tuple((stream.seek(place), stream.read(_GLANCE_BYTES)) for place in places))


@lru_cache(_REMEMBERED)
def _begins_with(file: SourceFile, start: SourceFile, unpacked: bool) -> bool:
    def opened(own: SourceFile) -> AbstractContextManager[IO[bytes]]:
        return open_bytes(own) if unpacked and not is_workbook(own) else own.open()

    with reading(file.name), opened(file) as whole, opened(start) as part:
        while block := part.read(_BLOCK_BYTES):
            if whole.read(len(block)) != block:
                return False
    return True
