"""Reads the rows of a table, for documents and questions alike."""

import codecs
import csv
import io
import json
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, BinaryIO

import pyarrow.parquet as pq

from lorakiln.corpus.text import WIDE_MARKS, decoded

ID_COLUMNS = ("id", "_id")
TEXT_COLUMNS = ("text", "contents", "content")

Values = dict[str, Any]
"""By column name, in lower case."""
Row = tuple[str, Values | Exception]
"""Where the row is, and its values or the error that hides them."""


def json_lines(uri: str, stream: BinaryIO) -> Iterator[Row]:
    wide = stream.read(2) in WIDE_MARKS
    stream.seek(0)
    lines: Iterable[bytes] = decoded(stream.read()).encode().split(b"\n") if wide else stream
    for number, line in enumerate(lines, start=1):
        if line.removeprefix(codecs.BOM_UTF8).strip():
            row: Values | Exception
            try:
                row = _values(json.loads(decoded(line).rstrip()))
            except json.JSONDecodeError as error:
                row = ValueError(f"not valid JSON ({error.msg}: column {error.colno})")
            except (ValueError, RecursionError) as error:
                row = error
            yield f"{uri}, line {number}", row


def is_json_array(stream: BinaryIO) -> bool:
    start = stream.read(4096)
    stream.seek(0)
    encoding = "utf-16" if start.startswith(WIDE_MARKS) else "utf-8-sig"
    return start.decode(encoding, errors="ignore").lstrip().startswith("[")


def json_array(uri: str, stream: BinaryIO) -> Iterator[Row]:
    try:
        items = json.loads(decoded(stream.read()))
    except json.JSONDecodeError as error:
        raise ValueError(f"not valid JSON ({error.msg}: line {error.lineno})") from None
    except RecursionError:
        raise ValueError("its JSON is nested too deeply") from None
    return ((f"{uri}, item {n}", _values(item)) for n, item in enumerate(items, start=1))


def tab_separated(uri: str, stream: BinaryIO) -> Iterator[Row]:
    table = csv.DictReader(io.StringIO(decoded(stream.read()), newline=""), delimiter="\t")
    try:
        for row in table:
            if None in row:
                yield f"{uri}, line {table.line_num}", ValueError("it has too many columns")
            elif any(value and value.strip() for value in row.values()):
                yield f"{uri}, line {table.line_num}", _values(row)
    except csv.Error as error:
        raise ValueError(f"line {table.line_num}: {error}") from None


def parquet(
    uri: str, stream: BinaryIO, columns: Collection[str], check: Callable[[list[str]], None]
) -> Iterator[Row]:
    """Reads only `columns`, after `check` has seen the names of all."""
    table = pq.ParquetFile(stream)
    check(names := table.schema_arrow.names)
    wanted = [name for name in names if name.strip().lower() in columns]
    rows = (row for batch in table.iter_batches(1024, columns=wanted) for row in batch.to_pylist())
    for number, row in enumerate(rows, start=1):
        yield f"{uri}, row {number}", _values(row)


def field(values: Values, names: tuple[str, ...], numbers: bool = True) -> str:
    """The first of these columns that the row has."""
    name = next((name for name in names if values.get(name) is not None), None)
    if name is None:
        raise ValueError(f"the row has no {names[0]}")
    return as_text(values[name], name, numbers)


def as_text(value: Any, name: str, numbers: bool = True) -> str:
    if isinstance(value, float) and value.is_integer():  # as a data frame saves whole numbers
        value = int(value)
    if type(value) is int and numbers:
        return str(value)
    if not isinstance(value, str):
        raise ValueError(f"{name} must be a string, not {type(value).__name__}")
    try:
        value.encode()
    except UnicodeEncodeError:
        raise ValueError(f"{name} holds half of a surrogate pair, which is not text") from None
    return value


def _values(row: Any) -> Values | Exception:
    if not isinstance(row, dict):
        return ValueError(f"expected an object, not {type(row).__name__}")
    return {name.strip().lower(): value for name, value in row.items()}
