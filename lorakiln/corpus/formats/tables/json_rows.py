"""Streams the rows of JSON Lines and of a JSON array."""

import json
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from decimal import Decimal
from itertools import chain, islice
from typing import Any

import ijson

from lorakiln.corpus import limits
from lorakiln.corpus.formats.tables.rows import (
    NoRowsError,
    Row,
    Values,
    check_distinct,
    column_name,
)
from lorakiln.corpus.text import check_text, lines
from lorakiln.schemas.errors import brief

_ARRAY_OF_ROWS = re.compile(r"\[\s*[{\]]")
_OTHER_JSON = re.compile(r'(?:/[/*][^{\[]*)?\{|"|(?:-?\d[\d.eE+-]*|true|false|null)\s*\Z')
_NO_ARRAY = "it is not a JSON array of rows"
_TWO_ROWS = re.compile(r"\{.*\}[ \t]*\n\s*\{")
_STRING = r'"(?:[^"\\]++|\\.)*+"'
_TO_LAST_COMMA = re.compile(rf'\A((?:,?(?:[^",]++|{_STRING})*+(?=,))*+)', re.DOTALL)
_NON_FINITE = re.compile(rf"({_STRING})|NaN|-?Infinity", re.DOTALL)
_DEPTH = {"start_map": 1, "start_array": 1, "end_map": -1, "end_array": -1}


def json_rows(
    uri: str, pieces: Iterator[str], wanted: Collection[str], any_json: bool
) -> Iterator[Row]:
    """Streams either form, whatever the suffix. With `any_json`, other JSON raises NoRowsError."""
    head = next((piece for piece in pieces if piece.strip()), "")
    start, pieces = head.lstrip(), chain([head], pieces)
    if _ARRAY_OF_ROWS.match(start):
        return _array(uri, pieces, wanted)
    if not any_json or _TWO_ROWS.match(start):
        return _lines(uri, pieces, wanted)
    if start.startswith("["):
        return _rows_if_any(_array(uri, pieces, wanted))
    if _OTHER_JSON.match(start):
        raise NoRowsError(_NO_ARRAY)
    raise ValueError("not valid JSON; it should be an array of rows")


def _rows_if_any(items: Iterator[Row]) -> Iterator[Row]:
    """Returns the items, unless none of the first 100 is a row."""
    head = list(islice(items, 100))
    if all(isinstance(values, ValueError) for _, values in head):
        raise NoRowsError(_NO_ARRAY)
    return chain(head, items)


def _lines(uri: str, pieces: Iterator[str], wanted: Collection[str]) -> Iterator[Row]:
    for number, line in enumerate(lines(pieces), start=1):
        if line := line.strip("\ufeff\x1a \t"):  # files that were joined keep their BOMs
            row: Values | ValueError
            try:
                row = _values(json.loads(check_text(line)), wanted)
            except json.JSONDecodeError as error:
                cause = f"{error.msg}: column {error.colno}"
                row = ValueError(f"not valid JSON ({cause}); write each row whole on one line")
            except RecursionError:
                row = limits.too_deep("JSON")
            except ValueError as error:
                row = error
            yield f"{uri}, line {number}", row


def _array(uri: str, pieces: Iterator[str], wanted: Collection[str]) -> Iterator[Row]:
    number, size, depth, builder = 1, 0, 0, ijson.ObjectBuilder()

    def bounded() -> Iterator[str]:
        nonlocal size
        for piece in pieces:
            yield piece
            if size > limits.ROW:
                raise limits.too_long(f"item {number}")
            size += len(piece)

    try:
        for event, value in islice(_events(bounded()), 1, None):
            if (depth := depth + _DEPTH.get(event, 0)) >= 0:
                builder.event(event, float(value) if isinstance(value, Decimal) else value)
            if depth == 0:
                row: Values | ValueError
                try:
                    row = _values(builder.value, wanted)
                except ValueError as error:
                    row = error
                yield f"{uri}, item {number}", row
                number, size, builder = number + 1, 0, ijson.ObjectBuilder()
    except (ijson.JSONError, json.JSONDecodeError) as error:
        cause = f"{brief(error)}: item {number}"
        raise ValueError(f"not valid JSON ({cause}); mend it or copy it again") from None


def _events(pieces: Iterator[str]) -> Iterator[tuple[str, Any]]:
    """Yields ijson's events, also those just before an error."""
    events = ijson.sendable_list()
    # The C back end turns a lone surrogate into "?".
    parser = ijson.get_backend("python").basic_parse_coro(events)
    try:
        for text in filter(None, _standard_json(pieces)):
            parser.send(text.encode(errors="backslashreplace"))
            yield from events
            events.clear()
        parser.close()
    except (ijson.JSONError, json.JSONDecodeError):
        yield from events
        raise
    finally:
        with suppress(ijson.JSONError):  # it complains if the reader stops early
            parser.close()


def _standard_json(pieces: Iterator[str]) -> Iterator[str]:
    """Rewrites what ijson refuses: Python's NaN and Infinity, and a comma after the last row."""
    rest = ""
    for piece in pieces:
        _, text, rest = _TO_LAST_COMMA.split(rest + piece, maxsplit=1)
        yield _NON_FINITE.sub(_null, text)
    yield _NON_FINITE.sub(_null, re.sub(r"\A,(?=\s*\]\s*\Z)", "", rest))


def _null(match: re.Match[str]) -> str:
    return match[1] or "null"


def _values(row: Any, wanted: Collection[str]) -> Values:
    level = [row] if isinstance(row, list | dict) else []
    for _ in range(limits.NESTING):
        children = (each.values() if isinstance(each, dict) else each for each in level)
        if not (level := [each for each in chain(*children) if isinstance(each, (list, dict))]):
            break
    else:
        raise limits.too_deep("JSON")
    if not isinstance(row, dict):
        raise ValueError(f"expected an object, not {type(row).__name__}")
    values = {column_name(name): value for name, value in row.items()}
    if len(values) < len(row):
        check_distinct(row, wanted)
    return values
