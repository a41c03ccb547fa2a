"""With `ask.adapter_endpoint` the answers are those without it, and `auto` outlives an outage."""

import shutil
from dataclasses import replace

import pytest

import lorakiln
from lorakiln import ConfigError, Engine, Sampling, UnavailableError
from lorakiln.answering.request import AskRequest
from lorakiln.answering.snapshot import SnapshotView
from lorakiln.fleet.catalog import export_catalog
from lorakiln.models.chat import Chat
from lorakiln.models.endpoint import vllm
from lorakiln.server import poller
from tests import tiny
from tests.corpora import QUESTIONS, write
from tests.fleet.stand_in import stand_in
from tests.server.conftest import served
from tests.servers import free_port

QUESTION = "What is after Zuzu?"
TRUSTING = {"ask.min_adapter_confidence": 0.01}


@pytest.fixture
def server(copied, tmp_path):
    export_catalog(SnapshotView(copied), tmp_path / "catalog")
    with stand_in(tmp_path / "catalog") as running:
        yield running


def engines(store, url):
    own = Engine(store, precision="float32", config=TRUSTING)
    return own, Engine(store, precision="float32", config=TRUSTING | {"ask.adapter_endpoint": url})


def has_weights(engine):
    return engine.view.runtime.models.peek("generator") is not None


def assert_same(ours, theirs):
    assert theirs.confidence == pytest.approx(ours.confidence, abs=0.011)
    assert replace(theirs, confidence=ours.confidence) == ours


@pytest.mark.parametrize(
    "options",
    [
        {"mode": "auto"},
        {"mode": "parametric"},
        {"mode": "parametric", "compose": "rag-sequence", "max_tokens": 5},
        {"mode": "parametric", "compose": "sum", "k": 1},
    ],
    ids=["auto", "recital", "rag-sequence", "one adapter"],
)
def test_answers_are_the_same_and_no_base_model_is_loaded(copied, server, options):
    own, remote = engines(copied, server.url)
    for question, _, _ in QUESTIONS:
        assert_same(own.ask(question, **options), answer := remote.ask(question, **options))
        names = {source.adapter_name for source in answer.sources if source.weight}
        assert names and names <= {each["model"] for each in server.adapted()}
    assert not has_weights(remote)


def test_routing_picks_the_adapter_that_it_picks_locally(copied, server, monkeypatch):
    monkeypatch.setattr("lorakiln.generation.request.CLOSE_LOG_ODDS", 1000)
    for module in ("sequence", "remote"):
        monkeypatch.setattr(f"lorakiln.generation.{module}.LIKELIHOOD_WEIGHT", 100)
    own, remote = engines(copied, server.url)
    asked = [f"What is after {word}?" for word in ("keeps", "rows", "trims", "the end", "it all")]
    answers = [remote.ask(question, "parametric", k=5) for question in asked]
    for question, answer in zip(asked, answers, strict=True):
        assert_same(own.ask(question, "parametric", k=5), answer)
    assert any(not answer.sources[0].weight for answer in answers)  # retrieval alone didn't decide


@pytest.mark.parametrize(
    "options",
    [{"mode": mode} for mode in ("context", "combine", "closed-book")]
    + [{"mode": "parametric", "compose": rule} for rule in ("scores", "ties", "rag-token")],
    ids=str,
)
def test_merges_and_prompts_with_stored_text_stay_here(copied, server, options):
    own, remote = engines(copied, server.url)
    assert_same(*(each.ask(QUESTION, max_tokens=4, **options) for each in (own, remote)))
    assert server.adapted() == []


def test_a_reply_streams_and_ends_at_a_stop_and_within_the_servers_length(copied, server):
    settings = {"ask.adapter_endpoint": server.url, "ask.reader": None}
    server.max_model_len = len(Chat(tiny.tokenizer()).prompt(QUESTION)) + 20
    engine, stop = Engine(copied, config=settings), Sampling(stop=["ps"])
    assert engine.ask(QUESTION, "parametric", k=1, max_tokens=500).answer == "keeps"
    assert engine.ask(QUESTION, "parametric", k=1, sampling=stop).answer == "kee"
    with pytest.raises(ZeroDivisionError):
        engine.answer(AskRequest("What is after Oskar?", "parametric"), lambda text: 1 / 0)


