"""Bakes on one embedded Ray, which this process starts for all of these tests."""

import time
from dataclasses import astuple

import pytest
import ray
from ray.util.state import list_actors
from ray.util.state.exception import ServerUnavailable

import lorakiln
from lorakiln import ConfigError
from lorakiln.corpus.sharding import Workers
from lorakiln.pipelines.ray.cluster import connected
from lorakiln.pipelines.ray.executor import ray_executor
from tests import servers
from tests.corpora import jsonl, sentences, state, write
from tests.corpus import awkward
from tests.in_process import stages_in_process


@pytest.fixture(scope="module", autouse=True)
def _ray(_endpoint):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_API_SERVER_ADDRESS", _endpoint.url)  # as for `submit` to a cluster
        with connected(None):
            yield


def test_ray_makes_the_store_that_calling_the_workers_makes(corpus, store, config, tmp_path):
    report = lorakiln.bake(corpus, store, config)
    assert astuple(report.passages) == (3, 3, 0, 0, 0)
    assert report.devices.keys() == {"embed", "index", "augment", "train"}
    with stages_in_process():
        lorakiln.bake(corpus, tmp_path / "called", config)
    assert (state(store), lorakiln.verify(store).problems) == (state(tmp_path / "called"), [])


def test_a_corpus_that_ray_reads_is_the_one_that_the_driver_reads(tmp_path, monkeypatch, caplog):
    folder = write(tmp_path / "c", awkward.files())
    (folder / "gone.txt").write_text("It is edited after the listing.")
    awkward.shard_everything(monkeypatch)
    with ray_executor(None, "") as executor:

        def read(recipe, shards):
            (folder / "gone.txt").write_text("So no worker sees the file that was listed.")
            return executor.read(recipe, shards, None)

        with awkward.files_read() as here:
            sharded = awkward.scanned(folder, caplog, Workers(read, True))
    assert sorted(here) == ["broken.pdf", "gone.txt"]
    assert sharded == awkward.scanned(folder, caplog)


def test_ray_data_and_ray_train_neither_wait_for_a_dashboard_nor_ask_another_clusters(
    endpoint, monkeypatch
):
    reached = []
    monkeypatch.setattr(endpoint, "verify_request", lambda _, client: reached.append(client))
    for ask in (list_actors, lambda: ray.get(ray.remote(lambda: list_actors()).remote())):
        with pytest.raises(ServerUnavailable):  # the error that both expect of the state API
            ask()
    assert reached == []


def test_an_error_in_a_worker_is_raised_as_it_is(corpus, store, config, endpoint):
    with stages_in_process():
        lorakiln.bake(corpus, store, config, max_passages=0)
    endpoint.script = lambda prompt: (401, {}) if "Text:" in prompt else "OK"
    with pytest.raises(ConfigError, match=r"^the endpoint \S+ answers 401; check OPENAI_API_KEY$"):
        lorakiln.bake(corpus, store, config)


def test_a_deadline_ends_the_stages_on_ray(tmp_path, store, config, endpoint):
    rows = {str(n): sentence for n, sentence in enumerate(sentences(400))}
    corpus = write(tmp_path / "c", {"t.jsonl": jsonl(**rows)})
    with stages_in_process():
        lorakiln.bake(corpus, store, config, max_passages=0)
    endpoint.script = lambda prompt: time.sleep(0.5) or servers.next_word_pairs(prompt)
    settings = config | {"resources.shard_size": 2, "resources.requests": 1}
    passages = lorakiln.bake(corpus, store, settings, deadline="25s").passages
    assert passages.unbaked == 400 - passages.trained > 300
    assert passages.trained == len(list(store.glob("adapters/*/*")))
