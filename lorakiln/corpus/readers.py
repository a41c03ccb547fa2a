"""Reads the documents in a file. What can't be read becomes a Problem, and the rest carries on."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any, BinaryIO

from lorakiln.corpus.converters import convert, load_converter
from lorakiln.corpus.scratch import DiskDict
from lorakiln.corpus.source_file import SourceFile
from lorakiln.corpus.sources import cause, may_have_rows
from lorakiln.formats import is_table, suffix_of
from lorakiln.formats.converted import Converted
from lorakiln.formats.errors import NoRowsError
from lorakiln.formats.front_matter import front_matter
from lorakiln.formats.reader import read_document
from lorakiln.formats.tables.columns import DocumentColumns
from lorakiln.formats.tables.documents import (
    BadRow,
    TextRow,
    plain_documents,
    row_documents,
    sheet_documents,
    table_documents,
)
from lorakiln.formats.tables.slices import Slice, slice_rows
from lorakiln.formats.text import normalized, one_line
from lorakiln.formats.unpacking import whole
from lorakiln.schemas.config import Reading
from lorakiln.schemas.errors import InputError, LorakilnError
from lorakiln.schemas.keys import digest
from lorakiln.schemas.records import Document, Metadata, Problem, metadata_name, metadata_value

log = logging.getLogger(__name__)

_LONGEST_METADATA = 256  # characters in a name or a value
_MOST_METADATA = 1000  # values for one document

Items = Iterator[Document | Problem]


def read_file(file: SourceFile, reading: Reading) -> Items:
    if reading.converter:
        load_converter(reading.converter)  # a wrong name stops the run at its first file
    try:
        file.name.encode()
    except UnicodeEncodeError:
        yield Problem(ascii(file.name), f"{file.uri!a}: the file's name is not UTF-8; rename it")
        return
    columns = columns_of(reading)
    try:
        if file.table:
            rows = file.table.rows(columns)
            yield from _rows(file.name, row_documents(file.uri, rows, columns))
        else:
            with file.objects.open(file.name) as stream:
                yield from _contents(file, stream, reading, columns)
    except NoRowsError as error:
        log.warning("skipped %s: %s", file.uri, error)
    except LorakilnError:
        raise
    except Exception as error:  # whatever a parser raises, silence would look like a deletion
        if file.table and file.is_lone:  # like a source that can't be listed
            raise InputError(f"{file.uri}: {cause(error)}") from error
        document = None if file.table or may_have_rows(file.name, reading) else file.name
        yield Problem(file.name, f"{file.uri}: {cause(error)}", document)


def read_slice(
    file: SourceFile, part: Slice, has_ids: bool, reading: Reading
) -> Iterator[tuple[Document | Problem, str | None]]:
    """Yields a slice's rows, repeats too, each with the other id that `Repeats` may give it."""
    columns = columns_of(reading)
    with file.objects.open(file.name) as stream:
        for row in plain_documents(slice_rows(file.uri, stream, columns, part), columns, has_ids):
            yield _row(file.name, row)


def columns_of(reading: Reading) -> DocumentColumns:
    return DocumentColumns(
        reading.id_column, reading.title_column, reading.text_column, reading.metadata_columns
    )


def is_about_file(item: object, file: SourceFile) -> bool:
    """Says whether it is the problem with which `read_file` has given up."""
    return isinstance(item, Problem) and item.message.startswith(f"{file.uri}: ")


class Repeats:
    """Drops a table's rows without ids that repeat an earlier one."""

    def id(self, id: str, other_id: str, metadata: Metadata) -> str | None:
        """Returns the row's id. With new metadata it stays, since filters must find it by that."""
        if (first := self._seen.get(id)) is not None:
            if first == metadata or other_id in self._seen:
                return None
            id = other_id
        self._seen[id] = metadata
        return id

    @cached_property
    def _seen(self) -> DiskDict[Metadata]:
        return DiskDict()


