"""Keys, load, refreshes, outages and shutting down."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import openai
import pytest

import lorakiln
from lorakiln import ConfigError, Engine
from lorakiln.generation.model_runner import ModelRunner
from lorakiln.models.embedder import Embedder
from lorakiln.objects.folder import Folder
from lorakiln.schemas.errors import UnavailableError
from lorakiln.server import limits
from lorakiln.store.snapshots import Snapshots
from tests import tiny
from tests.corpora import QUESTIONS, write

QUESTION = "What is after Zuzu?"
ENDLESS = {"model": "lorakiln/closed-book", "max_tokens": 2000, "frequency_penalty": -2}


def test_with_a_key_only_health_and_the_page_are_open(serve, baked):
    server = serve(baked, key="s3cret")
    assert server.ask(QUESTION).choices[0].message.content == "keeps"
    with pytest.raises(openai.AuthenticationError):
        server.client.with_options(api_key="s3cre").models.list()
    closed = [server.http.post(path) for path in ("/v1/chat/completions", "/v1/search")]
    closed += [server.http.get(path) for path in ("/metrics", "/v1/models", "/v1/models/lorakiln")]
    assert {reply.status_code for reply in closed} == {401}
    assert server.http.get("/healthz").json() == {"status": "ok", "snapshot": 1}
    assert server.http.get("/").status_code == 200


def test_without_a_key_it_is_for_this_machine_alone(serve, server, baked):
    for host in ("0.0.0.0", "::", "", "kiln.invalid"):  # each is refused before any socket is made
        with pytest.raises(ConfigError, match="set LORAKILN_API_KEY"):
            serve(baked, host=host)
    headers = [{"Host": "localhost:9"}, {"Host": "kiln.invalid"}, {"Origin": "http://kiln.invalid"}]
    headers += [{"X-Forwarded-For": "192.0.2.7"}, {"Forwarded": "for=192.0.2.7"}]
    own, *others = (server.http.get("/v1/models", headers=h).status_code for h in headers)
    assert (own, set(others)) == (200, {403})
    with pytest.raises(ConfigError, match="can't listen"):
        serve(baked, port=int(server.url.rpartition(":")[2]))


def test_a_full_queue_refuses_at_once_and_those_in_it_are_served(serve, baked, passes, monkeypatch):
    monkeypatch.setattr(limits, "AT_WORK", 2)
    server = serve(baked, max_queue=1)
    passes.clear()
    with ThreadPoolExecutor(3) as pool:
        held = [pool.submit(server.ask, QUESTION) for _ in range(3)]
        server.until("requests_queued", 1)
        with pytest.raises(openai.RateLimitError) as refusal:
            server.ask(QUESTION)
        passes.set()
    assert refusal.value.response.headers["Retry-After"] == "1"
    assert [each.result().choices[0].message.content for each in held] == ["keeps"] * 3
    assert server.figure("requests_total", route="/v1/chat/completions", status="429") == 1
    assert server.figure("answers_total", mode="auto", outcome="supported") == 3
    assert server.figure("sources_total", route="adapter", reason="baked") == 3


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_stops_its_generation(serve, baked, passes, stream):
    server = serve(baked)
    if stream:
        with server.ask(QUESTION, **ENDLESS, stream=True) as chunks:
            next(chunks)
    else:
        passes.clear()
        with pytest.raises(openai.APITimeoutError):
            server.ask(QUESTION, **ENDLESS, timeout=0.3)
        server.until("requests_total", 1, status="499")
        passes.set()
    server.until("requests_at_work", 0)
    assert server.figure("answers_total") == 0
    assert server.figure("passes_total") < 1000


def test_a_body_that_stalls_is_given_up(server, monkeypatch):
    monkeypatch.setattr(limits, "BODY_SECONDS", 0.1)
    with socket.create_connection(("127.0.0.1", int(server.url.rpartition(":")[2])), 30) as own:
        own.sendall(b"POST /v1/search HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{")
        assert own.recv(12) == b"HTTP/1.1 408"


@pytest.mark.slow
def test_16_clients_across_refreshes_each_get_one_snapshots_own_answer(
    serve, bake, corpus, location, tmp_path
):
    modes = ("auto", "parametric", "combine", "context")
    asks = [(question, mode) for question, _, _ in QUESTIONS for mode in modes]
    expected, replies, ended = {}, [], threading.Event()

    def note_snapshot():
        engine = Engine(location, precision="float32")
        for ask in asks:
            answer = engine.ask(*ask, max_tokens=4)
            expected[engine.snapshot, ask] = answer.answer, [s.text for s in answer.sources]
        return engine.snapshot

    def client(number):
        while not ended.is_set():
            ask = asks[(number := number + 1) % len(asks)]
            replies.append((ask, server.ask(ask[0], f"lorakiln/{ask[1]}", max_tokens=4)))

    def across(change):
        """Clients ask from before the server sees the change until after it has."""
        with follow:
            change()
            snapshot = note_snapshot()
            ended.clear()
            clients = [pool.submit(client, number) for number in range(16)]
            server.until("requests_at_work", 16)
        while not (
            (replies and replies[-1][1].snapshot == snapshot) or any(c.done() for c in clients)
        ):
            ended.wait(0.02)
        ended.set()
        for each in clients:
            each.result()

    follow, is_latest = threading.Lock(), Snapshots.is_latest
    other = {"base.model": tiny.save(tiny.causal_model(seed=5), tmp_path / "other")}
    bake(corpus, location)
    note_snapshot()
    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(16) as pool:
        patch.setattr(Snapshots, "is_latest", lambda *given: follow.locked() or is_latest(*given))
        server = serve(location, cache_mb=0)
        try:
            across(lambda: bake(write(corpus, {"lamp.txt": "Mirela paints lamps."}), location))
            across(lambda: bake(corpus, location, other, allow_retrain=True))
            across(lambda: lorakiln.erase("bees.md", location))
        finally:
            ended.set()
    assert {reply.snapshot for _, reply in replies} == {1, 2, 3, 4}
    for ask, reply in replies:
        got = reply.choices[0].message.content, [source["text"] for source in reply.sources]
        assert got == expected[reply.snapshot, ask]
    assert server.figure("pass_sequences_total") > 1.5 * server.figure("passes_total")
    assert server.figure("adapter_cache_bytes") == 0


@pytest.mark.parametrize("outage", ["unreachable", "hanging", "unmounted"])
def test_while_the_store_is_down_what_is_cached_answers(
    serve, baked, tmp_path, monkeypatch, outage
):
    def unreachable(*_):
        back.wait(60 * (outage == "hanging"))
        raise UnavailableError("can't reach it")

    back = threading.Event()
    monkeypatch.setattr(limits, "STORE_SECONDS", 1)
    server = serve(store := shutil.copytree(baked, tmp_path / "store"))
    before, other = server.ask(QUESTION, "lorakiln/parametric"), "Who trims lamps nightly?"
    with monkeypatch.context() as patch:
        if outage == "unmounted":
            store.rename(tmp_path / "away")
        for verb in ("read", "entry", "entries") if outage != "unmounted" else ():
            patch.setattr(Folder, verb, unreachable)
        server.until("store_up", 0)
        assert server.http.get("/healthz").json() == {"status": "degraded", "snapshot": 1}
        assert server.ask(QUESTION, "lorakiln/parametric").choices == before.choices
        assert server.ask(QUESTION, extra_body={"filter": {"documents": ["bees.md"]}}).supported
        assert server.ask(other, max_tokens=1).sources[0]["reason"] == "unloadable"
        with pytest.raises(openai.InternalServerError) as failure:
            server.ask(other, "lorakiln/parametric")
        assert (failure.value.status_code, failure.value.code) == (503, "store_unavailable")
    back.set()
    if outage == "unmounted":
        (tmp_path / "away").rename(store)
    server.until("store_up", 1)
    assert server.ask(other, "lorakiln/parametric", max_tokens=1).sources[0]["weight"] == 1


@pytest.mark.slow
def test_the_command_finishes_its_answers_when_it_is_told_to_stop(baked):
    command = [sys.executable, "-m", "lorakiln", "serve", "--store", baked, "--port", "0"]
    environment = os.environ | {"LORAKILN_API_KEY": "s3cret", "OMP_NUM_THREADS": "1"}
    options = ["-k", "2", "--compose", "mean"]
    with subprocess.Popen(
        [*command, *options], env=environment, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            url = next(
                filter(
                    None, (re.search(r"http://127\.0\.0\.1:\d+", line) for line in process.stderr)
                )
            )[0]
            chat = openai.OpenAI(base_url=f"{url}/v1", api_key="s3cret").chat.completions
            messages = [{"role": "user", "content": QUESTION}]
            reply = chat.create(model="lorakiln/parametric", messages=messages)
            assert [source["weight"] for source in reply.sources] == [0.5, 0.5]
            next(
                chunks := chat.create(
                    messages=messages, **ENDLESS | {"max_tokens": 500}, stream=True
                )
            )
            process.send_signal(signal.SIGTERM)
            assert list(chunks)[-1].choices[0].finish_reason == "length"
            assert (process.wait(60), process.stderr.read()) == (0, "")
        finally:
            process.kill()


@pytest.mark.parametrize("where", [(ModelRunner, "step"), (Embedder, "question")])
def test_a_sticky_cuda_error_fails_the_health_check_and_a_lack_of_memory_does_not(
    serve, baked, monkeypatch, where
):
    server, statuses = serve(baked), []
    for message in ("CUDA error: out of memory", "CUDA error: unspecified launch failure"):
        monkeypatch.setattr(*where, Mock(side_effect=RuntimeError(message)))
        with pytest.raises(openai.InternalServerError) as failure:
            server.ask(QUESTION, "lorakiln/parametric")
        statuses.append((failure.value.code, (health := server.http.get("/healthz")).status_code))
    assert statuses == [("out_of_memory", 200), ("device_failed", 503)]
    assert health.json() == {"status": "failed", "snapshot": 1}
