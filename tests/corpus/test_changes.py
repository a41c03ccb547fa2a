import json
import sys

import pytest

from lorakiln import InputError
from lorakiln.corpus.changes import read_changes
from tests.corpora import write

OBJECT = {"bucket": {"name": "b"}, "object": {"key": "docs/caf%C3%A9+1.md"}}
EVENT = json.dumps({"Records": [{"eventName": "ObjectCreated:Put", "s3": OBJECT}]})
URI = "s3://b/docs/caf\u00e9 1.md"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", []),
        (
            "\ufeffa.md\r\n\r\n 7 \r\n[draft] b.md\r\n[1] c.md\r\na.md",
            ["a.md", "7", "[draft] b.md", "[1] c.md"],
        ),
        ('[\n  "a.md",\n  7\n]\n" spaced "\n{"id": 8}', ["a.md", "7", " spaced ", "8"]),
        (f"{EVENT}\n{EVENT}{EVENT}", [URI]),
        (json.dumps(json.loads(EVENT), indent=2) + "\na.md", [URI, "a.md"]),
        (json.dumps({"Messages": [{"Body": json.dumps({"Message": EVENT})}]}), [URI]),
        (json.dumps({"Records": [{"body": EVENT}, {"Sns": {"Message": EVENT}}]}), [URI]),
        (json.dumps({"detail": OBJECT}), ["s3://b/docs/caf%C3%A9+1.md", URI]),
        ('{"Service": "Amazon S3", "Event": "s3:TestEvent"}\n{}\n[]', []),
        ('\ufeff"\\303\\251\\v\\\\1.md"\r\n{a}/b.md\r\n', ["\u00e9\v\\1.md", "{a}/b.md"]),
        ("7\0a\n.md\0 b.md\0", ["7", "a\n.md", " b.md"]),
        ("a.md\r\n".encode("utf-16-be"), ["a.md"]),
    ],
    ids=range(12),
)
def test_ids_and_events_are_read_in_any_wrapping(tmp_path, text, expected):
    assert read_changes(write(tmp_path, {"list": text}) / "list") == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a.md\n" + EVENT[:-5], "not valid JSON"),
        ('a.md\n{"what": 1}', "line 2: neither an id nor"),
        ("[null]", "line 1: neither an id nor"),
        ("[" * 100_000, ""),
    ],
    ids=range(4),
)
def test_a_broken_list_is_refused_whole(tmp_path, text, cause):
    with pytest.raises(InputError, match=f"list: .*{cause}"):
        read_changes(write(tmp_path, {"list": text}) / "list")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_list_in_unicode_needs_no_chardet(tmp_path, monkeypatch, encoding):
    monkeypatch.setitem(sys.modules, "chardet", None)
    assert read_changes(write(tmp_path, {"list": URI.encode(encoding)}) / "list") == [URI]
