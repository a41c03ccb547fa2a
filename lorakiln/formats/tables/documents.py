"""Turns a table's rows into documents. Questions and relevance judgements give none."""

import logging
import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import PurePosixPath
from typing import BinaryIO

from lorakiln.corpus.metadata import fields_in, metadata_of
from lorakiln.corpus.sources import SourceFile
from lorakiln.formats.tables.columns import (
    ANSWER_COLUMNS,
    METADATA_COLUMN,
    DocumentColumns,
    are_judgements,
    check_header,
    row_id,
)
from lorakiln.formats.tables.paragraphs import Paragraphs, has_paragraphs
from lorakiln.formats.tables.reader import table_rows
from lorakiln.formats.tables.rows import (
    NoRowsError,
    Row,
    Values,
    field,
    first_column,
    values_or_raise,
)
from lorakiln.formats.text import normalized, one_line
from lorakiln.schemas.keys import digest
from lorakiln.schemas.records import Document, Metadata, Problem

log = logging.getLogger(__name__)

_HEAD_ROWS = 1000  # one of this many first rows must have known columns
_QUESTIONS = "it holds questions, which are never baked"
_QUERIES = re.compile(r"^queries(?=[.-])", re.IGNORECASE)  # BEIR marks them only by this name
_QUOTED_TITLE = re.compile(r'"((?:[^"\n]|"")+)"\n(.+)', re.DOTALL)
_WORD_TITLE = re.compile(r"(?!\w+\.\n)(\w[^\s,;:\u3001\u3002\uff01\uff0c\uff1f]{0,39})\n(.+)")


def table_documents(
    file: SourceFile, stream: BinaryIO, columns: DocumentColumns
) -> Iterator[Document | Problem]:
    """Returns the documents. The first row with known columns decides what the table holds."""
    path = PurePosixPath(file.name)
    corpus, named_queries = _QUERIES.subn("corpus", path.name)
    if named_queries and file.objects.entry(str(path.with_name(corpus))):
        raise NoRowsError(_QUESTIONS)
    table = table_rows(file.uri, stream, columns)
    head, values = _head(table, columns)
    if are_judgements(values):
        raise NoRowsError("it holds relevance judgements, which are never baked")
    if has_paragraphs(values):
        return _paragraph_documents(file, chain(head, table))
    if columns.are_questions(values):
        answer = next(name for name in reversed(ANSWER_COLUMNS) if name in values)
        raise NoRowsError(
            "it holds questions, which are never baked unasked; to bake the answers, pass "
            f"--set source.text_column={answer} --set source.title_column=question, "
            "or give the file to --pairs"
        )
    if named_queries and "_id" in values:
        raise NoRowsError(_QUESTIONS)
    if columns.lacks_id(values):  # in JSON, the first rows may be the faulty ones
        head += islice(table, _HEAD_ROWS - len(head))
    has_ids = any(name in row for _, row in head if isinstance(row, dict) for name in columns.ids)
    if values and not has_ids and (named := columns.id_column):
        log.warning("%s has no column %s, so its rows get ids from their text", file.uri, named)
    return _documents(file, chain(head, table), columns, has_ids)


def _head(table: Iterator[Row], columns: DocumentColumns) -> tuple[list[Row], Values]:
    """Returns the rows up to the first with known columns, and that row's values."""
    head: list[Row] = []
    for place, values in table:
        head.append((place, values))
        if isinstance(values, dict) and (has_paragraphs(values) or not columns.missing(values)):
            return head, values
        if len(head) == _HEAD_ROWS:
            break
    if not head:
        raise NoRowsError("it has no rows")
    if len(head) == _HEAD_ROWS:
        place, values = head[0]
        try:
            check_header(values_or_raise(values), columns)
        except ValueError as error:
            first = f"{place.rpartition(', ')[2]}: {error}"
            raise ValueError(
                f"none of its first {_HEAD_ROWS:,} rows can be read; {first}"
            ) from None
    return head, {}


def _documents(
    file: SourceFile, table: Iterator[Row], columns: DocumentColumns, has_ids: bool
) -> Iterator[Document | Problem]:
    seen: dict[str, Metadata] = {}
    for place, row in table:
        id = None
        try:
            values = values_or_raise(row)
            if has_ids or any(name in values for name in columns.ids):
                id = row_id(values, columns.of("id", values))
            named = {name: values[name] for name in columns.metadata if name in values}
            metadata = metadata_of(fields_in(values.get(METADATA_COLUMN)) | named)
            title, text = _title_and_text(values, columns)
            if id := id or _content_id(file.name, title, text, metadata, seen):
                yield Document(id, title, text, file.name, place, False, metadata)
        except ValueError as error:
            missing = columns.missing(row) if isinstance(row, dict) else []
            fix = f"; if another column has it, {columns.fix(missing)}" if missing else ""
            yield Problem(file.name, f"{place}: {error}{fix}", id)


def _content_id(
    table: str, title: str, text: str, metadata: Metadata, seen: dict[str, Metadata]
) -> str | None:
    """Returns an id that no other row's place affects, or None if the row is a repetition."""
    id = f"{table}/{digest(title, text)[:16]}"
    if seen.get(id, metadata) != metadata:  # filters must find the text by either row's metadata
        id = f"{table}/{digest(title, text, metadata)[:16]}"
    if id in seen:
        return None
    seen[id] = metadata
    return id


def _title_and_text(values: Values, columns: DocumentColumns) -> tuple[str, str]:
    titles, texts = columns.of("title", values), columns.of("text", values)
    title = one_line(field(values, titles)) if first_column(values, titles) else ""
    text = normalized(field(values, texts, numbers=False))
    if first_column(values, texts) == "contents":
        first, rest = _flashrag(text)
        if first and title in ("", first):
            return first, rest
    return title, text


def _flashrag(contents: str) -> tuple[str, str]:
    """Splits off FlashRAG's title, which is the first line, in quotes unless it is one word."""
    match = _QUOTED_TITLE.fullmatch(contents) or _WORD_TITLE.fullmatch(contents)
    return (one_line(match[1].replace('""', '"')), match[2].strip()) if match else ("", contents)


def _paragraph_documents(file: SourceFile, table: Iterator[Row]) -> Iterator[Document | Problem]:
    """Yields each paragraph of a questions file once, without the questions."""
    paragraphs, seen = Paragraphs(), set()
    for place, row in table:
        try:
            for paragraph in paragraphs.of(values_or_raise(row)):
                if paragraph.id not in seen:
                    seen.add(paragraph.id)
                    yield Document(paragraph.id, paragraph.title, paragraph.text, file.name, place)
        except ValueError as error:
            yield Problem(file.name, f"{place}: {error}")
