"""Picks the reader for a file that is one document."""

from typing import BinaryIO

from lorakiln.formats import HTML, limits, suffix_of
from lorakiln.formats.converted import Converted
from lorakiln.formats.docx.reader import read_docx
from lorakiln.formats.html.reader import read_html
from lorakiln.formats.mdx.reader import read_mdx
from lorakiln.formats.pdf.reader import read_pdf
from lorakiln.formats.pptx.reader import read_pptx
from lorakiln.formats.text import read_text
from lorakiln.formats.unpacking import blocks, whole

_BINARY_READERS = {".pdf": read_pdf, ".docx": read_docx, ".pptx": read_pptx}


def read_document(stream: BinaryIO, name: str, encoding: str | None = None) -> Converted:
    """Returns the file's text. Parsers get bytes, so that none can swallow the storage's errors."""
    suffix = suffix_of(name)
    if read := _BINARY_READERS.get(suffix):
        return read(whole(stream, name))
    data = blocks(stream, name, limits.TEXT)
    if suffix in HTML:
        return read_html(data, name, encoding)
    text = read_text(data, name, encoding)
    if suffix == ".rst":
        from lorakiln.formats.rst.reader import read_rst  # docutils is slow to import

        return read_rst(text)
    return read_mdx(text) if suffix == ".mdx" else Converted("", text)
