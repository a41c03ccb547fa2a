"""Reads the documents in a file. What can't be read becomes a Problem, and the rest carries on."""

import logging
from collections.abc import Iterator
from typing import BinaryIO

from lorakiln.corpus import limits
from lorakiln.corpus.formats import HTML, is_table, suffix_of
from lorakiln.corpus.formats.converted import Converted
from lorakiln.corpus.formats.docx.reader import read_docx
from lorakiln.corpus.formats.front_matter import front_matter
from lorakiln.corpus.formats.html.reader import read_html
from lorakiln.corpus.formats.pdf.reader import read_pdf
from lorakiln.corpus.formats.tables.columns import DocumentColumns
from lorakiln.corpus.formats.tables.documents import table_documents
from lorakiln.corpus.formats.tables.rows import NoRowsError
from lorakiln.corpus.metadata import metadata_of
from lorakiln.corpus.sources import SourceFile, cause
from lorakiln.corpus.text import normalized, one_line, read_text
from lorakiln.corpus.unpacking import blocks
from lorakiln.schemas.config import Reading
from lorakiln.schemas.errors import LorakilnError
from lorakiln.schemas.records import Document, Problem

log = logging.getLogger(__name__)


def read_file(file: SourceFile, reading: Reading) -> Iterator[Document | Problem]:
    try:
        file.name.encode()
    except UnicodeEncodeError:
        yield Problem(ascii(file.name), f"{file.uri!a}: the file's name is not UTF-8; rename it")
        return
    try:
        with file.objects.open(file.name) as stream:
            if is_table(file.name):
                yield from table_documents(file, stream, DocumentColumns(reading))
            else:
                yield _document(file, stream)
    except NoRowsError as error:
        log.warning("skipped %s: %s", file.uri, error)
    except LorakilnError:
        raise
    except Exception as error:  # whatever a parser raises, silence would look like a deletion
        document = None if is_table(file.name) else file.name
        yield Problem(file.name, f"{file.uri}: {cause(error)}", document)


def _document(file: SourceFile, stream: BinaryIO) -> Document:
    """Reads one document. Parsers get bytes, so that none can swallow the storage's errors."""
    suffix = suffix_of(file.name)
    data = blocks(stream, file.name, limits.BINARY if suffix in (".pdf", ".docx") else limits.TEXT)
    if suffix == ".pdf":
        read = read_pdf(b"".join(data))
    elif suffix == ".docx":
        read = read_docx(b"".join(data))
    elif suffix in HTML:
        read = read_html(data)
    else:
        read = Converted("", read_text(data))
    for warning in read.warnings:
        log.warning("%s: %s", file.uri, warning)
    text, markdown = normalized(read.text), suffix != ".txt"
    metadata = metadata_of(front_matter(text).fields) if markdown else ()
    headers = frozenset(map(normalized, read.table_headers))
    title = one_line(read.title)
    return Document(
        file.name,
        title,
        text,
        file.name,
        file.uri,
        markdown,
        metadata,
        headers,
        suffix in (".md", ".markdown"),
    )
