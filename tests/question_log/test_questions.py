import json
from dataclasses import replace
from datetime import timedelta

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import lorakiln
from lorakiln.cli.main import run
from lorakiln.question_log import askings
from lorakiln.question_log.rows import answer_row
from lorakiln.question_log.writer import QuestionLogWriter
from lorakiln.store.store import Store
from tests.corpora import write
from tests.logs import answer, ask, double, tables


@pytest.fixture
def questions(baked, tmp_path, capsys):
    def questions(*more):
        given = ["questions", "--store", str(baked), "--question-log", str(tmp_path), *more]
        return run(given), capsys.readouterr().out

    return questions


def test_it_counts_hot_passages_groups_the_unanswered_and_takes_the_last_rating(
    questions, baked, tmp_path
):
    first, second, *_ = ask(tmp_path, baked, "long.md", 90, position=1)
    for wording in ("Who is Ida?", "who is  ida", "Who is Ida?", "Why?"):
        ask(tmp_path, baked, None, question=wording)
    with QuestionLogWriter(tmp_path, Store(baked)) as replica:
        replica.record("x", "Bees?", answer(baked, "bees.md", unused=["lamp.txt"]), 0)
        for id, rating in ((first, "down"), (second, "up"), (first, "up"), ("unknown", "down")):
            replica.feedback(id, rating)
        replica.feedback(second, "down", "Wrong.")
    double(tmp_path, baked)

    report = json.loads(questions("--json")[1])
    assert [report[name] for name in ("questions", "answered", "up", "down")] == [95, 91, 1, 1]
    assert [list(each.values()) for each in report["hot"]] == [
        [2, "long.md", 1, 90, True, True],
        [1, "bees.md", 0, 1, True, False],
    ]
    assert [list(each.values()) for each in report["unanswered"]] == [
        ["Who is Ida?", 3],
        ["Why?", 1],
    ]
    (disliked,) = report["disliked"]
    assert [disliked[n] for n in ("id", "comment", "documents")] == [second, "Wrong.", ["long.md"]]
    status, text = questions("--top", "1")
    assert (status, "bees.md" in text) == (0, False)
    assert "90    100%  baked  long.md, passage 2" in text
    assert questions("--since", "0")[1].startswith("0 questions")
    assert questions("--since", "9999999d")[1].startswith("95 questions")


def test_a_question_counts_once_in_however_many_modes(baked, tmp_path, monkeypatch):
    found, none = replace(answer(baked, "bees.md"), supported=True), answer(baked, None)
    invented = replace(none, mode="closed-book", abstained=False)
    understood = replace(found, standalone_question="Who keeps bees?")
    replies = {
        "Bees?": [found, replace(found, mode="context"), replace(none, mode="parametric")] * 2,
        "Who keeps them?": [understood, invented],
        "Who is Ida?": [invented, none],
    }
    for asked, answers in replies.items():
        for n, each in enumerate(answers):  # as if each had reached another server
            with QuestionLogWriter(tmp_path, Store(baked)) as log:
                log.record(f"{asked}{n}", asked, each, 0)
    report = lorakiln.questions(baked, tmp_path)
    assert (report.questions, report.answered, report.hot[0].questions) == (4, 3, 3)
    assert [(each.question, each.count) for each in report.unanswered] == [("Who is Ida?", 1)]
    monkeypatch.setattr(askings, "TOGETHER", timedelta(0))
    assert lorakiln.questions(baked, tmp_path).questions == 10


def test_the_same_words_from_two_keys_are_two_questions(baked, tmp_path):
    with QuestionLogWriter(tmp_path, Store(baked)) as log:
        for key, mode in (("ash", "auto"), ("oak", "context")):
            log.record(key, "Bees?", replace(answer(baked, "bees.md"), mode=mode), 0, key)
    assert lorakiln.questions(baked, tmp_path).questions == 2


def test_a_file_without_the_users_own_words_or_a_keys_name_is_read(baked, tmp_path):
    ask(tmp_path, baked, "bees.md", 2)
    for name in tables(tmp_path):
        older = pq.read_table(tmp_path / name).drop_columns(["asked", "key_name"])
        pq.write_table(older, tmp_path / name)
    report = lorakiln.questions(baked, tmp_path)
    assert (report.questions, report.problems) == (2, [])


def test_no_logged_text_acts_on_the_terminal(questions, baked, tmp_path):
    text = "a\nb\r\x1b[2J\x9b\u202e\u2028\ud800[bold]caf\u00e9"
    with QuestionLogWriter(tmp_path, Store(baked)) as log:
        log.record(text, text, answer(baked, None), 0)
        log.feedback(text, "down", text)
    shown = questions()[1]
    assert all(line.isprintable() for line in shown.split("\n"))
    assert shown.count(r"a\nb\r\x1b[2J\x9b\u202e\u2028\ud800[bold]" + "caf\u00e9") == 4


def test_damaged_files_are_named_and_a_wrong_path_is_an_error(questions, baked, tmp_path, caplog):
    assert questions()[0] == 2
    ask(tmp_path, baked, None, times=0)
    assert questions() == (0, "0 questions, 0 answered; 0 answers liked, 0 disliked.\n")
    ask(tmp_path, baked, "bees.md")
    (tmp_path / "cut.parquet").write_bytes((tmp_path / tables(tmp_path)[0]).read_bytes()[:-9])
    pq.write_table(pa.table({"id": [1]}), tmp_path / "other.parquet")
    report = json.loads(questions("--json")[1])
    assert (report["questions"], len(report["problems"])) == (1, 2)
    assert caplog.text.count("cut.parquet") == caplog.text.count("other.parquet") == 1


def test_heat_follows_a_passage_that_is_edited_moved_and_renamed(bake, store, tmp_path):
    def hot(**files):
        corpus = write(tmp_path / str(len(list(tmp_path.iterdir()))), files)
        bake(corpus, store, {"chunking.words": 10}, max_passages=0, allow_mass_delete=True)
        if not log.exists():
            ask(log, store, "a.txt", 2, position=1)
        return [(h.document, h.position, h.questions) for h in lorakiln.questions(store, log).hot]

    def text(*paragraphs):
        return "\n\n".join(paragraphs)

    log = tmp_path / "log"
    a, b, c, d = (" ".join(f"{letter}{n}" for n in range(10)) + "." for letter in "ABCD")
    assert hot(**{"a.txt": text(a, b, c)}) == [("a.txt", 1, 2)]
    assert hot(**{"a.txt": text(d, a, "Now " + b.partition(" ")[2], c)}) == [("a.txt", 2, 2)]
    assert hot(**{"b.txt": text(a, b, c)}) == [("b.txt", 1, 2)]
    assert hot(**{"a.txt": text(a, c, d)}) == []
    assert hot(**{"a.txt": "All is different now."}) == [("a.txt", 0, 2)]


def test_a_reply_of_only_the_nearest_text_is_no_answer(baked):
    given = replace(answer(baked, "bees.md"), doubt="nearest")
    assert answer_row("a", "Who is Ida?", given, 0).answered is False


def test_an_unbaked_best_hit_warms_up_though_parametric_abstains(bake, corpus, store):
    bake(corpus, store, max_passages=0)
    given = lorakiln.Engine(store).ask("Zuzu keeps fuzzy bumblebees", "parametric", max_tokens=1)
    passages = answer_row("a", "?", given, 0).passages
    assert [(each.route, each.used) for each in passages[:2]] == [
        ("unused", True),
        ("unused", False),
    ]
