"""Reads the documents in a file. What can't be read becomes a Problem, and the rest carries on."""

import codecs
import json
import logging
import unicodedata
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from lorakiln.corpus.sources import SourceFile
from lorakiln.objects.locate import reason
from lorakiln.schemas.errors import brief
from lorakiln.schemas.records import Document, Problem

log = logging.getLogger(__name__)

ID_COLUMNS = ("id", "_id")
TEXT_COLUMNS = ("text", "contents", "content")
_COLUMNS = (*ID_COLUMNS, *TEXT_COLUMNS, "title", "question", "answers")

_Row = tuple[str, Any]
"""Where the row is, and its values or the error that hides them."""


def read_file(file: SourceFile) -> Iterator[Document | Problem]:
    is_table = file.suffix in (".jsonl", ".ndjson", ".parquet")
    try:
        file.name.encode()
    except UnicodeEncodeError:
        yield Problem(ascii(file.name), f"{file.uri!a}: the file's name is not UTF-8; rename it")
        return
    try:
        with file.objects.open(file.name) as stream:
            if is_table:
                rows = _parquet_rows if file.suffix == ".parquet" else _json_rows
                yield from _documents(file, rows(file, stream))
            else:
                text = _normalized(_decoded(stream.read()))
                yield Document(file.name, "", text, file.name, file.uri, file.suffix != ".txt")
    except (OSError, ValueError, pa.ArrowException) as error:
        cause = reason(error) if isinstance(error, OSError) else brief(error)
        yield Problem(file.name, f"{file.uri}: {cause}", None if is_table else file.name)


def _decoded(data: bytes) -> str:
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"byte {error.start} is not valid UTF-8; save it as UTF-8") from None
    if "\0" in text:
        raise ValueError("it holds NUL bytes, so it is not text; save it as UTF-8")
    return text


def _normalized(text: str) -> str:
    """What an editor or a system changes unasked must not retrain anything."""
    lines = unicodedata.normalize("NFC", text).replace("\r\n", "\n").replace("\r", "\n").split("\n")
    return "\n".join(line.rstrip() for line in lines).strip()


def _json_rows(file: SourceFile, stream: BinaryIO) -> Iterator[_Row]:
    wide = stream.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    stream.seek(0)
    lines: Iterable[bytes] = _decoded(stream.read()).encode().split(b"\n") if wide else stream
    for number, line in enumerate(lines, start=1):
        if line.removeprefix(codecs.BOM_UTF8).strip():
            row: Any
            try:
                row = json.loads(_decoded(line).rstrip())
            except json.JSONDecodeError as error:
                row = ValueError(f"not valid JSON ({error.msg}: column {error.colno})")
            except (ValueError, RecursionError) as error:
                row = error
            yield f"{file.uri}, line {number}", row


def _parquet_rows(file: SourceFile, stream: BinaryIO) -> Iterator[_Row]:
    table = pq.ParquetFile(stream)
    names = table.schema_arrow.names
    wanted = [name for name in names if name.strip().lower() in _COLUMNS]
    lowered = {name.strip().lower() for name in wanted}
    if not _is_question(lowered) and not (lowered & {*ID_COLUMNS} and lowered & {*TEXT_COLUMNS}):
        raise ValueError(f"it needs the columns id and text, but has {', '.join(names)}")
    rows = (row for batch in table.iter_batches(1024, columns=wanted) for row in batch.to_pylist())
    for number, row in enumerate(rows, start=1):
        yield f"{file.uri}, row {number}", row


def _documents(file: SourceFile, rows: Iterator[_Row]) -> Iterator[Document | Problem]:
    for index, (place, row) in enumerate(rows):
        if not isinstance(row, dict):
            cause = row if isinstance(row, Exception) else "expected an object with id and text"
            yield Problem(file.name, f"{place}: {cause}")
            continue
        values = {name.strip().lower(): value for name, value in row.items()}
        if index == 0 and _is_question(set(values)):
            log.warning("skipped %s: it holds questions, which are never baked", file.uri)
            return
        document = None
        try:
            document = _field(values, ID_COLUMNS)
            if not document.strip():
                raise ValueError("the id is empty")
            title = "" if values.get("title") is None else _field(values, ("title",))
            text = _normalized(_field(values, TEXT_COLUMNS))
            yield Document(document, " ".join(_normalized(title).split()), text, file.name, place)
        except ValueError as error:
            yield Problem(file.name, f"{place}: {error}", document or None)


def _is_question(columns: set[str]) -> bool:
    return {"question", "answers"} <= columns and columns.isdisjoint(TEXT_COLUMNS)


def _field(values: dict[str, Any], names: tuple[str, ...]) -> str:
    name = next((name for name in names if values.get(name) is not None), None)
    if name is None:
        raise ValueError(f"the row has no {names[0]}")
    value = values[name]
    if isinstance(value, float) and value.is_integer():  # as a data frame saves whole numbers
        value = int(value)
    if type(value) is int and name not in TEXT_COLUMNS:
        return str(value)
    if not isinstance(value, str):
        raise ValueError(f"{name} must be a string, not {type(value).__name__}")
    try:
        value.encode()
    except UnicodeEncodeError:
        raise ValueError(f"{name} holds half of a surrogate pair, which is not text") from None
    return value
