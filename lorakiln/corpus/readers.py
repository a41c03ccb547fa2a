"""Reads the documents in a file. What can't be read becomes a Problem, and the rest carries on."""

import logging
from collections.abc import Iterator
from typing import BinaryIO

from lorakiln.corpus import limits
from lorakiln.corpus.columns import DocumentColumns
from lorakiln.corpus.decoding import whole_text
from lorakiln.corpus.docx import read_docx
from lorakiln.corpus.failures import cause
from lorakiln.corpus.formats import Kind, is_table, kind_of
from lorakiln.corpus.html import read_html
from lorakiln.corpus.markdown import front_matter
from lorakiln.corpus.metadata import metadata_of
from lorakiln.corpus.pdf import read_pdf
from lorakiln.corpus.rows import NoRowsError
from lorakiln.corpus.sources import SourceFile
from lorakiln.corpus.table_documents import table_documents
from lorakiln.corpus.text import normalized, one_line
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
    except Exception as error:  # whatever a parser raises, silence would be taken for a deletion
        document = None if is_table(file.name) else file.name
        yield Problem(file.name, f"{file.uri}: {cause(error)}", document)


def _document(file: SourceFile, stream: BinaryIO) -> Document:
    """Parsers get bytes and not the stream, so that none can swallow the storage's errors."""
    kind = kind_of(file.name)
    data = blocks(
        stream, file.name, limits.BINARY if kind in (Kind.PDF, Kind.DOCX) else limits.TEXT
    )
    if kind is Kind.PDF:
        title, text = "", read_pdf(b"".join(data), file.uri)
    elif kind is Kind.DOCX:
        title, text = read_docx(b"".join(data))
    elif kind is Kind.HTML:
        title, text = read_html(data)
    else:
        title, text = "", whole_text(data)
    text, markdown = normalized(text), kind is not Kind.TEXT
    metadata = metadata_of(front_matter(text)[0]) if markdown else ()
    return Document(file.name, one_line(title), text, file.name, file.uri, markdown, metadata)
