"""Turns a table's rows into documents. Questions and relevance judgements give none."""

import json
import logging
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

from lorakiln.formats.converted import Converted
from lorakiln.formats.errors import FormatError, NoRowsError
from lorakiln.formats.tables.columns import (
    ANSWER_COLUMNS,
    METADATA_COLUMN,
    DocumentColumns,
    are_judgements,
    check_header,
    row_id,
)
from lorakiln.formats.tables.paragraphs import Paragraphs, has_paragraphs
from lorakiln.formats.tables.reader import open_delimited, table_rows
from lorakiln.formats.tables.rows import (
    Row,
    Values,
    field,
    first_column,
    values_or_raise,
)
from lorakiln.formats.text import normalized, one_line

if TYPE_CHECKING:
    from lorakiln.formats.xlsx.reader import SheetTable

log = logging.getLogger(__name__)

_HEAD_ROWS = 1000  # one of this many first rows must have known columns
_QUESTIONS = "it holds questions, which are never baked"
_QUERIES = re.compile(r"^queries(?=[.-])", re.IGNORECASE)  # BEIR marks them only by this name
_QUOTED_TITLE = re.compile(r'"((?:[^"\n]|"")+)"\n(.+)', re.DOTALL)
_WORD_TITLE = re.compile(r"(?!\w+\.\n)(\w[^\s,;:\u3001\u3002\uff01\uff0c\uff1f]{0,39})\n(.+)")


class TextRow(NamedTuple):
    id: str | None  # None in a table without ids
    title: str
    text: str
    place: str
    fields: dict[Any, Any]  # its metadata, as the file has it


class BadRow(NamedTuple):
    message: str  # it starts with the row's place
    id: str | None = None


def table_documents(
    uri: str,
    stream: BinaryIO,
    columns: DocumentColumns,
    encoding: str | None = None,
    has_sibling: Callable[[str], bool] = lambda name: False,
) -> Iterator[TextRow | BadRow] | Converted:
    """Returns a document for each row, or all of a CSV or TSV file that has no column of texts."""
    corpus, named_queries = _QUERIES.subn("corpus", uri.rpartition("/")[2])
    if named_queries and has_sibling(corpus):
        raise NoRowsError(_QUESTIONS)
    if not (delimited := open_delimited(uri, stream, columns, encoding)):
        table = table_rows(uri, stream, columns, encoding)
    elif plain := delimited.plain_table():
        if named := columns.text_column:
            log.warning("%s has no column %s, so it is read as one table of values", uri, named)
        return plain
    else:
        table = delimited.rows()
    return row_documents(uri, table, columns, bool(named_queries))


def row_documents(
    uri: str, table: Iterator[Row], columns: DocumentColumns, named_queries: bool = False
) -> Iterator[TextRow | BadRow]:
    """Returns the documents. The first row with known columns decides what the table holds."""
    head, has_ids = _survey(uri, table, columns, named_queries)
    if has_ids is None:
        return _paragraph_documents(chain(head, table))
    return plain_documents(chain(head, table), columns, has_ids)


def needs_ids(uri: str, stream: BinaryIO, columns: DocumentColumns) -> bool | None:
    """Says whether every row needs an id. It is None unless `plain_documents` reads the table."""
    if _QUERIES.match(uri.rpartition("/")[2]):
        return None
    return _survey(uri, table_rows(uri, stream, columns), columns, named_queries=False)[1]


def _survey(
    uri: str, table: Iterator[Row], columns: DocumentColumns, named_queries: bool
) -> tuple[list[Row], bool | None]:
    """Returns the rows that it took, and whether they have ids, or None if they have paragraphs."""
    head, values = _head(table, columns)
    if are_judgements(values):
        raise NoRowsError("it holds relevance judgements, which are never baked")
    if has_paragraphs(values):
        return head, None
    if columns.are_questions(values):
        answer = next(name for name in reversed(ANSWER_COLUMNS) if name in values)
        raise _unasked(answer, ", or give the file to --pairs")
    if named_queries and "_id" in values:
        raise NoRowsError(_QUESTIONS)
    if columns.lacks_id(values):  # in JSON, the first rows may be the faulty ones
        head += islice(table, _HEAD_ROWS - len(head))
    has_ids = any(name in row for _, row in head if isinstance(row, dict) for name in columns.ids)
    if values and not has_ids and (named := columns.id_column):
        log.warning("%s has no column %s, so its rows get ids from their text", uri, named)
    return head, has_ids


def sheet_documents(
    workbook: str, table: "SheetTable", columns: DocumentColumns
) -> Iterator[TextRow | BadRow]:
    """Returns a sheet's documents. One that holds none is skipped with a warning."""
    uri = f"{workbook}, sheet {table.sheet!r}"
    try:
        if columns.are_questions(names := table.names.values()):
            raise _unasked(next(name for name in ANSWER_COLUMNS if name in names))
        rows = table_rows(uri, table.json_lines(columns.wanted), columns)
        return row_documents(uri, rows, columns)
    except NoRowsError as error:
        log.warning("skipped %s: %s", uri, error)
        return iter(())


def _unasked(answer: str, other_fix: str = "") -> NoRowsError:
    return NoRowsError(
        f"{_QUESTIONS} unasked; to bake the answers, pass "
        f"--set source.text_column={answer} --set source.title_column=question{other_fix}"
    )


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
            raise FormatError(
                f"none of its first {_HEAD_ROWS:,} rows can be read; {first}"
            ) from None
    return head, {}


def plain_documents(
    table: Iterator[Row], columns: DocumentColumns, has_ids: bool
) -> Iterator[TextRow | BadRow]:
    for place, row in table:
        id = None
        try:
            values = values_or_raise(row)
            if has_ids or any(name in values for name in columns.ids):
                id = row_id(values, columns.of("id", values))
            named = {name: values[name] for name in columns.metadata if name in values}
            fields = _fields_in(values.get(METADATA_COLUMN)) | named
            yield TextRow(id, *_title_and_text(values, columns), place, fields)
        except ValueError as error:
            missing = columns.missing(row) if isinstance(row, dict) else []
            fix = f"; if another column has it, {columns.fix(missing)}" if missing else ""
            yield BadRow(f"{place}: {error}{fix}", id)


def _fields_in(cell: Any) -> dict[Any, Any]:
    """Returns the fields of an object, a Parquet map, or a CSV cell that holds JSON."""
    with suppress(ValueError, TypeError, RecursionError):
        cell = json.loads(cell) if isinstance(cell, str) else cell
        if isinstance(cell, dict) or all(isinstance(item, tuple) for item in cell):
            return dict(cell)
    return {}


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


def _paragraph_documents(table: Iterator[Row]) -> Iterator[TextRow | BadRow]:
    """Yields each paragraph of a questions file once, without the questions."""
    paragraphs, seen = Paragraphs(), set()
    for place, row in table:
        try:
            for paragraph in paragraphs.of(values_or_raise(row)):
                if paragraph.id not in seen:
                    seen.add(paragraph.id)
                    yield TextRow(paragraph.id, paragraph.title, paragraph.text, place, {})
        except ValueError as error:
            yield BadRow(f"{place}: {error}")
