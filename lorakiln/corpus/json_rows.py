"""The rows of JSON Lines and of a JSON array, one at a time."""

import json
import re
from collections.abc import Collection, Iterator
from itertools import chain, count, islice
from typing import Any

from lorakiln.corpus import limits
from lorakiln.corpus.decoding import intact, lines
from lorakiln.corpus.rows import NoRowsError, Row, Values, check_distinct, column_name

_SPACE = re.compile(r"\s*")
_ARRAY_OF_ROWS = re.compile(r"\[\s*[{\]]")
_OTHER_JSON = re.compile(r'(?:/[/*][^{\[]*)?\{|"|(?:-?\d[\d.eE+-]*|true|false|null)\s*\Z')
_NO_ARRAY = "it is not a JSON array of rows"
_DECODER = json.JSONDecoder()


def json_rows(
    uri: str, pieces: Iterator[str], wanted: Collection[str], any_json: bool
) -> Iterator[Row]:
    """Either form goes by either ending. With `any_json`, the file need not be a table at all."""
    head = next((piece for piece in pieces if piece.strip()), "")
    start, pieces = head.lstrip(), chain([head], pieces)
    if _ARRAY_OF_ROWS.match(start):
        return _array(uri, _Text(pieces), wanted)
    if not any_json or _starts_with_two_rows(start):
        return _lines(uri, pieces, wanted)
    if start.startswith("["):
        return _rows_if_any(_array(uri, _Text(pieces), wanted))
    if _OTHER_JSON.match(start):
        raise NoRowsError(_NO_ARRAY)
    raise ValueError("not valid JSON; it should be an array of rows")


def _rows_if_any(items: Iterator[Row]) -> Iterator[Row]:
    """Rows may follow a bad first item."""
    head = list(islice(items, 100))
    if all(isinstance(values, ValueError) for _, values in head):
        raise NoRowsError(_NO_ARRAY)
    return chain(head, items)


def _starts_with_two_rows(text: str) -> bool:
    return bool(re.match(r"\{.*\}[ \t]*\n\s*\{", text))


def _lines(uri: str, pieces: Iterator[str], wanted: Collection[str]) -> Iterator[Row]:
    for number, line in enumerate(lines(pieces), start=1):
        if line := line.strip("\ufeff\x1a \t"):  # files that were joined keep their marks
            row: Values | ValueError
            try:
                row = _values(json.loads(intact(line)), line, wanted)
            except json.JSONDecodeError as error:
                cause = f"{error.msg}: column {error.colno}"
                row = ValueError(f"not valid JSON ({cause}); write each row whole on one line")
            except RecursionError:
                row = limits.too_deep("JSON")
            except ValueError as error:
                row = error
            yield f"{uri}, line {number}", row


def _array(uri: str, text: "_Text", wanted: Collection[str]) -> Iterator[Row]:
    text.take("[")
    for number in count(1):
        if text.take("]"):
            break
        row: Values | ValueError
        item, source = text.value()
        try:
            row = _values(item, intact(source), wanted)
        except ValueError as error:
            row = error
        yield f"{uri}, item {number}", row
        if not text.take(",") and text.peek() != "]":
            raise text.invalid("Expecting ',' or ']'")
    if text.peek():
        raise text.invalid("Extra data")


def _values(row: Any, source: str, wanted: Collection[str]) -> Values:
    if source.count("[") + source.count("{") > limits.NESTING:
        _check_nesting(row)
    if not isinstance(row, dict):
        raise ValueError(f"expected an object, not {type(row).__name__}")
    values = {column_name(name): value for name, value in row.items()}
    if len(values) < len(row):
        check_distinct(row, wanted)
    return values


def _check_nesting(value: Any) -> None:
    level = [value] if isinstance(value, list | dict) else []
    for _ in range(limits.NESTING):
        children = (each.values() if isinstance(each, dict) else each for each in level)
        level = [each for each in chain(*children) if isinstance(each, list | dict)]
    if level:
        raise limits.too_deep("JSON")


class _Text:
    """A window on JSON that is too large to hold."""

    def __init__(self, pieces: Iterator[str]) -> None:
        self._pieces = pieces
        self._text, self._at, self._lines_before = "", 0, 0

    def peek(self) -> str:
        """The next character that is not a space, if there is one."""
        while True:
            if space := _SPACE.match(self._text, self._at):
                self._at = space.end()
            if self._at < len(self._text) or not self._extend():
                return self._text[self._at : self._at + 1]

    def take(self, character: str) -> bool:
        found = self.peek() == character
        self._at += found
        return found

    def value(self) -> tuple[Any, str]:
        """The next value, and how it was written."""
        self.peek()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
            except RecursionError:
                raise limits.too_deep("JSON") from None
            except json.JSONDecodeError as error:
                # Only a string, or the last few characters, can be mended by what follows.
                unfinished = "Unterminated" in error.msg or len(self._text) - error.pos < 16
                if unfinished and self._extend():
                    continue
                self._at = error.pos
                raise self.invalid(error.msg) from None
            source, self._at = self._text[self._at : end], end
            return value, source

    def invalid(self, cause: str) -> ValueError:
        return ValueError(
            f"not valid JSON ({cause}: line {self._line()}); mend it or copy it again"
        )

    def _line(self) -> int:
        return self._lines_before + self._text.count("\n", 0, self._at) + 1

    def _extend(self) -> bool:
        if len(self._text) - self._at > limits.ROW:
            raise limits.too_long(f"the row at line {self._line()}")
        piece = next(filter(None, self._pieces), "")
        if piece:
            self._lines_before = self._line() - 1
            self._text, self._at = self._text[self._at :] + piece, 0
        return bool(piece)
