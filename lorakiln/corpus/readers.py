"""Reads the documents in a file. What can't be read becomes a Problem, and the rest carries on."""

import logging
from collections.abc import Collection, Iterator
from itertools import chain
from typing import BinaryIO

import pyarrow as pa

from lorakiln.corpus import rows
from lorakiln.corpus.paragraphs import PARAGRAPH_COLUMNS, Paragraphs, has_paragraphs
from lorakiln.corpus.questions import ANSWER_COLUMNS
from lorakiln.corpus.rows import ID_COLUMNS, TEXT_COLUMNS, Row, field
from lorakiln.corpus.sources import SourceFile
from lorakiln.corpus.text import decoded, normalized, one_line
from lorakiln.objects.locate import reason
from lorakiln.schemas.config import Reading
from lorakiln.schemas.errors import brief
from lorakiln.schemas.records import Document, Problem

log = logging.getLogger(__name__)

_COLUMNS = (*ID_COLUMNS, *TEXT_COLUMNS, *ANSWER_COLUMNS, *PARAGRAPH_COLUMNS, "title", "question")


def read_file(file: SourceFile, reading: Reading) -> Iterator[Document | Problem]:
    is_table = file.suffix in (".jsonl", ".ndjson", ".json", ".parquet")
    try:
        file.name.encode()
    except UnicodeEncodeError:
        yield Problem(ascii(file.name), f"{file.uri!a}: the file's name is not UTF-8; rename it")
        return
    try:
        with file.objects.open(file.name) as stream:
            if is_table:
                yield from _table(file, stream)
            else:
                text = normalized(decoded(stream.read()))
                yield Document(file.name, "", text, file.name, file.uri, file.suffix != ".txt")
    except (OSError, ValueError, pa.ArrowException) as error:
        cause = reason(error) if isinstance(error, OSError) else brief(error)
        yield Problem(file.name, f"{file.uri}: {cause}", None if is_table else file.name)


def _table(file: SourceFile, stream: BinaryIO) -> Iterator[Document | Problem]:
    """Its first row says what a table is."""
    table: Iterator[Row] = iter(())
    if file.suffix == ".parquet":
        table = rows.parquet(file.uri, stream, _COLUMNS, _require_columns)
    elif file.suffix != ".json":
        table = rows.json_lines(file.uri, stream)
    elif rows.is_json_array(stream):
        table = rows.json_array(file.uri, stream)
    first = next(table, None)
    values = first[1] if first and isinstance(first[1], dict) else {}
    table = chain([first], table) if first else table
    if has_paragraphs(values):
        yield from _paragraph_documents(file, table)
    elif _is_question(values):
        log.warning("skipped %s: it holds questions, which are never baked", file.uri)
    elif file.suffix == ".json":
        log.warning("skipped %s: .json is read only for a benchmark's paragraphs", file.uri)
    else:
        yield from _documents(file, table)


def _require_columns(names: list[str]) -> None:
    have = {name.strip().lower() for name in names}
    if not _is_question(have) and not (have & {*ID_COLUMNS} and have & {*TEXT_COLUMNS}):
        raise ValueError(f"it needs the columns id and text, but has {', '.join(names)}")


def _is_question(columns: Collection[str]) -> bool:
    asks = "question" in columns and any(name in columns for name in ANSWER_COLUMNS)
    return asks and not any(name in columns for name in TEXT_COLUMNS)


def _documents(file: SourceFile, table: Iterator[Row]) -> Iterator[Document | Problem]:
    for place, values in table:
        document = None
        try:
            if isinstance(values, Exception):
                raise ValueError(values)
            document = field(values, ID_COLUMNS)
            if not document.strip():
                raise ValueError("the id is empty")
            title = "" if values.get("title") is None else field(values, ("title",))
            text = normalized(field(values, TEXT_COLUMNS, numbers=False))
            yield Document(document, one_line(title), text, file.name, place)
        except ValueError as error:
            yield Problem(file.name, f"{place}: {error}", document or None)


def _paragraph_documents(file: SourceFile, table: Iterator[Row]) -> Iterator[Document | Problem]:
    """Each paragraph once, however many questions have it. The questions are left behind."""
    paragraphs, seen = Paragraphs(), set()
    for place, values in table:
        try:
            if isinstance(values, Exception):
                raise ValueError(values)
            for paragraph in paragraphs.of(values):
                if paragraph.id not in seen:
                    seen.add(paragraph.id)
                    yield Document(paragraph.id, paragraph.title, paragraph.text, file.name, place)
        except ValueError as error:
            yield Problem(file.name, f"{place}: {error}")
