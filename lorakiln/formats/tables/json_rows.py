"""Streams the rows of JSON Lines and of a JSON array, which objects may wrap."""

import json
import re
from collections.abc import Callable, Collection, Iterator
from itertools import chain, islice
from typing import Any

from lorakiln.formats import limits
from lorakiln.formats.errors import FormatError, NoRowsError
from lorakiln.formats.tables.columns import Columns
from lorakiln.formats.tables.json_stream import Keys, json_items
from lorakiln.formats.tables.rows import (
    NO_ARRAY,
    Row,
    Values,
    check_distinct,
    column_name,
)
from lorakiln.formats.tables.wrapped import rows_path
from lorakiln.formats.text import check_text, lines

_ARRAY_OF_ROWS = re.compile(r"\[\s*[{\]]")
_OTHER_JSON = re.compile(r'/[/*][^{\[]*\{|"|(?:-?\d[\d.eE+-]*|true|false|null)\s*\Z')
_TWO_ROWS = re.compile(r"\{.*\}[ \t]*\n\s*\{")


def json_rows(
    uri: str, text: Callable[[], Iterator[str]], columns: Columns, any_json: bool
) -> Iterator[Row]:
    """Streams either form, whatever the suffix. Each call of `text` reads from the start.

    With `any_json`, the array may be wrapped, and other JSON raises NoRowsError.
    """
    pieces, wanted = text(), columns.wanted
    head = next((piece for piece in pieces if piece.strip()), "")
    start, pieces = head.lstrip(), chain([head], pieces)
    if _ARRAY_OF_ROWS.match(start):
        return _array(uri, pieces, wanted)
    if not any_json or _TWO_ROWS.match(start):
        return json_lines(uri, pieces, wanted)
    if start.startswith("["):
        return _rows_if_any(_array(uri, pieces, wanted))
    if start.startswith("{"):
        path = rows_path(uri, text, columns)
        return _array(uri, text(), wanted, path)
    if _OTHER_JSON.match(start):
        raise NoRowsError(NO_ARRAY)
    raise FormatError("not valid JSON; it should be an array of rows")


def _rows_if_any(items: Iterator[Row]) -> Iterator[Row]:
    """Returns the items, unless none of the first 100 is a row."""
    head = list(islice(items, 100))
    if all(isinstance(values, ValueError) for _, values in head):
        raise NoRowsError(NO_ARRAY)
    return chain(head, items)


def json_lines(
    uri: str, pieces: Iterator[str], wanted: Collection[str], first: int = 1
) -> Iterator[Row]:
    for number, line in enumerate(lines(pieces), start=first):
        if line := line.strip("\ufeff\x1a \t"):  # files that were joined keep their BOMs
            row: Values | ValueError
            try:
                row = _values(json.loads(check_text(line)), wanted)
            except json.JSONDecodeError as error:
                cause = f"{error.msg}: column {error.colno}"
                row = FormatError(f"not valid JSON ({cause}); write each row whole on one line")
            except RecursionError:
                row = limits.too_deep("JSON")
            except ValueError as error:
                row = error
            yield f"{uri}, line {number}", row


def _array(
    uri: str, pieces: Iterator[str], wanted: Collection[str], path: Keys = ()
) -> Iterator[Row]:
    for item in json_items(pieces):
        if item.number and item.path == path:
            row: Values | ValueError
            try:
                row = _values(item.value, wanted)
            except ValueError as error:
                row = error
            yield f"{uri}, item {item.number}", row


def _values(row: Any, wanted: Collection[str]) -> Values:
    level = [row] if isinstance(row, list | dict) else []
    for _ in range(limits.NESTING):
        children = (each.values() if isinstance(each, dict) else each for each in level)
        if not (level := [each for each in chain(*children) if isinstance(each, (list, dict))]):
            break
    else:
        raise limits.too_deep("JSON")
    if not isinstance(row, dict):
        raise FormatError(f"expected an object, not {type(row).__name__}")
    values = {column_name(name): value for name, value in row.items()}
    if len(values) < len(row):
        check_distinct(row, wanted)
    return values
