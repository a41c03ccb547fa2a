"""Bakes submitted to a head and workers that are separate Ray processes, with a real S3 server."""

import json
import signal
import subprocess
import sys
import threading
import time
from urllib.request import Request, urlopen

import pytest

import lorakiln
from lorakiln import ConfigError, InputError
from lorakiln.objects.locate import locate
from lorakiln.pipelines.submit.client import JobsClient
from lorakiln.store.store import Store
from tests import servers
from tests.clusters import ray_cluster
from tests.corpora import contents, jsonl, names, sentences, state

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def _cluster(s3_url):
    with ray_cluster() as cluster, pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", s3_url)
        cluster.start_head("--num-cpus=0")
        yield cluster


@pytest.fixture
def cluster(_cluster, bucket, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", _cluster.token)
    yield _cluster
    assert _cluster.outside() == ""


def workers(cluster, count):
    while len(cluster.nodes) <= count:
        cluster.start_worker(cpus=1, gpus=1)
    return cluster.nodes[1:]


def source(bucket, rows):
    texts = {f"row{n}": text[:60] for n, text in enumerate(sentences(rows))}
    locate(bucket).create("docs/rows.jsonl", jsonl(**texts).encode())
    return f"{bucket}/docs"


def submitted(cluster, docs, store, config, *options):
    settings = [f"--set={key}={'' if v is None else v}" for key, v in config.items()]
    command = ["submit", docs, "--store", store, "--address", cluster.url, "--json", *options]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-m", "lorakiln", *command, *settings], **pipes)


def until(condition, process=None):
    for _ in range(3000):
        if found := condition():
            return found
        assert process is None or process.poll() is None, process.communicate()
        time.sleep(0.1)
    pytest.fail("it never happened")


def adapters(store):
    return sum(name.endswith(".safetensors") for name in Store(store).files.names("adapters"))


def test_what_cannot_work_fails_at_once_with_the_reason(cluster, bucket, config, monkeypatch):
    docs, store = source(bucket, 2), f"{bucket}/store"
    with pytest.raises(ConfigError, match=r"train stage needs 1 actor with .* 8 GPUs"):
        lorakiln.submit(docs, store, config | {"resources.train.gpus": 8}, address=cluster.url)
    with pytest.raises(InputError, match="no such file"):
        lorakiln.submit(f"{bucket}/nowhere", store, config, address=cluster.url)
    monkeypatch.setenv("RAY_AUTH_TOKEN", "0" * 64)
    with pytest.raises(ConfigError, match="refuses the token"):
        lorakiln.submit(docs, store, config, address=cluster.url)


def test_two_nodes_train_and_the_loss_of_one_costs_nothing_finished(
    cluster, bucket, config, bake, tmp_path
):
    docs, store, nodes = source(bucket, 48), f"{bucket}/store", workers(cluster, 2)
    slow = {"train.passes": 10, "resources.shard_size": 2}
    process = submitted(cluster, docs, store, config | slow, "--log-format=json")

    def both_train():
        pools = [cluster.actors(node, "TrainStageActor") for node in nodes]
        return all(pools) and all("libtorch" in str(pool[0].memory_maps()) for pool in pools)

    until(both_train, process)
    before = adapters(store)
    until(lambda: adapters(store) >= before + 16, process)
    cluster.kill(nodes[0])
    finished = {e.name: e.tag for e in Store(store).files.entries("adapters")}
    assert len(finished) < 48
    out, err = process.communicate(timeout=600)

    assert process.returncode == 0, err
    assert json.loads(out)["passages"] == {
        "total": 48,
        "trained": 48,
        "reused": 0,
        "unbaked": 0,
        "failed": 0,
    }
    assert (
        finished.items() <= {e.name: e.tag for e in Store(store).files.entries("adapters")}.items()
    )
    assert lorakiln.verify(store).problems == []
    (run,) = Store(store).runs.read(Store(store).runs.names())
    assert run.stages["train"].nodes == 2
    bake(docs, tmp_path / "alone", slow)
    assert state(store) == state(tmp_path / "alone")
    assert finished.keys() < set(names(tmp_path / "alone"))

    lines = [json.loads(line) for line in err.splitlines() if line.startswith("{")]
    assert {"embedding", "indexing", "baking"} <= {line.get("stage") for line in lines}
    metrics = f"http://127.0.0.1:{cluster.metrics_port}/metrics"
    assert "ray_lorakiln_tokens_total" in fetched(cluster, metrics)
    job = fetched(cluster, f"{cluster.url}/api/jobs/")
    for secret in (cluster.token, "testing-only"):
        assert secret not in err + job + contents(store)


def fetched(cluster, url):
    request = Request(url, headers={"Authorization": f"Bearer {cluster.token}"})
    with urlopen(request) as reply:
        return reply.read().decode()


def test_a_stream_that_loses_its_augmenting_node_goes_on_by_turns(
    cluster, bucket, config, base_model
):
    docs, store, nodes = source(bucket, 24), f"{bucket}/store", workers(cluster, 2)
    local = {"augment.endpoint": "", "augment.model": base_model, "resources.shard_size": 1}
    process = submitted(cluster, docs, store, config | local)
    until(lambda: adapters(store), process)
    assert len(list(Store(store).files.names("augmentations"))) < 24  # so the stages overlap
    cluster.kill(next(node for node in nodes if cluster.actors(node, "AugmentStageActor")))
    out, err = process.communicate(timeout=600)
    assert (process.returncode, json.loads(out)["passages"]["trained"]) == (0, 24), err
    assert "Training: done" in err
    assert lorakiln.verify(store).problems == []


def test_a_retry_attaches_to_its_job_and_stopping_it_stops_the_job(
    cluster, bucket, config, endpoint
):
    docs, store, _ = source(bucket, 2), f"{bucket}/store", workers(cluster, 1)
    api, release = JobsClient(cluster.url), threading.Event()
    endpoint.script = lambda prompt: release.wait(600) and servers.next_word_pairs(prompt)
    earlier = {job.submission_id for job in api.jobs()}

    def ours():
        return [job.status for job in api.jobs() if job.submission_id not in earlier]

    try:
        first = submitted(cluster, docs, store, config)
        until(lambda: endpoint.requests, first)
        first.kill()
        first.communicate()
        second = submitted(cluster, docs, store, config)
        assert "attaching to the job" in second.stderr.readline()
        assert any("Embedding: done" in line for line in second.stderr)
        second.send_signal(signal.SIGTERM)
        second.communicate(timeout=120)
    finally:
        release.set()
    assert (second.returncode, ours()) == (143, ["STOPPED"])
    (run,) = Store(store).runs.read(Store(store).runs.names())
    assert run.error.kind == "interrupted"

    keyed = {"address": cluster.url, "job_key": "nightly", "dry_run": True, "changed": ["row0"]}
    assert lorakiln.submit(docs, store, config, **keyed) == lorakiln.submit(
        docs, store, config, **keyed
    )
    assert sorted(ours()) == ["STOPPED", "SUCCEEDED"]


def test_a_worker_that_sees_another_store_says_so(cluster, bucket, config, tmp_path):
    for node in cluster.nodes[1:]:
        cluster.kill(node)
    with servers.s3_server(tmp_path / "other") as other:
        cluster.start_worker(cpus=3, LORAKILN_STORE_ENDPOINT_URL=other)
        until(lambda: fetched(cluster, f"{cluster.url}/api/v0/nodes").count('"ALIVE"') == 2)
        with pytest.raises(ConfigError, match="doesn't see this bake's lease"):
            lorakiln.submit(source(bucket, 2), f"{bucket}/store", config, address=cluster.url)
