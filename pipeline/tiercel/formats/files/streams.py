"""A file's bytes, decompressed; and its text, as blocks of whole UTF-8 lines that end in a line feed."""

import codecs
import lzma
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import pyarrow as pa

from tiercel.errors import InputError
from tiercel.formats.files.listing import SourceFile
from tiercel.values.limits import BLOCK_BYTES, MAX_LINE_BYTES

_CODECS = {rb"\x1f\x8b\x08": "gzip", rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": "zstd", rb"BZh\d1AY&SY": "bz2"}
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


@contextmanager
def open_bytes(file: SourceFile) -> Iterator[IO[bytes]]:
    with file.open() as raw:
        start = raw.read(10)
        raw.seek(0)
        if codec := next((codec for magic, codec in _CODECS.items() if re.match(magic, start)), None):
            with pa.CompressedInputStream(raw, codec) as stream:
                yield stream
        elif start.startswith(b"\xfd7zXZ\0"):
            with lzma.open(raw) as stream:
                yield stream
        else:
            yield raw


def text_blocks(file: SourceFile, encoding: str | None, size: int = BLOCK_BYTES) -> Iterator[tuple[int, bytes]]:
    """Each block with the number of its first line."""
    line, rest = 1, b""
    for chunk in _chunks(file, encoding, size):
        data = rest + chunk
        if b"\r" in data:
            held = b"\r" if data.endswith(b"\r") else b""  # its line feed may open the next chunk
            data = data[: len(data) - len(held)].replace(b"\r\n", b"\n").replace(b"\r", b"\n") + held
        if len(data) > MAX_LINE_BYTES and b"\n" not in data[: MAX_LINE_BYTES + 1]:
            limit = f"{MAX_LINE_BYTES // 2**20} MiB"
            raise InputError(f"{file.name}, line {line:,} is longer than {limit}, the limit. Write one row a line.")
        end = data.rfind(b"\n") + 1
        block, rest = data[:end], data[end:]
        if block:
            yield line, _as_utf8(block, file.name, line, guess=encoding is None)
            line += block.count(b"\n")
    if rest := rest.rstrip(b"\r\x1a"):
        yield line, _as_utf8(rest + b"\n", file.name, line, guess=encoding is None)


def _chunks(file: SourceFile, encoding: str | None, size: int) -> Iterator[bytes]:
    with open_bytes(file) as stream:
        chunk = stream.read(size)
        encoding = encoding or _wide_encoding(chunk)
        try:
            decoder = codecs.getincrementaldecoder(encoding)() if encoding else None
            while chunk:
                yield decoder.decode(chunk).encode() if decoder else chunk
                chunk = stream.read(size)
            if decoder:
                yield decoder.decode(b"", final=True).encode()
        except (LookupError, UnicodeError) as error:
            raise InputError(f"{file.name} cannot be read as {encoding}: {error}. Correct `csv.encoding`.") from None


def _wide_encoding(start: bytes) -> str | None:
    if marked := next((name for mark, name in _MARKS.items() if start.startswith(mark)), None):
        return marked
    sample = start[:200]
    even, odd = sample[::2].count(0), sample[1::2].count(0)
    if max(even, odd) > len(sample) / 4 > min(even, odd) * 8:
        return "utf-16-be" if even > odd else "utf-16-le"
    return None


def _as_utf8(block: bytes, name: str, line: int, guess: bool) -> bytes:
    if b"\0" in block:
        line += block.count(b"\n", 0, block.index(b"\0"))
        formats = "delimited text, JSON Lines, Parquet, Delta Lake or TFRecord"
        raise InputError(f"{name}, line {line:,} holds a NUL byte: it is damaged, or not text. Export it as {formats}.")
    if block.isascii():
        return block
    # Files that were joined end to end have a byte-order mark at each seam.
    block = block.removeprefix(codecs.BOM_UTF8).replace(b"\n" + codecs.BOM_UTF8, b"\n")
    if not guess or _is_utf8(block):
        return block
    lines = enumerate(block.split(b"\n"), line)
    return b"\n".join(text if _is_utf8(text) else _from_latin(text, name, number) for number, text in lines)


def _is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True


def _from_latin(text: bytes, name: str, line: int) -> bytes:
    # Western European words have no long runs of accented letters; Cyrillic, Greek and Chinese text is nothing else.
    if re.search(rb"[\x80-\xff]{5}", text):
        raise InputError(f"{name}, line {line:,} is neither UTF-8 nor Latin-1. Set `csv.encoding`, such as cp1251.")
    try:
        return text.decode("cp1252").encode()
    except UnicodeDecodeError:
        return text.decode("latin-1").encode()
