import gzip
import io
import json
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from lorakiln.corpus.readers import read_file
from lorakiln.corpus.sources import SourceFile
from lorakiln.formats import limits, reader, unpacking
from lorakiln.schemas.config import Reading
from lorakiln.schemas.errors import UnavailableError
from tests.corpora import jsonl
from tests.corpus.reading import parquet, read, refusal


def file_of(name, stream):
    return SourceFile(SimpleNamespace(uri="s3://b", open=lambda _: nullcontext(stream)), name)


@pytest.mark.parametrize("name", ["a.txt.gz", "t.jsonl.gz", "t.json.gz", "a.pdf.gz"])
def test_a_gzip_bomb_is_refused(tmp_path, name):
    bomb = gzip.compress((b" " * 1023 + b"\n") * 1024) * 10_000
    assert "times its size" in refusal(tmp_path, name, bomb)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_file_past_its_limit_is_refused_also_when_packed(tmp_path, monkeypatch, pack):
    monkeypatch.setattr(limits, "TEXT", limits.MIB)
    assert "limit of 1 MiB" in refusal(tmp_path, "a.md.gz", pack(b"word\n" * 300_000))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "x" * 999),
        ("t.jsonl", jsonl(a="x" * 999)),
        ("t.json", json.dumps([{"id": "a", "text": "x" * 999}])),
        ("t.csv", 'id,text\na,"' + "x\n" * 999),
        ("t.parquet", parquet(id=["a"], text=["x" * 999])),
    ],
    ids=range(5),
)
def test_an_endless_line_or_row_is_refused(tmp_path, monkeypatch, name, content):
    monkeypatch.setattr(limits, "ROW", 100)
    monkeypatch.setattr(unpacking, "BLOCK", 50)
    assert "longer than the limit of 100 characters" in refusal(tmp_path, name, content)


@pytest.mark.parametrize("name", ["t.csv", "t.json"])
def test_a_row_may_hold_a_book(tmp_path, name):
    book = "A long line of it.\n" * 200_000 + "End"
    content = f'id,text\na,"{book}"' if name == "t.csv" else json.dumps([{"id": "a", "text": book}])
    assert read(tmp_path, name, content) == ([("a", "", book)], [])


@pytest.mark.parametrize("depth", [300, 100_000])
@pytest.mark.parametrize("name", ["t.jsonl", "t.json", "a.html"])
def test_deep_nesting_is_refused(tmp_path, name, depth):
    row = '{"id": "a", "text": "A", "x": ' + "[" * depth + "]" * depth + "}"
    content = {"t.jsonl": row, "t.json": f"[{row}]", "a.html": "<div>" * depth + "A"}[name]
    assert "limit of 256 levels" in refusal(tmp_path, name, content)


@pytest.mark.parametrize("opening", ["<div>", "<span>", "<ul><li>", "<table><tr><td>"])
def test_html_within_the_limit_is_read(tmp_path, opening):
    page = opening * (250 // opening.count("<")) + "Deep"
    ((_, _, text),), _ = read(tmp_path, "a.html", page)
    assert "Deep" in text


@pytest.mark.parametrize(
    ("name", "head", "row"),
    [
        ("t.tsv", "id\ttext\n", "a\tA\n"),
        ("t.jsonl", "", jsonl(a="A")),
        ("t.json", "[", jsonl(a="A") + ","),
    ],
)
def test_a_table_is_never_held_whole(name, head, row):
    stream = io.BytesIO((head + row * 2_000_000).encode())
    documents = read_file(file_of(name, stream), Reading())
    assert next(documents).text == "A"
    assert stream.tell() <= 2 * unpacking.BLOCK


@pytest.mark.parametrize("name", ["a.txt", "a.html", "a.pdf", "a.docx", "t.csv.gz", "t.parquet"])
def test_storage_that_goes_away_is_not_blamed_on_the_file(name):
    class Failing(io.BytesIO):
        def read(self, size=-1):
            if not 0 <= size <= 2:
                raise UnavailableError("can't reach s3://b")
            return super().read(size)

    stream = Failing(gzip.compress(b"x") if name.endswith(".gz") else bytes(99))
    with pytest.raises(UnavailableError, match=r"^can't reach s3://b$"):
        list(read_file(file_of(name, stream), Reading()))


def test_a_parser_that_crashes_is_a_problem(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "read_html", lambda *_: 1 / 0)
    _, (problem,) = read(tmp_path, "a.html", "<p>A")
    assert "ZeroDivisionError" in problem.message
    assert problem.document == "a.html"
