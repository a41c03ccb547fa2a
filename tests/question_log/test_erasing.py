import json
import os
import shutil

import pytest

import lorakiln
from lorakiln.cli.main import run
from lorakiln.question_log import erasing, writer
from lorakiln.question_log.writer import QuestionLogWriter
from lorakiln.store.store import Store
from tests.corpora import write
from tests.logs import answer, ask, double, ids, tables, until


@pytest.fixture
def index(bake, corpus, store, monkeypatch):
    """Bakes without training, and has writers flush only when they are woken or closed."""
    monkeypatch.setattr(writer, "FLUSH_SECONDS", 3600)
    bake(corpus, store, max_passages=0)
    return lambda: bake(corpus, store, max_passages=0)


@pytest.fixture
def log(tmp_path, index):
    return tmp_path / "log"


def serving(log, store):
    """Returns a writer that has finished with its start."""
    started = QuestionLogWriter(log, Store(store)).__enter__()
    until(lambda: not started._is_unchecked)
    return started


def rate(log, store, id):
    with QuestionLogWriter(log, Store(store)) as replica:
        replica.feedback(id, "down", "Mirela does not.")


def test_the_command_removes_answers_and_their_feedback(
    index, store, location, monkeypatch, capsys
):
    kept = ask(location, store, "bees.md")
    with QuestionLogWriter(location, Store(store)) as server:
        server.record("a", "Who?", answer(store, "lamp.txt"), 0)
        server.record("b", "Who?", answer(store, "bees.md", unused=["lamp.txt"]), 0)
    rate(location, store, "a")
    monkeypatch.setenv("LORAKILN_QUESTION_LOG", location)
    assert run(["erase", "lamp.txt", "--store", str(store), "--json"]) == 0
    assert (json.loads(capsys.readouterr().out)["log_rows"], ids(location)) == (3, kept)
    rate(location, store, "b")
    assert (ids(location), lorakiln.erase("lamp.txt", store).log_rows) == (kept, 0)


@pytest.mark.parametrize("way", ["the flag", "a start", "forget"])
def test_former_ids_go_even_after_gc_but_not_a_new_document_of_that_id(
    index, corpus, store, log, way
):
    ask(log, store, "lamp.txt")
    write(corpus, {"lamp.txt": "Mirela paints lamps."})
    index()
    ask(log, store, "lamp.txt")
    (corpus / "lamp.txt").rename(corpus / "light.txt")
    write(corpus, {"lamp.txt": "Somebody else's text."})
    index()
    kept = ask(log, store, "lamp.txt")
    lorakiln.gc(store, 1)
    server = serving(log, store) if way == "forget" else None
    shutil.rmtree(store / "logs")  # as with a server that can only read the store
    lorakiln.erase("light.txt", store, question_log=log if way == "the flag" else None)
    assert lorakiln.questions(store, log).questions == 1
    assert len(ids(log)) == (1 if way == "the flag" else 3)
    if server:
        server.forget(Store(store).current().tombstones)
        until(lambda: ids(log) == kept)
        server.__exit__()
    elif way == "a start":
        ask(log, store, None, times=0)
    assert ids(log) == kept


def test_rows_in_the_buffers_of_servers_that_were_told_nothing_go_too(index, corpus, store, log):
    one, other = serving(log, store), serving(log, store)
    one.record("a", "Who?", answer(store, "lamp.txt"), 0)
    one.record("b", "Who?", answer(store, "bees.md"), 0)
    other.feedback("a", "down", "Mirela does not.")
    (corpus / "lamp.txt").rename(corpus / "light.txt")
    index()
    lorakiln.erase("light.txt", store, question_log=log)
    other.__exit__()
    one.__exit__()
    assert ids(log) == ["b"]


@pytest.mark.parametrize("writing", ["a flush", "a merge"])
def test_an_erase_just_before_a_servers_write_lands_is_not_undone(store, log, monkeypatch, writing):
    with QuestionLogWriter(log, Store(store)) as server:
        server.record("a", "Who?", answer(store, "lamp.txt"), 0)
    double(log, store)
    server = serving(log, store) if writing == "a flush" else QuestionLogWriter(log, Store(store))
    real = server._files.replace

    def replace(*arguments):
        monkeypatch.setattr(server._files, "replace", real)
        lorakiln.erase("lamp.txt", store, question_log=log)
        real(*arguments)

    monkeypatch.setattr(server._files, "replace", replace)
    if writing == "a flush":
        server.record("b", "Who?", answer(store, "lamp.txt"), 0)
    else:
        server.__enter__()
    server.__exit__()
    assert (server._files.replace, ids(log)) == (real, [])


def test_a_correction_goes_by_its_id_or_with_its_document_and_can_be_made_again(store, log):
    def corrected():
        made = lorakiln.correct("Who trims?", "Ida", store, document="lamp.txt").corrections[0].id
        assert ask(log, store, made) == ids(log)
        assert lorakiln.questions(store, log).questions == 1
        return made

    assert lorakiln.erase(corrected(), store, question_log=log).log_rows == 1
    corrected()
    assert lorakiln.erase("lamp.txt", store, question_log=log).log_rows == 1


def test_what_only_the_log_still_has_can_be_erased(index, corpus, store, log):
    ask(log, store, "lamp.txt")
    (corpus / "lamp.txt").unlink()
    index()
    lorakiln.gc(store, 1)
    assert lorakiln.erase("lamp.txt", store, question_log=log).log_rows == 1
    with pytest.raises(lorakiln.IncompleteError, match="typo holds no question log"):
        lorakiln.erase("lamp.txt", store, question_log=log / "typo")


def test_what_cannot_be_shown_to_be_free_of_it_goes(store, log, monkeypatch, caplog):
    ask(log, store, "lamp.txt")
    (damaged := log / tables(log)[0]).write_bytes(b"Mirela")
    (temporary := log / f".{'0' * 32}.tmp").write_bytes(b"Mirela")
    (log / "mine.parquet").touch()
    rate(log, store, "expired")
    os.utime(temporary, (0, 0))
    monkeypatch.setattr(erasing, "LATEST_ANSWER", 0 * erasing.LATEST_ANSWER)
    assert lorakiln.erase("lamp.txt", store).log_rows == 1
    assert (tables(log), temporary.exists()) == (["mine.parquet"], False)
    assert f"deleted {damaged}" in caplog.text
