"""A file's bytes, decompressed; and its text, as blocks of whole UTF-8 lines that end in a line feed."""

import io
import json
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import pyarrow as pa

from tiercel.errors import InputError
from tiercel.formats.files.source_file import SourceFile, is_data, notice
from tiercel.values.limits import BLOCK_BYTES, MAX_LINE_BYTES

ZIP_START = b"PK\x03\x04"
_CODECS = {rb"\x1f\x8b\x08": "gzip", rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": "zstd", rb"BZh\d1AY&SY": "bz2"}


@contextmanager
def open_bytes(file: SourceFile) -> Iterator[IO[bytes]]:
    """The file's content. Its first bytes say how it is compressed, since TFRecord files seldom have an ending."""
    with file.open() as raw, _decompressed(raw, file.name) as stream:
        yield stream


def _decompressed(raw: IO[bytes], name: str) -> IO[bytes]:
    start = raw.read(2**12)
    raw.seek(0)
    for magic, codec in _CODECS.items():
        if re.match(magic, start):
            return pa.CompressedInputStream(raw, codec)
    if start.startswith(b"\xfd7zXZ\0"):
        return lzma.open(raw)
    if start.startswith(ZIP_START):
        return _only_member(zipfile.ZipFile(raw), name)
    return pa.CompressedInputStream(raw, "gzip") if _is_zlib(start) else raw  # Arrow's gzip reads both


def _is_zlib(start: bytes) -> bool:
    """zlib's mark is two bytes, which a plain file may also begin with, so only a trial can tell."""
    try:
        return start.startswith(b"x") and bool(zlib.decompressobj().decompress(start, 2**12))
    except zlib.error:
        return False


def _only_member(archive: zipfile.ZipFile, name: str) -> IO[bytes]:
    members = [member.filename for member in archive.infolist() if member.file_size and is_data(member.filename)]
    if len(members) != 1:
        held = ", ".join(members[:5]) + ", ..." * (len(members) > 5) or "no data file"
        raise InputError(f"{name} is a zip archive of {held}. Unpack it, and name the table's file or folder.")
    return archive.open(members[0])


def text_blocks(file: SourceFile, encoding: str | None, size: int = BLOCK_BYTES) -> Iterator[tuple[int, bytes]]:
    """Each block with the number of its first line."""
    with open_bytes(file) as stream:
        codec = encoding or json.detect_encoding(stream.read(4))  # UTF-8, 16 or 32, with or without a mark
    errors = "surrogateescape" if not encoding and codec.startswith("utf-8") else "strict"
    line = 1
    try:
        with open_bytes(file) as stream, io.TextIOWrapper(stream, codec, errors) as text:
            while block := text.read(size):
                block += text.readline(MAX_LINE_BYTES + 1)
                last_line = block.rfind("\n", 0, -1) + 1
                if len(block) - last_line > MAX_LINE_BYTES + 1:
                    raise _too_long(file, line + block.count("\n", 0, last_line))
                if not block.endswith("\n"):
                    block = block.rstrip("\x1a") + "\n"  # DOS programs end a file with Ctrl-Z
                data = _as_utf8(block, file, line)
                yield line, data
                line += data.count(b"\n")
    except (LookupError, UnicodeError) as error:
        raise InputError(f"{file.name} cannot be read as {codec}: {error}. Correct `csv.encoding`.") from None


def _too_long(file: SourceFile, line: int) -> InputError:
    limit = f"{MAX_LINE_BYTES // 2**20} MiB"
    return InputError(f"{file.name}, line {line:,} is longer than {limit}, the limit. Write one row a line.")


def _as_utf8(block: str, file: SourceFile, line: int) -> bytes:
    if "\0" in block:
        line += block.count("\n", 0, block.index("\0"))
        formats = "delimited text, JSON Lines, Parquet, Excel, Delta Lake or TFRecord"
        raise InputError(
            f"{file.name}, line {line:,} holds a NUL byte: it is damaged, or not text. Export it as {formats}."
        )
    if "\ufeff" in block:  # files that were joined end to end have a byte-order mark at each seam
        block = block.removeprefix("\ufeff").replace("\n\ufeff", "\n")
    try:
        return block.encode()
    except UnicodeEncodeError:
        return b"\n".join(_from_windows(text, file, number) for number, text in enumerate(block.split("\n"), line))


def _from_windows(text: str, file: SourceFile, line: int) -> bytes:
    """A line that is not UTF-8 is read as Excel's "CSV" is saved in the West, and the user is told.

    No detector is asked, as a table has too few accented letters for one. Even when limited to a few encodings,
    charset-normalizer refuses `Été à Noël`, and chardet takes it for Cyrillic.
    """
    if not re.search("[\udc80-\udcff]", text):
        return text.encode()
    data = text.encode(errors="surrogateescape")
    # Western European words have no long runs of accented letters; Cyrillic, Greek and Chinese text is nothing else.
    if re.search(rb"[\x80-\xff]{5}", data):
        raise InputError(
            f"{file.name}, line {line:,} is neither UTF-8 nor Windows-1252. Set `csv.encoding`, such as cp1251."
        )
    text = data.decode("latin-1" if re.search(rb"[\x81\x8d\x8f\x90\x9d]", data) else "cp1252")  # those it lacks
    word = next(word for word in re.split(r'[,;|"\t ]', text) if not word.isascii())
    remedy = "If that is wrong, set `csv.encoding`, such as cp1250"
    notice(file, "encoding", f"is not UTF-8, and is read as Windows-1252: line {line:,} has {word[:40]!r}. {remedy}.")
    return text.encode()