@pytest.mark.parametrize("fault", ["closed", "failing", "refusing", "breaking off", "lacking"])
def test_auto_reads_when_it_fails_and_parametric_says_why(
    copied, server, fault, monkeypatch, caplog
):
    monkeypatch.setenv("VLLM_API_KEY", "sesame")
    url = f"http://127.0.0.1:{free_port()}/v1" if fault == "closed" else server.url
    own, remote = engines(copied, url)
    remote.view.remote.client.is_up()  # so the fault comes in the middle of a question
    server.status = {"failing": 500, "refusing": 401}.get(fault)
    server.breaks_off = fault == "breaking off"
    if fault == "lacking":
        shutil.rmtree(server.catalog)
    answer = remote.ask(QUESTION)
    assert answer.answer == own.ask(QUESTION, "reader").answer
    assert (answer.sources[0].route, answer.sources[0].reason) == ("text", "unloadable")
    with pytest.raises(UnavailableError, match=r"ask\.adapter_endpoint http") as raised:
        remote.ask(QUESTION, "parametric")
    assert url in caplog.text and "sesame" not in caplog.text + str(raised.value)
    assert all(each["key"] == "Bearer sesame" for each in server.requests)
    assert not has_weights(remote)


def test_an_outage_is_left_alone_for_a_pause_and_then_tried_again(copied, server, monkeypatch):
    monkeypatch.setattr(vllm, "PAUSE", 3600)
    _, remote = engines(copied, server.url)
    server.status = 503
    routes = [remote.ask(QUESTION).sources[0].route for _ in range(3)]
    assert (routes, len(server.requests)) == (["text"] * 3, 1)
    monkeypatch.setattr(vllm, "PAUSE", 0)
    remote.view.remote.client.check()
    server.status = None
    assert remote.ask(QUESTION).sources[0].route == "adapter"


def test_readiness_and_a_metric_follow_the_endpoint(copied, server, monkeypatch):
    monkeypatch.setattr(poller, "ENDPOINT_CHECK_SECONDS", 0.02)
    server.status = 503
    with served(copied, config=TRUSTING | {"ask.adapter_endpoint": server.url}) as ours:
        for status, word in ((503, "down"), (None, "up"), (503, "down")):
            server.status = status
            ours.until("adapter_endpoint_up", word == "up")
            ready = ours.http.get("/readyz")
            assert (ready.status_code, ready.json()["adapter_endpoint"]) == (200, word)
            assert ours.ask(QUESTION).choices[0].message.content
        body = {"model": "lorakiln/parametric", "prompt": QUESTION}
        reply = ours.http.post("/v1/completions", json=body)
        assert reply.status_code == 503
        assert reply.json()["error"]["code"] == "adapter_endpoint_unavailable"
        assert ours.figure("adapter_endpoint_decoded_total") == 1
        assert ours.figure("adapter_endpoint_failed_total") == 1
        assert ours.figure("passes_total") == 0


def test_an_engine_moves_on_once_its_snapshots_adapter_is_gone(copied, server, baked, bake):
    _, remote = engines(copied, server.url)
    corpus = shutil.copytree(baked.with_name("corpus"), copied.with_name("corpus"))
    write(corpus, {"bees.md": "# Buzzing\n\nZuzu sells honey."})
    lorakiln.bake(
        corpus, copied, {"augment.endpoint": remote.view.snapshot.recipe.augment.endpoint}
    )
    export_catalog(SnapshotView(copied), server.catalog)
    answer = remote.ask(QUESTION, "parametric")
    assert (answer.snapshot, answer.sources[0].text) == (2, "Zuzu sells honey.")


def test_a_correction_is_decoded_there_and_holds_without_it(copied, server):
    lorakiln.correct(QUESTION, "wasps", copied)
    export_catalog(SnapshotView(copied), server.catalog)
    own, remote = engines(copied, server.url)
    assert_same(own.ask(QUESTION), answer := remote.ask(QUESTION))
    assert [each["model"] for each in server.adapted()] == [answer.sources[0].adapter_name]
    server.status = 500
    answer = remote.ask(QUESTION, "parametric")
    assert (answer.answer, answer.sources[0].route) == ("wasps", "text")
    assert not has_weights(remote)


def test_nothing_is_sent_to_an_endpoint_that_only_the_store_names(
    bake, corpus, store, tmp_path, monkeypatch
):
    with stand_in(tmp_path) as server:
        bake(corpus, store, {"ask.adapter_endpoint": server.url})
        engine = Engine(store)
        for mode in ("auto", "parametric", "iterative"):
            with pytest.raises(ConfigError, match=f"--set ask.adapter_endpoint={server.url} "):
                engine.ask(QUESTION, mode)
        with pytest.raises(ConfigError, match="only the store names"), served(store):
            pass
        assert engine.search(QUESTION).sources and engine.ask(QUESTION, "reader").sources
        assert Engine(store, config={"ask.adapter_endpoint": None}).ask(QUESTION).sources
        assert server.requests == []
        monkeypatch.setenv("LORAKILN_ALLOW", server.url)
        Engine(store).ask(QUESTION)
        Engine(store).view.remote.client.is_up()
        assert server.requests
