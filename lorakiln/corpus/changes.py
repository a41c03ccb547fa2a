"""Reads a list of what has changed: ids, paths, or S3 event notifications in any usual wrapping.

Only the names are taken. What became of each is read from the source, so it doesn't matter in which
order events come, or how often.
"""

import json
import os
import sys
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote_plus

from lorakiln.corpus.sources import lone_file
from lorakiln.corpus.text import check_text, read_text
from lorakiln.objects.locate import Location, reason
from lorakiln.schemas.errors import InputError, brief

# These keys wrap an event in S3, SQS, SNS and Lambda.
_WRAPPERS = ("Records", "Messages", "Body", "body", "Sns", "Message")


def read_changes(location: Location) -> list[str]:
    name = os.fspath(location)
    try:
        if name == "-":
            data = sys.stdin.buffer.read()
        elif file := lone_file(name):
            data = file.objects.read(file.name)
        else:
            raise InputError(f"{name}: no such list of changes")
        return list(dict.fromkeys(_changes(_text(data))))
    except (OSError, ValueError, RecursionError) as error:
        cause = reason(error) if isinstance(error, OSError) else brief(error)
        raise InputError(f"{name}: {cause}") from error


def _text(data: bytes) -> str:
    try:  # `submit` must read Unicode where chardet is not installed
        return check_text(data.decode(json.detect_encoding(data))).removesuffix("\x1a")
    except UnicodeDecodeError:
        return read_text(iter([data]))


def _changes(text: str) -> Iterator[str]:
    """Yields the names. Each line is a name, or begins a JSON value that may span lines."""
    text = text.replace("\r\n", "\n").replace("\r", "\n") + "\n"
    start, decoder = 0, json.JSONDecoder()
    while start < len(text):
        if text[start].isspace():
            start += 1
            continue
        end, value = text.index("\n", start), None
        try:
            if text[start] in '{["':
                value, stop = decoder.raw_decode(text, start)
                rest = text[stop : text.index("\n", stop)].strip()
                if rest and text[start] != "{":  # a name such as "[1] notes.md"
                    value = None
                else:
                    end = stop
        except json.JSONDecodeError as error:
            if text[start] == "{" or text[start + 1 : end].lstrip()[:1] in ("", "{", '"'):
                raise ValueError(f"line {error.lineno}: not valid JSON ({error.msg})") from None
        try:
            yield from _names(text[start:end].strip() if value is None else value)
        except (KeyError, TypeError, AttributeError, json.JSONDecodeError):
            line = text.count("\n", 0, start) + 1
            raise ValueError(f"line {line}: neither an id nor an S3 event notification") from None
        start = end


def _names(value: Any) -> Iterator[str]:
    if type(value) in (str, int):
        yield str(value)
    elif isinstance(value, list):
        for each in value:
            yield from _names(each)
    elif "s3" in value:
        event = value["s3"]
        yield f"s3://{event['bucket']['name']}/{unquote_plus(event['object']['key'])}"
    elif "detail" in value:  # EventBridge. Naming a key in a spelling that it lacks does no harm
        bucket, key = value["detail"]["bucket"]["name"], value["detail"]["object"]["key"]
        yield from (f"s3://{bucket}/{spelling}" for spelling in (key, unquote_plus(key)))
    elif wrapper := next((name for name in _WRAPPERS if name in value), None):
        inner = value[wrapper]
        yield from _names(json.loads(inner) if isinstance(inner, str) else inner)
    elif value and value.get("Event") != "s3:TestEvent":
        yield from _names(value.get("document") or value["id"])
