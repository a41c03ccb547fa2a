"""A model that fails to load is missed openly, and tried again."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import lorakiln
from lorakiln.models import ask_models
from lorakiln.models.hub import find_model
from lorakiln.schemas.config import Ask

QUESTION = "What is after Zuzu?"
READING = {"ask.reader": "deepset/tinyroberta-squad2"}


def arrive(role, place):
    place.symlink_to(find_model(Ask().model(role)).folder)


@pytest.fixture
def attempts(monkeypatch):
    """Lists the threads that have looked for a model."""
    threads = []

    def find(model):
        threads.append(threading.current_thread().name)
        return find_model(model)

    monkeypatch.setattr(ask_models, "find_model", find)
    return threads


@pytest.mark.parametrize("role", ["reader", "segment_ranker", "entailment_judge"])
def test_a_server_is_unready_until_it_has_loaded_the_model_by_itself(
    role, baked, serve, tmp_path, monkeypatch
):
    monkeypatch.setattr(ask_models, "PAUSE", 0.1)
    store, config = baked, READING
    if role.endswith("judge"):
        store, config = shutil.copytree(baked, tmp_path / "store"), {"ask.paraphrase_judge": None}
        lorakiln.correct(QUESTION, "hums", store)
    server = serve(store, config=config | {f"ask.{role}": tmp_path / "late"})
    ready = server.http.get("/readyz")
    assert (ready.status_code, ready.json()["missing_models"]) == (503, [role])
    assert f'lorakiln_model_up{{role="{role}"}} 0' in server.http.get("/metrics").text
    assert (server.figure("ready"), server.http.get("/healthz").status_code) == (0, 200)
    assert server.ask(QUESTION).choices[0].message.content
    arrive(role, tmp_path / "late")
    server.until("model_up", 1, role=role)
    assert server.http.get("/readyz").json().keys() == {"ready", "snapshot"}
    assert server.figure("ready") == 1


def test_without_its_second_reader_a_server_reads_and_is_unready(baked, serve, tmp_path):
    server = serve(baked, config=READING | {"ask.second_reader": tmp_path / "gone"})
    assert server.http.get("/readyz").json()["missing_models"] == ["second_reader"]
    assert server.ask(QUESTION, "lorakiln/reader").sources[0]["route"] == "text"


def test_a_model_that_only_one_request_wants_leaves_the_server_ready(plain_baked, serve, tmp_path):
    gone = {f"ask.{role}": tmp_path / "gone" for role in ("segment_ranker", "entailment_judge")}
    server = serve(plain_baked, config=gone)
    asked = {"model": "lorakiln/reader", "prompt": QUESTION}
    assert server.http.post("/v1/completions", json=asked).status_code == 503
    assert server.http.get("/readyz").status_code == 200


def test_an_engine_tries_again_only_after_a_pause(baked, tmp_path, attempts, monkeypatch):
    engine = lorakiln.Engine(baked, config={"ask.reranker": tmp_path / "late"})
    monkeypatch.setattr(ask_models, "time", clock := type("Clock", (), {"monotonic": lambda: 0}))
    for _ in range(3):
        with pytest.raises(lorakiln.ConfigError, match=r"ask\.reranker: .*late"):
            engine.search(QUESTION)
    assert len(attempts) == 1
    arrive("segment_ranker", tmp_path / "late")
    clock.monotonic = lambda: ask_models.PAUSE
    assert engine.search(QUESTION).sources[0].document == "bees.md"


def test_no_question_waits_for_the_retry_of_another(baked, tmp_path, monkeypatch):
    monkeypatch.setattr(ask_models, "PAUSE", -1000)
    engine = lorakiln.Engine(baked, config={"ask.reader": tmp_path / "late"})
    without = engine.ask(QUESTION)
    begun, hub_is_back = threading.Event(), threading.Event()

    def hang(model):
        begun.set()
        assert hub_is_back.wait(60)
        return find_model(model)

    monkeypatch.setattr(ask_models, "find_model", hang)
    with ThreadPoolExecutor(1) as pool:
        retrying = pool.submit(engine.ask, QUESTION, "reader")
        assert begun.wait(60)
        assert engine.ask(QUESTION) == without
        arrive("reader", tmp_path / "late")
        hub_is_back.set()
        assert retrying.result().sources[0].route == "text"
