import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lorakiln import InputError
from lorakiln.corpus.questions import read_questions
from lorakiln.corpus.scan import scan
from lorakiln.objects.locate import locate
from lorakiln.schemas.config import Chunking, Reading
from lorakiln.schemas.records import Question
from tests.corpora import write

WHY = "Who rows?"
OSKAR, BROOK = ["Oskar", ["Oskar rows.", " He is tall."]], ["Brook", ["It is cold."]]
HOTPOT = {
    "_id": "q",
    "question": WHY,
    "answer": "Oskar",
    "supporting_facts": [["Oskar", 0], ["Oskar", 1]],
    "context": [BROOK, OSKAR],
}
ON_THE_HUB = HOTPOT | {
    "supporting_facts": {"title": ["Oskar"], "sent_id": [0]},
    "context": {"title": ["Brook", "Oskar"], "sentences": [BROOK[1], OSKAR[1]]},
}
POPQA = {
    "id": "q",
    "question": WHY,
    "possible_answers": '["Oskar"]',
    "paragraphs": [
        {"title": "Brook", "text": "It is cold.", "is_supporting": False},
        {"title": "Oskar", "text": "Oskar rows. He is tall.", "is_supporting": True},
    ],
}


def passages(source):
    with scan([source], Chunking(method="none", words=100), Reading()) as corpus:
        found = {p.document: (p.title, p.text) for p in corpus.spool.passages(corpus.documents)}
        return found, [problem.message for problem in corpus.problems]


@pytest.mark.parametrize("name", ["q.json", "q.jsonl", "q.parquet"])
@pytest.mark.parametrize("row", [HOTPOT, ON_THE_HUB, POPQA])
def test_a_benchmark_gives_its_questions_to_eval_and_only_its_paragraphs_to_bake(
    tmp_path, name, row
):
    rows = [row, row | {"_id" if "_id" in row else "id": "again"}]
    if name == "q.parquet" and row is not HOTPOT:
        pq.write_table(pa.Table.from_pylist(rows), tmp_path / name)
    elif name == "q.jsonl":
        write(tmp_path, {name: "\n".join(map(json.dumps, rows))})
    else:  # Parquet has no lists of mixed types, so that is a JSON array in UTF-16 instead
        encoding, name = "utf-8" if name == "q.json" else "utf-16", "q.json"
        write(tmp_path, {name: json.dumps(rows, indent=1).encode(encoding)})
    text = "Oskar rows. He is tall."
    expected = Question("q", WHY, ["Oskar"], ["Oskar"], [f"Oskar\n{text}"])
    assert read_questions(tmp_path / name)[0] == expected
    assert passages(tmp_path) == ({"Brook": ("Brook", "It is cold."), "Oskar": ("Oskar", text)}, [])


def test_two_texts_under_one_title_get_the_same_two_ids_in_eval_and_bake(tmp_path):
    other = HOTPOT | {"_id": "r", "context": [["Oskar", ["Oskar sings."]]]}
    write(tmp_path, {"q.json": json.dumps([HOTPOT, other])})
    assert read_questions(tmp_path / "q.json")[1].documents == ["Oskar#2"]
    assert passages(tmp_path)[0]["Oskar#2"] == ("Oskar", "Oskar sings.")


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        (
            "ours.jsonl",
            '\ufeff{"Question": "Who rows?", "answers": [38, 1.5], "documents": [7], '
            '"context": ["an extra column"]}\r\n\r\n',
            Question("1", WHY, ["38", "1.5"], ["7"]),
        ),
        (
            "popqa.tsv",
            'id\tquestion\tpossible_answers\n42\tWho rows?\t"[""Oskar"", ""O.""]"\n\t\t\n',
            Question("42", WHY, ["Oskar", "O."], []),
        ),
        (
            "sheet.CSV",
            "Our exam\r\nID;Question;Answers;Documents\r\n;;;\r\n"
            "4.0;Who rows?;['Oskar', 'O.'];7\r\n",
            Question("4", WHY, ["Oskar", "O."], ["7"]),
        ),
        (
            "cwq.json",
            '[{"ID": "W_1", "question": "Who rows?", "answers": [{"answer": "Oskar", '
            '"aliases": ["O."], "answer_id": "m.0"}, {"answer": null, "aliases": []}]}]',
            Question("W_1", WHY, ["Oskar", "O."], []),
        ),
    ],
)
def test_a_file_without_paragraphs_has_questions_and_nothing_to_bake(
    location, name, content, expected
):
    locate(location).create(name, content.encode())
    assert read_questions(f"{location}/{name}") == [expected]
    assert passages(location) == ({}, [])


GOOD = '{"id": "a", "question": "Why?", "answers": ["So"]}\n'


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "no such questions file"),
        ("", "holds no questions"),
        (GOOD + "{", "line 2: not valid JSON"),
        (GOOD + GOOD, "line 2: duplicate id 'a'"),
        ('{"question": "Why?", "answers": []}', "line 1: the row has no answers"),
        ('{"question": " ", "answers": ["So"]}', "line 1: the question is empty"),
        ('{"id": "a", "text": "A document."}', "line 1: the row has no question"),
        ('{"question": "Why?", "answers": [["So"]]}', "an answer must be a string"),
        ('[{"question": "Why?", "answer": "So", "context": [1]}]', "item 1: its paragraphs"),
        ('[{"question": ', "not valid JSON"),
        ("[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_questions_file_is_named_with_the_cause(tmp_path, content, message):
    if content is not None:
        write(tmp_path, {"q.jsonl": content})
    with pytest.raises(InputError, match=rf"q\.jsonl.*{message}"):
        read_questions(tmp_path / "q.jsonl")


def test_a_questions_file_may_be_packed_and_in_windows_1252(tmp_path):
    data = gzip.compress("question\tanswer\nWho rows?\tRen\u00e9\n".encode("cp1252"))
    assert read_questions(write(tmp_path, {"q.tsv.gz": data}) / "q.tsv.gz")[0].answers == [
        "Ren\u00e9"
    ]


def test_other_json_is_skipped_and_a_damaged_benchmark_is_a_problem(tmp_path, caplog):
    files = {"package.json": '{"name": "x"}', "list.json": "[1]", "cut.json": '[{"question"'}
    found, (problem,) = passages(write(tmp_path, files))
    assert found == {}
    assert "cut.json: not valid JSON" in problem
    assert "package.json" in caplog.text
    assert "list.json" in caplog.text
