"""Checks the zip package that holds a Word, Excel or PowerPoint file."""

import io
import zipfile
from typing import IO
from xml.parsers import expat

from lorakiln.formats import limits
from lorakiln.formats.errors import FormatError

_COMPOUND_FILE = b"\xd0\xcf\x11\xe0"  # starts an encrypted file, and one in the old binary formats


def check_package(data: bytes, suffix: str) -> None:
    """Refuses a file that is encrypted, damaged, too large or nested too deeply."""
    if data.startswith(_COMPOUND_FILE):
        raise FormatError(
            f"it is encrypted, or in the old format; save it as {suffix}, unprotected"
        )
    try:
        _check_parts(data)
    except (zipfile.BadZipFile, expat.ExpatError) as error:
        raise damaged(suffix, error) from None


def damaged(suffix: str, error: Exception) -> FormatError:
    return FormatError(f"it is no {suffix} file, or is damaged ({error}); save it again")


def _check_parts(data: bytes) -> None:
    """Checks sizes and nesting. zipfile never unpacks more than a part's stated size."""
    archive = zipfile.ZipFile(io.BytesIO(data))
    limits.check_compression(len(data), sum(part.file_size for part in archive.infolist()))
    markup = [part for part in archive.infolist() if part.filename.endswith((".xml", ".rels"))]
    unpacked = sum(part.file_size for part in markup)
    limits.check_compression(sum(part.compress_size for part in markup), unpacked)
    limits.check_size(unpacked, limits.TEXT)
    for part in markup:
        if part.file_size:
            with archive.open(part) as file:
                _check_xml(file)


def _check_xml(file: IO[bytes]) -> None:
    depth = 0

    def step(change: int) -> None:
        nonlocal depth
        if (depth := depth + change) > limits.NESTING:
            raise limits.too_deep("XML")

    def refuse(*_: object) -> None:
        raise FormatError("its XML declares entities, which Office never does; save it again")

    parser = expat.ParserCreate()
    parser.StartElementHandler = lambda name, attributes: step(1)
    parser.EndElementHandler = lambda name: step(-1)
    parser.EntityDeclHandler = refuse
    while block := file.read(limits.MIB):
        parser.Parse(block)
    parser.Parse(b"", True)
