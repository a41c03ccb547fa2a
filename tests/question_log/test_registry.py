"""An erase finds a store's question log untold, and touches no log that isn't that store's."""

import shutil
from dataclasses import replace

import pytest

import lorakiln
from lorakiln import RefusedError
from lorakiln.question_log.writer import QuestionLogWriter
from lorakiln.store.store import Store
from tests.corpora import contents, write
from tests.logs import answer, ask, ids

NOTE = "Orla Finch keeps the key of the boathouse under the zinc bucket by the north door."


@pytest.fixture
def index(bake, corpus, monkeypatch):
    write(corpus, {"a.txt": NOTE})
    return lambda store, **options: bake(corpus, store, max_passages=0, **options)


def test_no_byte_of_it_stays_in_the_log_that_a_server_was_given(index, corpus, location):
    store, log = f"{location}/store", f"{location}/log"
    index(store)
    ask(log, store, "a.txt")
    kept = ask(log, store, "bees.md")
    with QuestionLogWriter(log, Store(store)) as server:
        other = answer(store, "bees.md")
        server.record("typed", "Is orla in?", other, 0)
        server.record("recalled", "And then?", replace(other, answer="under the zinc bucket"), 0)
        server.record("rated", "Who?", other, 0)
        server.feedback("rated", "down", "Finch has it.")
    (corpus / "a.txt").unlink()
    write(corpus, {"b.txt": NOTE.replace("north", "south")})
    index(store)
    lorakiln.gc(store, 1)
    assert (lorakiln.erase("b.txt", store).log_rows, ids(log)) == (5, kept)
    everything = contents(store).lower() + contents(log).lower()
    assert not any(word in everything for word in ("orla", "finch", "zinc", "a.txt"))


@pytest.mark.parametrize("told", ["questions", "bake", "erase", "the environment"])
def test_the_log_of_a_server_that_only_reads_is_found_too(
    index, store, tmp_path, told, monkeypatch
):
    index(store)
    (store / "logs").touch()  # nothing can be written below it
    ask(log := tmp_path / "log", store, "a.txt")
    (store / "logs").unlink()
    {
        "questions": lambda: lorakiln.questions(store, log),
        "bake": lambda: index(store, question_log=log),
        "erase": lambda: lorakiln.erase("bees.md", store, question_log=log),
        "the environment": lambda: monkeypatch.setenv("LORAKILN_QUESTION_LOG", str(log)),
    }[told]()
    lorakiln.erase("a.txt", store)
    assert ids(log) == []


def test_a_copy_of_the_store_names_the_log_and_leaves_it_alone(index, store, tmp_path):
    index(store)
    logged = ask(log := tmp_path / "log", store, "a.txt")
    copy = shutil.copytree(store, tmp_path / "copy")
    with pytest.raises(RefusedError, match=f"{log} is a question log"):
        lorakiln.erase("a.txt", copy)
    lorakiln.erase("a.txt", copy, leave=[str(log)])
    lorakiln.erase("bees.md", copy)
    assert ids(log) == logged


def test_a_log_that_has_moved_is_asked_for(index, store, tmp_path):
    index(store)
    ask(log := tmp_path / "log", store, "a.txt")
    moved = log.rename(tmp_path / "moved")
    with pytest.raises(RefusedError, match="--question-log"):
        lorakiln.erase("a.txt", store)
    assert lorakiln.erase("a.txt", store, question_log=moved, leave=[str(log)]).log_rows == 1
