import shlex
import time
from types import SimpleNamespace

import pytest

import lorakiln
from lorakiln import ConfigError
from lorakiln.pipelines import backlog, watch
from lorakiln.pipelines.builder import SnapshotBuilder
from lorakiln.pipelines.options import BakeOptions
from lorakiln.pipelines.submit.command import bake_command
from lorakiln.store.store import Store
from tests.corpora import contents, manifest, names, sentences, write
from tests.logs import ask


@pytest.fixture
def log(bake, corpus, store):
    """Lies among the sources, where no bake may take it for one."""
    bake(corpus, store, max_passages=0)
    ask(corpus / "log", store, "lamp.txt", 3, question="Is Kowalczyk in?")
    ask(corpus / "log", store, "boats/ferry.txt", 2)
    return corpus / "log"


def baked_documents(store):
    return {row.document for row in manifest(store) if row.state == "baked"}


def test_a_limit_is_spent_on_the_hottest_and_no_question_is_trained_on(
    bake, corpus, store, log, endpoint, caplog
):
    report = bake(corpus, store, question_log=log, max_passages=1)
    assert (baked_documents(store), report.passages.total) == ({"lamp.txt"}, 3)
    assert "skipped" not in caplog.text
    assert bake(corpus, store, question_log=log).passages.trained == 2
    assert "Kowalczyk" not in contents(store) + str(endpoint.requests)


def test_a_deadline_is_spent_on_the_hottest_though_a_colder_one_is_augmented(
    bake, corpus, store, log, monkeypatch
):
    bake(corpus, store, max_passages=1)
    (adapter,) = (name for name in names(store) if name.startswith("adapters/"))
    assert baked_documents(store) == {"bees.md"}
    lorakiln.rollback(store, 1)
    Store(store).files.delete(adapter)
    real, trained = SnapshotBuilder.add_passage_outcomes, []

    def add(builder, result):
        trained.extend(outcome.key for outcome in result.outcomes if outcome.fit)
        real(builder, result)

    monkeypatch.setattr(SnapshotBuilder, "add_passage_outcomes", add)
    clock = SimpleNamespace(time=lambda: time.time() + 7200 * bool(trained))
    monkeypatch.setattr(backlog, "time", clock)
    bake(corpus, store, {"resources.shard_size": 1}, question_log=log, deadline="1h")
    documents = {row.text_key: row.document for row in manifest(store)}
    assert [documents[key] for key in trained] == ["lamp.txt", "boats/ferry.txt", "bees.md"]


def test_cold_passages_stay_text_and_are_no_work_and_an_edit_keeps_its_heat(
    bake, corpus, store, log
):
    options = {"question_log": log, "min_questions": 3}
    assert bake(corpus, store, **options).passages.unbaked == 2
    again = bake(corpus, store, **options)
    assert (again.committed, again.plan.up_to_date) == (False, True)
    write(corpus, {"lamp.txt": "Mirela trims lamps weekly."})
    assert bake(corpus, store, changed=["lamp.txt"], **options).passages.trained == 1
    assert baked_documents(store) == {"lamp.txt"}


@pytest.mark.parametrize(("scope", "unbaked"), [("document", 3), ("corpus", 0)])
def test_one_hot_passage_bakes_all_that_share_its_adapter(bake, corpus, store, scope, unbaked):
    write(corpus, {"long.md": "\n\n".join(sentences(2))})
    settings, log = {"train.scope": scope, "chunking.words": 15}, store.with_name("log")
    assert bake(corpus, store, settings, question_log=log, min_questions=1).passages.trained == 0
    ask(log, store, "long.md", position=1)
    report = bake(corpus, store, settings, question_log=log, min_questions=1)
    assert (report.passages.unbaked, "long.md" in baked_documents(store)) == (unbaked, True)


def test_watching_bakes_a_passage_once_it_warms_up(config, corpus, store, log, monkeypatch):
    polls = []

    def sleep(seconds):
        polls.append(seconds)
        assert len(polls) < 9
        if len(polls) == 3:
            ask(log, store, "boats/ferry.txt")

    monkeypatch.setattr(watch, "sleep", sleep)
    monkeypatch.setattr(watch, "RECOUNT_EVERY", 4)
    reports = lorakiln.watch(corpus, store, config, question_log=log, min_questions=3)
    assert [next(reports).passages.unbaked for _ in range(2)] == [2, 1]


def test_a_job_gets_the_logs_full_name_and_a_threshold_needs_a_log(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    words = shlex.split(bake_command(BakeOptions("d", "s", question_log="log", min_questions=9)))
    assert {f"--question-log={tmp_path}/log", "--min-questions=9"} <= set(words)
    with pytest.raises(ConfigError, match="needs --question-log"):
        BakeOptions("d", "s", min_questions=9)