def _contents(
    file: SourceFile, stream: BinaryIO, reading: Reading, columns: DocumentColumns
) -> Items:
    suffix = suffix_of(file.name)
    if reading.converter and reading.converts(file.name):
        converted = convert(reading.converter, whole(stream, file.name), file.name)
        yield _document(file, converted, ".md")
    elif suffix == ".xlsx":
        yield from _workbook(file, whole(stream, file.name), columns)
    elif is_table(file.name):
        read = table_documents(file.uri, stream, columns, reading.encoding, file.has_sibling)
        if isinstance(read, Converted):
            yield _document(file, read, suffix)
        else:
            yield from _rows(file.name, read)
    else:
        yield _document(file, read_document(stream, file.uri, reading.encoding), suffix)


def _document(file: SourceFile, read: Converted, suffix: str) -> Document:
    text, markdown = normalized(read.text), suffix != ".txt"
    front = front_matter(text if markdown else "")
    for warning in (*read.warnings, *front.warnings):
        log.warning("%s: %s", file.uri, warning)
    return Document(
        id=file.name,
        title=one_line(read.title),
        text=text,
        origin=file.name,
        place=file.uri,
        markdown=markdown,
        metadata=_metadata(front.fields),
        table_headers=frozenset(map(normalized, read.table_headers)),
        markup=suffix in (".md", ".markdown", ".mdx"),
    )


def _rows(table: str, rows: Iterator[TextRow | BadRow]) -> Items:
    repeats = Repeats()
    for item, other_id in (_row(table, row) for row in rows):
        if isinstance(item, Problem) or not other_id:
            yield item
        elif id := repeats.id(item.id, other_id, item.metadata):
            yield item if id == item.id else replace(item, id=id)


def _row(table: str, row: TextRow | BadRow) -> tuple[Document | Problem, str | None]:
    """A row without an id gets it from its text, not its place, and another with its metadata."""
    if isinstance(row, BadRow):
        return Problem(table, row.message, row.id), None
    id, other_id, metadata = row.id, None, _metadata(row.fields)
    if id is None:
        id = f"{table}/{digest(row.title, row.text)[:16]}"
        other_id = f"{table}/{digest(row.title, row.text, metadata)[:16]}"
    return Document(id, row.title, row.text, table, row.place, metadata=metadata), other_id


def _workbook(file: SourceFile, data: bytes, columns: DocumentColumns) -> Items:
    """Yields the rows of the sheets that hold documents, and then the other sheets as one."""
    from lorakiln.formats.xlsx.reader import read_xlsx  # openpyxl is slow to import

    tables, rest = read_xlsx(data, columns)
    sheets: dict[str, str] = {}  # the first that has each id, which a later one's name must precede
    for table in tables:
        for item in _rows(file.name, sheet_documents(file.uri, table, columns)):
            if isinstance(item, Problem):
                if sheets.get(item.document or "", table.sheet) != table.sheet:
                    item = replace(item, document=f"{table.sheet}/{item.document}")
            elif sheets.setdefault(item.id, table.sheet) != table.sheet:
                item = replace(item, id=f"{table.sheet}/{item.id}")
            yield item
    document = _document(file, rest, ".xlsx")  # it warns also if it has no text
    if rest.text or not tables:
        yield document


def _metadata(fields: Mapping[Any, Any]) -> Metadata:
    """Returns what questions can filter by: short plain values, and lists of them."""
    if not fields:
        return ()
    pairs = (
        (metadata_name(str(name)), metadata_value(value))
        for name, values in fields.items()
        for value in (values[:_MOST_METADATA] if isinstance(values, list) else [values])
        if value is not None and not isinstance(value, list | tuple | dict | bytes)
    )
    fit = (p for p in pairs if all(0 < len(s) <= _LONGEST_METADATA and s.isprintable() for s in p))
    return tuple(sorted(set(islice(fit, _MOST_METADATA))))
