"""A server whose store is replaced, or moves on to a snapshot that it can't open."""

import json
import shutil

import openai
import pytest

import lorakiln
from lorakiln import Engine, StoreError
from tests import tiny
from tests.corpora import write


def texts(server):
    found = server.http.post("/v1/search", json={"query": "Zuzu", "k": 9})
    return {source["text"] for source in found.json()["sources"]}


def created(store):
    return Engine(store).view.snapshot.created.timestamp()


def test_a_store_restored_to_the_same_number_is_noticed(serve, bake, corpus, store, tmp_path):
    bake(corpus, store, max_passages=0)
    other = write(tmp_path / "other", {"new.txt": "Zuzu has moved away."})
    bake(other, tmp_path / "backup", max_passages=0)
    server = serve(store)
    shutil.copytree(tmp_path / "backup", store, dirs_exist_ok=True)
    server.until("snapshot_created_timestamp_seconds", created(store))
    assert texts(server) == {"Zuzu has moved away."}
    assert server.http.get("/healthz").json() == {"status": "ok", "snapshot": 1}


@pytest.fixture
def behind(serve, bake, corpus, store, tmp_path):
    """Serves snapshot 1, since it lacks the base model of the next."""
    bake(corpus, store)
    engine = Engine(store)
    server = serve(store, base_model=engine.view.snapshot.recipe.base.model)
    assert "Zuzu keeps fuzzy bumblebees." in texts(server)
    other = {"base.model": tiny.save(tiny.causal_model(seed=5), tmp_path / "other")}
    bake(corpus, store, other, allow_retrain=True, max_passages=0)
    server.until("store_up", 0)
    return server


def test_a_server_that_is_behind_drops_what_is_erased_and_serves_the_rest(behind, store):
    lorakiln.erase("bees.md", store)
    reply = behind.ask("What is after Zuzu?", "lorakiln/parametric", max_tokens=1)
    assert (reply.snapshot, {source["document"] for source in reply.sources}) == (
        1,
        {"lamp.txt", "boats/ferry.txt"},
    )
    assert not any("Zuzu" in text for text in texts(behind))
    assert behind.http.get("/healthz").json()["status"] == "degraded"
    assert behind.http.get("/readyz").status_code == 200


def test_if_that_cannot_be_done_it_answers_nothing(behind, store):
    lorakiln.gc(store, 1)
    lorakiln.erase("bees.md", store)
    behind.until("ready", 0)
    with pytest.raises(openai.InternalServerError, match="erased since") as failure:
        behind.ask("What is after Zuzu?", "lorakiln/context")
    assert failure.value.status_code == 503
    assert behind.http.post("/v1/search", json={"query": "Zuzu"}).status_code == 503
    assert behind.http.get("/readyz").status_code == 503


def test_a_model_that_the_server_lacks_is_not_the_clients_fault(behind, store, serve, baked):
    lorakiln.gc(store, 1)
    readerless = serve(baked, config={"ask.reader": str(store / "missing")})
    for server, model in ((behind, "lorakiln/parametric"), (readerless, "lorakiln/reader")):
        with pytest.raises(openai.InternalServerError) as failure:
            server.ask("What is after Zuzu?", model)
        assert failure.value.status_code == 503


@pytest.mark.parametrize("spoil", [lambda r: r | {"format_version": 99}, lambda r: r | {"x": 1}])
def test_an_erase_in_a_record_that_is_too_new_is_honoured(bake, corpus, store, spoil):
    bake(corpus, store, max_passages=0)
    (engine := Engine(store)).search("Zuzu")
    record = store / f"snapshots/{lorakiln.erase('bees.md', store).snapshot:08}.json"
    record.write_text(json.dumps(spoil(json.loads(whole := record.read_text()))))
    with pytest.raises(StoreError, match="upgrade"):
        engine.refresh()
    with pytest.raises(StoreError, match="erased since"):
        engine.search("Zuzu")
    record.write_text(whole)
    assert engine.refresh()
    assert "bees.md" not in {source.document for source in engine.search("Zuzu").sources}
