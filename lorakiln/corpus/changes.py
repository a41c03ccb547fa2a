"""Reads a list of what has changed: ids, paths as git prints them, or S3 events in any wrapping.

Only the names are taken. What became of each is read from the source, so it doesn't matter in which
order events come, or how often.
"""

import json
import os
import re
import sys
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import unquote_plus

from lorakiln.corpus.sources import lone_file
from lorakiln.formats.text import check_text, read_text
from lorakiln.objects.locate import Location, reason
from lorakiln.schemas.errors import InputError, brief

# These keys wrap an event in S3, SQS, SNS and Lambda.
_WRAPPERS = ("Records", "Messages", "Body", "body", "Sns", "Message")
_GIT_QUOTED = re.compile(r'"(?=.*\\)((?:[^"\\]|\\[abtnvfr"\\]|\\[0-3][0-7]{2})*)"')
_GIT_STATUS = re.compile(r"[ACDMRTU]\d*\t")
_WIDE = re.compile(rb"\A(?:\xff\xfe|\xfe\xff)|\0[\n.](?:\0|\Z)")
"""Tells UTF-16 and UTF-32, by their mark or by a dot or line feed, from names that end in NUL."""
_MEANT_AS_JSON = re.compile(r"""\{["'\s]|\[\s*["{\n]|"\s*\n""")


def read_changes(location: Location) -> list[str]:
    name = os.fspath(location)
    try:
        if name == "-":
            data = sys.stdin.buffer.read()
        elif file := lone_file(name):
            data = file.objects.read(file.name)
        else:
            raise InputError(f"{name}: no such list of changes")
        if b"\0" in data and not _WIDE.search(data):  # as from `git -z` or `find -print0`
            names: Iterable[str] = (
                data.decode("utf-8-sig", "replace").removesuffix("\n").split("\0")
            )
        else:
            names = _changes(_text(data, name))
        return list(dict.fromkeys(filter(None, names)))
    except (OSError, ValueError, RecursionError) as error:
        cause = reason(error) if isinstance(error, OSError) else brief(error)
        raise InputError(f"{name}: {cause}") from error


def line_names(line: str) -> list[str]:
    """Returns a line's name without git's quoting, or the one or two after a `--name-status`."""
    names = line.split("\t")[1:] if _GIT_STATUS.match(line) else [line]
    return [_unescaped(m[1]) if (m := _GIT_QUOTED.fullmatch(name)) else name for name in names]


def _unescaped(name: str) -> str:
    return name.encode().decode("unicode_escape").encode("latin-1").decode(errors="replace")


def _text(data: bytes, name: str) -> str:
    try:  # `submit` must read Unicode where chardet is not installed
        return check_text(data.decode(json.detect_encoding(data))).removesuffix("\x1a")
    except UnicodeDecodeError:
        return read_text(iter([data]), name)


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
            if _MEANT_AS_JSON.match(text[start : end + 1]):  # and not "{{name}}/a.md"
                raise ValueError(f"line {error.lineno}: not valid JSON ({error.msg})") from None
        try:
            yield from _names(line_names(text[start:end].strip()) if value is None else value)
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
