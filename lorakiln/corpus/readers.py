"""Reads the documents in a file. What can't be read becomes a Problem, and the rest carries on."""

import logging
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from lorakiln.corpus.converters import convert, load_converter
from lorakiln.corpus.metadata import metadata_of
from lorakiln.corpus.sources import SourceFile, cause
from lorakiln.formats import HTML, is_table, limits, suffix_of
from lorakiln.formats.converted import Converted
from lorakiln.formats.docx.reader import read_docx
from lorakiln.formats.front_matter import front_matter
from lorakiln.formats.html.reader import read_html
from lorakiln.formats.mdx.reader import read_mdx
from lorakiln.formats.pdf.reader import read_pdf
from lorakiln.formats.pptx.reader import read_pptx
from lorakiln.formats.tables.columns import DocumentColumns
from lorakiln.formats.tables.documents import table_documents
from lorakiln.formats.tables.rows import NoRowsError
from lorakiln.formats.text import normalized, one_line, read_text
from lorakiln.formats.unpacking import blocks
from lorakiln.schemas.config import Reading
from lorakiln.schemas.errors import LorakilnError
from lorakiln.schemas.records import Document, Problem

log = logging.getLogger(__name__)


def read_file(file: SourceFile, reading: Reading) -> Iterator[Document | Problem]:
    if reading.converter:
        load_converter(reading.converter)  # a wrong name stops the run at its first file
    suffix = ".md" if reading.converts(file.name) else suffix_of(file.name)
    try:
        file.name.encode()
    except UnicodeEncodeError:
        yield Problem(ascii(file.name), f"{file.uri!a}: the file's name is not UTF-8; rename it")
        return
    try:
        with file.objects.open(file.name) as stream:
            for item in _contents(file, stream, reading):
                yield _document(file, item, suffix) if isinstance(item, Converted) else item
    except NoRowsError as error:
        log.warning("skipped %s: %s", file.uri, error)
    except LorakilnError:
        raise
    except Exception as error:  # whatever a parser raises, silence would look like a deletion
        document = None if is_table(file.name) else file.name
        yield Problem(file.name, f"{file.uri}: {cause(error)}", document)


def _contents(
    file: SourceFile, stream: BinaryIO, reading: Reading
) -> Iterable[Document | Problem | Converted]:
    """Picks the reader. Parsers get bytes, so that none can swallow the storage's errors."""

    def whole() -> bytes:
        return b"".join(blocks(stream, file.name, limits.BINARY))

    suffix = suffix_of(file.name)
    if reading.converter and reading.converts(file.name):
        return [convert(reading.converter, whole(), file.name)]
    columns = DocumentColumns(
        reading.id_column, reading.title_column, reading.text_column, reading.metadata_columns
    )
    if suffix == ".xlsx":
        from lorakiln.corpus.workbooks import workbook_documents  # openpyxl is slow to import

        return workbook_documents(file, whole(), columns)
    if is_table(file.name):
        return table_documents(file, stream, columns)
    if read := {".pdf": read_pdf, ".docx": read_docx, ".pptx": read_pptx}.get(suffix):
        return [read(whole())]
    data = blocks(stream, file.name, limits.TEXT)
    if suffix in HTML:
        return [read_html(data)]
    if suffix == ".rst":
        from lorakiln.formats.rst.reader import read_rst  # docutils is slow to import

        return [read_rst(read_text(data))]
    return [read_mdx(read_text(data)) if suffix == ".mdx" else Converted("", read_text(data))]


def _document(file: SourceFile, read: Converted, suffix: str) -> Document:
    for warning in read.warnings:
        log.warning("%s: %s", file.uri, warning)
    text, markdown = normalized(read.text), suffix != ".txt"
    front = front_matter(text if markdown else "")
    for line in front.unread:
        log.warning("%s: left out %r of its front matter, which is no field", file.uri, line[:80])
    return Document(
        id=file.name,
        title=one_line(read.title),
        text=text,
        origin=file.name,
        place=file.uri,
        markdown=markdown,
        metadata=metadata_of(front.fields),
        table_headers=frozenset(map(normalized, read.table_headers)),
        markup=suffix in (".md", ".markdown", ".mdx"),
    )
