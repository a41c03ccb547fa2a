import gzip
import json
import tracemalloc

import pytest

from lorakiln.corpus.pairs import read_pairs
from lorakiln.corpus.readers import read_file
from lorakiln.corpus.sources import lone_file
from lorakiln.formats import unpacking
from lorakiln.schemas.config import Reading
from tests.corpora import write
from tests.corpus.reading import read, refusal

ROWS = [{"id": 1, "Content": "Oars.", "replies": [{"text": "No."}]}, {"id": 2, "content": "Bees."}]
PAIRS = [{"question": "Who rows?", "answer": "Oskar"}]


@pytest.mark.parametrize(
    "wrapper",
    [
        {"count": 2, "articles": ROWS},
        {"a": {"b.c": {"": {"item": ROWS}}, "next": None}, "item": []},
        {"links": [{"href": "/2"}], "tags": ["a"], "content": ROWS, "errors": []},
        {"corpus": ROWS, "questions": PAIRS},
        {"nodes": [{"content": {"bold": True}}], "rows": ROWS},
    ],
    ids=range(5),
)
@pytest.mark.parametrize("indent", [None, 1])
def test_the_only_array_of_rows_is_read(tmp_path, caplog, wrapper, indent):
    content = gzip.compress(json.dumps(wrapper, indent=indent).encode())
    assert read(tmp_path, "t.json.gz", content) == ([("1", "", "Oars."), ("2", "", "Bees.")], [])
    assert not caplog.text


def test_several_arrays_of_rows_are_named(tmp_path):
    content = json.dumps({"news": ROWS, "old": {"posts": ROWS}, "links": [{"href": "/"}]})
    assert "could be its rows: 'news', 'old.posts';" in refusal(tmp_path, "t.json", content)


def test_an_array_without_a_text_column_is_named_and_can_be_asked_for(tmp_path, caplog):
    content = json.dumps({"people": [{"id": 1, "bio": "Rows."}]})
    assert read(tmp_path, "t.json", content) == ([], [])
    assert "in 'people'; say which to use with --set source.text_column" in caplog.text
    assert read(tmp_path, "t.json", content, text_column="bio") == ([("1", "", "Rows.")], [])


def test_a_text_beside_the_rows_is_left_out_with_a_warning(tmp_path, caplog):
    assert len(read(tmp_path, "t.json", json.dumps({"text": "A post.", "replies": ROWS}))[0]) == 2
    assert "t.json: left out 'text', which is not in 'replies'" in caplog.text


@pytest.mark.parametrize(
    "content",
    ['{"rows": [{"id": 1, "te', '{"count": 1 "rows": [{"id": 1, "text": "A"}]}'],
)
def test_a_damaged_wrapper_is_a_problem_that_protects_its_rows(tmp_path, content):
    assert "not valid JSON" in refusal(tmp_path, "t.json", content)


@pytest.mark.parametrize(
    "content", ['{"a": [{"b": 1}], // why\n}', '{"a":' * 300 + "1" + "}" * 300]
)
def test_other_json_is_skipped_even_if_it_is_not_valid(tmp_path, content):
    assert read(tmp_path, "settings.json", content) == ([], [])


def test_wrapped_questions_are_no_documents_but_can_be_pairs(tmp_path, caplog):
    assert read(tmp_path, "t.json", json.dumps({"faq": PAIRS})) == ([], [])
    assert "--pairs" in caplog.text
    assert [pair.answer for pair in read_pairs(str(tmp_path / "t.json"))] == ["Oskar"]


def test_wrapped_rows_are_never_held_together(tmp_path, monkeypatch):
    monkeypatch.setattr(unpacking, "BLOCK", 2**14)
    rows = [{"id": n, "text": "word " * 1000} for n in range(400)]
    file = lone_file(str(write(tmp_path, {"t.json": json.dumps({"rows": rows})}) / "t.json"))
    next(read_file(file, Reading()))  # late imports would count too
    tracemalloc.start()
    count = sum(1 for _ in read_file(file, Reading()))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert count == 400
    assert peak < file.objects.entry(file.name).size / 2
