"""Reads a file in blocks, unpacking gzip and enforcing the size limits."""

import gzip
import os
import re
import zlib
from collections.abc import Iterator
from itertools import chain, islice
from typing import BinaryIO

from lorakiln.formats import limits
from lorakiln.formats.errors import FormatError

BLOCK = limits.MIB
_GZIP = b"\x1f\x8b"
_LFS_POINTER = re.compile(
    rb"version https://\S+/spec/v1\s+(?:ext-\S+ \S+\s+)*oid sha256:[0-9a-f]{64}\s+size \d+\s*"
)
_LONGEST_POINTER = 1024  # bytes


def blocks(stream: BinaryIO, name: str, limit: int) -> Iterator[bytes]:
    limits.check_size(stream.seek(0, os.SEEK_END), limit)
    if is_gzipped(stream, name):
        unpacked = _unpacked(stream, limit)
        # Unpacking is far quicker than parsing, so a bomb is found before any of it is parsed.
        head = list(islice(unpacked, limits.SMALL // BLOCK + 1))
        return chain(head, unpacked)
    return iter(lambda: stream.read(BLOCK), b"")


def whole(stream: BinaryIO, name: str) -> bytes:
    """Returns all the bytes of a binary file, unpacked."""
    return b"".join(blocks(stream, name, limits.BINARY))


def is_gzipped(stream: BinaryIO, name: str) -> bool:
    """Checks the content, since browsers unpack a download and keep its name.

    Every reader starts here, so it also refuses a file whose content is missing.
    """
    stream.seek(0)
    start = stream.read(_LONGEST_POINTER)
    stream.seek(0)
    if _LFS_POINTER.fullmatch(start):
        raise FormatError("it is a Git LFS pointer, not the file itself; run `git lfs pull`")
    if name.lower().endswith(".gz") and len(start) < len(_GZIP):
        raise FormatError("its gzip data is missing; copy the file again")
    return start.startswith(_GZIP)


def _unpacked(stream: BinaryIO, limit: int) -> Iterator[bytes]:
    try:
        with gzip.GzipFile(fileobj=stream, mode="rb") as file:
            while block := file.read(BLOCK):
                limits.check_size(file.tell(), limit)
                limits.check_compression(stream.tell(), file.tell())
                yield block
    except (EOFError, gzip.BadGzipFile, zlib.error):
        raise FormatError("its gzip data is cut short or damaged; copy the file again") from None
