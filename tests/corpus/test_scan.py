import os

import pytest

from lorakiln import InputError
from lorakiln.corpus.scan import scan
from lorakiln.objects.locate import locate
from lorakiln.schemas.config import Chunking, Reading
from lorakiln.store.store import Store
from tests.corpora import jsonl, write
from tests.corpus.reading import parquet


def read(*sources, store=None, **settings):
    with scan(sources, Chunking(method="content", words=100), Reading(**settings), store) as corpus:
        passages = corpus.spool.passages(corpus.documents)
        found = {passage.document: (passage.title, passage.text) for passage in passages}
        return found, [problem.message for problem in corpus.problems]


def test_every_format_is_read_from_a_folder_and_a_bucket(location):
    files = {
        "a.txt": b"# Plain text has no headings.",
        "deep/b.MD": b"# Bees\r\n\r\nThey buzz.\r\n",
        "rows.jsonl": b'{"id": 7, "title": "Seven", "text": "A row."}\n\n{"_id": "x", "text": "B"}',
        "rows.parquet": parquet(ID=[8.0], Text=["A cell."], title=[None], other=[1]),
    }
    for name, data in files.items():
        locate(location).create(name, data)
    expected = {
        "a.txt": ("", "# Plain text has no headings."),
        "deep/b.MD": ("Bees", "They buzz."),
        "7": ("Seven", "A row."),
        "x": ("", "B"),
        "8": ("", "A cell."),
    }
    assert read(location) == read(f"{location}/") == (expected, [])
    assert read(f"{location}/deep/b.MD") == ({"b.MD": ("Bees", "They buzz.")}, [])


def test_a_missing_source_is_an_error(location):
    with pytest.raises(InputError, match="no such file, folder or prefix"):
        read(f"{location}/missing")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_byte_order_mark_changes_nothing(tmp_path, encoding):
    files = {"a.txt": "Caf\u00e9", "b.jsonl": jsonl(b="Th\u00e9", c="Lait")}
    marked = {name: text.encode(encoding) for name, text in files.items()}
    assert read(write(tmp_path / "marked", marked)) == read(write(tmp_path / "clean", files))


def test_invisible_differences_change_nothing(tmp_path):
    write(tmp_path, {"a.md": "#\u00a0Cafe\u0301 \r\nOne \t\r\ntwo\rthree\n\n"})
    assert read(tmp_path) == ({"a.md": ("Caf\u00e9", "One\ntwo\nthree")}, [])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"id": "b", "text": ', "not valid JSON"),
        (b'["b", "text"]', "expected an object"),
        (b'{"text": "no id"}', "the row has no id"),
        (b'{"id": " ", "text": "blank id"}', "the id is empty"),
        (b'{"id": true, "text": "x"}', "id must be a string"),
        (b'{"id": "b"}', "the row has no text"),
        (b'{"id": "b", "text": ["x"]}', "text must be a string"),
        (b'{"id": "b", "text": "\\ud800"}', "surrogate"),
        (b'{"id": "b", "text": "th\xc3\xa9 caf\xe9"}', "not valid UTF-8"),
        (b'{"id": "b", "text": "\xff\xfe"}', "the byte 0xff is not valid UTF-8"),
        pytest.param(b"[" * 200_000, "", id="nested too deeply"),
    ],
)
def test_a_malformed_row_is_named_and_its_neighbours_are_read(tmp_path, line, cause):
    write(tmp_path, {"t.jsonl": jsonl(a="A").encode() + line + b"\n" + jsonl(c="C").encode()})
    found, (problem,) = read(tmp_path, encoding="utf-8")
    assert list(found) == ["a", "c"]
    assert problem.startswith(f"{tmp_path / 't.jsonl'}, line 2: ")
    assert cause in problem


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.txt", b"\x89PNG\r\n\x1a\n", "not valid UTF-8"),
        ("a.txt", b"a\0b", "NUL"),
        ("a.parquet", b"not parquet", "Parquet"),
        ("a.parquet", parquet(key=["a"], body=["b"]), "needs the column text, but has key"),
        ("a.parquet", parquet(id=["a"], text=[None]), "row 1: the row has no text"),
    ],
    ids=range(5),
)
def test_an_unreadable_file_is_named(tmp_path, name, data, cause):
    _, (problem,) = read(write(tmp_path, {name: data}))
    assert name in problem
    assert cause in problem


def test_pipes_and_broken_links_are_named(tmp_path):
    os.mkfifo(tmp_path / "pipe.txt")
    (tmp_path / "link.txt").symlink_to(tmp_path / "gone")
    _, problems = read(tmp_path)
    assert "link.txt: No such file" in problems[0]
    assert "pipe.txt: Not a regular file" in problems[1]


def test_of_two_rows_with_one_id_in_a_table_neither_is_used(tmp_path):
    write(tmp_path, {"t.jsonl": jsonl(a="First", b="Fine") + jsonl(a="Second")})
    found, (problem,) = read(tmp_path)
    assert list(found) == ["b"]
    assert "t.jsonl, line 3: duplicate id 'a'" in problem
    assert "t.jsonl, line 1" in problem


def test_a_file_that_two_sources_hold_is_read_once(tmp_path):
    write(tmp_path, {"a.txt": "A"})
    assert read(tmp_path, tmp_path / "a.txt") == ({"a.txt": ("", "A")}, [])


def test_questions_stores_and_other_files_are_not_documents(tmp_path, caplog):
    Store(tmp_path / "store").mark()
    others = {
        "questions.jsonl": '{"id": "q", "question": "Why?", "answers": ["So"]}',
        "store/passages/p.parquet": parquet(id=["p"], text=["Stored"]),
        ".git/notes.txt": "Hidden",
        "photo.png": b"\x89PNG\r\n\x1a\n",
        "blank.txt": " \n",
    }
    write(tmp_path, others | {"store2/a.txt": "A"})
    assert read(tmp_path) == ({"store2/a.txt": ("", "A")}, [])
    assert all(name in caplog.text for name in ("questions.jsonl", "photo.png", "blank.txt"))


def test_a_source_cannot_be_its_own_store(tmp_path):
    with pytest.raises(InputError, match="both a source and the store"):
        read(tmp_path, store=str(tmp_path))
