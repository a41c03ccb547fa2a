"""Streams the items of the arrays in a JSON text, holding one at a time."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import ijson

from lorakiln.formats import limits
from lorakiln.formats.errors import FormatError

_STRING = r'"(?:[^"\\]++|\\.)*+"'
_TO_LAST_COMMA = re.compile(rf'\A((?:,?(?:[^",]++|{_STRING})*+(?=,))*+)', re.DOTALL)
_NON_FINITE = re.compile(rf"({_STRING})|NaN|-?Infinity", re.DOTALL)
_DEPTH = {"start_map": 1, "start_array": 1, "end_map": -1, "end_array": -1}

Keys = tuple[str, ...]


class Item(NamedTuple):
    path: Keys  # the keys that lead to its array
    number: int  # from 1; a string that is in no array has 0, and its own path
    value: Any


def json_items(pieces: Iterator[str]) -> Iterator[Item]:
    """Yields each item of an outermost array, and each string outside them."""
    keys: list[str] = []
    number, size, depth, builder = 1, 0, 0, ijson.ObjectBuilder()

    def bounded() -> Iterator[str]:
        nonlocal size
        for piece in pieces:
            yield piece
            if size > limits.ROW:
                raise limits.too_long(f"item {number}")
            size += len(piece)

    try:
        for event, value in _events(bounded()):
            if not depth:
                size = 0
                if event == "start_array":
                    depth, number = 1, 1
                elif event == "string":
                    yield Item(tuple(keys), 0, value)
                else:
                    _follow(keys, event, value)
            elif depth := depth + _DEPTH.get(event, 0):
                builder.event(event, value)
                if depth == 1:
                    yield Item(tuple(keys), number, builder.value)
                    number, size, builder = number + 1, 0, ijson.ObjectBuilder()
    except (ijson.JSONError, json.JSONDecodeError) as error:
        cause = f"{str(error)[:300]}: item {number}"
        raise FormatError(f"not valid JSON ({cause}); mend it or copy it again") from error


def is_cut_short(error: ValueError) -> bool:
    return isinstance(error.__cause__, ijson.IncompleteJSONError)


def _follow(keys: list[str], event: str, value: Any) -> None:
    if event == "map_key":
        keys[-1] = value
    elif event == "end_map":
        keys.pop()
    elif event == "start_map":
        keys.append("")
        if len(keys) > limits.NESTING:
            raise limits.too_deep("JSON")


def _events(pieces: Iterator[str]) -> Iterator[tuple[str, Any]]:
    """Yields ijson's events, also those just before an error.

    The text is pushed, because ijson's own iterators print a traceback if they are left early.
    """
    events = ijson.sendable_list()
    # The C back end refuses long integers, and turns a lone surrogate into "?".
    parser = ijson.get_backend("python").basic_parse_coro(events, use_float=True)
    try:
        for text in filter(None, _standard_json(pieces)):
            # After a piece that ends in a number, ijson would keep all that it has read.
            parser.send(f"{text} ".encode(errors="backslashreplace"))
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
