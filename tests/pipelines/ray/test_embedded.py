"""Real bakes on the embedded Ray, each in a process of its own, watched from outside."""

import json
import os
import re
import signal
import time

import psutil
import pytest

import lorakiln
from lorakiln.objects.locate import locate
from lorakiln.store.store import Store
from tests import servers, tiny
from tests.corpora import DOCUMENTS, jsonl, manifest, names, sentences, write
from tests.watching import AS_ON_MACOS, PRETEND_GPU, assert_contained, watch

pytestmark = pytest.mark.slow


def command(source, store, config):
    settings = [f"--set={key}={'' if value is None else value}" for key, value in config.items()]
    return "-m", "lorakiln", "bake", source, "--store", store, "--json", *settings


def stage_lines(run):
    """Leaves out the steps between the stages, of which a busy machine makes some long."""
    return [line for line in run.stderr.splitlines() if not re.search(r", at [\d:]+$", line)]


def test_a_log_follows_each_step_and_one_process_runs_all_stages(tmp_path, store, config):
    corpus = write(
        tmp_path / "c", {"t.jsonl": jsonl(**{f"n{n}": s for n, s in enumerate(sentences(500))})}
    )
    slowly = """
def slow(method):
    return lambda *given: (__import__("time").sleep(1.2), method(*given))[1]
Embedder.__init__, Embedder.passages = slow(Embedder.__init__), slow(Embedder.passages)
"""
    patches = {
        "lorakiln.progress": "_EARLY_LINE_SECONDS = _LINE_SECONDS = 1",
        "lorakiln.models.embedder": slowly,
    }
    arguments = [*command(corpus, store, config), "--max-passages=1"]
    watched = "stage_task|monitor.py|dashboard.py|StatsActor|AutoscalingCoordinator"
    run = watch(tmp_path, *arguments, patches=patches, actor=watched)

    assert run.status == 0, run.stderr
    lines = run.stderr.splitlines()
    assert len(set(lines)) == len(lines), run.stderr
    assert re.search(r"Embedding: 0% after \S+, loading the model", run.stderr), run.stderr
    shares = [int(share) for share in re.findall(r"Embedding: (\d+)% after", run.stderr)]
    assert shares == sorted(shares)
    assert len(set(shares) - {0, 99}) >= 2, run.stderr
    assert len(run.actors) == 1
    assert_contained(run)


def test_a_pool_of_actors_bakes_from_and_into_a_bucket(
    tmp_path, bucket, config, base_model, monkeypatch
):
    for name, text in DOCUMENTS.items():
        locate(bucket).create(f"docs/{name}", text.encode())
    local = {"augment.endpoint": "", "augment.model": base_model, "augment.questions": 1}
    pool = {"resources.actors": 2, "resources.shard_size": 1}
    # Workers must find credentials in the user's home, although Ray runs in a private one.
    keys = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
    credentials = "".join(f"{key.lower()} = {os.environ[key]}\n" for key in keys)
    write(tmp_path, {"home/.aws/credentials": f"[default]\n{credentials}"})
    with monkeypatch.context() as patch:
        for key in keys:
            patch.delenv(key)
        run = watch(tmp_path, *command(f"{bucket}/docs", f"{bucket}/store", config | local | pool))

    assert run.status == 0, run.stderr
    report = json.loads(run.stdout)
    assert report["passages"] == {"total": 3, "trained": 3, "reused": 0, "unbaked": 0, "failed": 0}
    assert all(value > 0 for value in [*report["tokens"].values(), *report["seconds"].values()])
    speakers = {line.partition(":")[0] for line in stage_lines(run)} - {"lorakiln"}
    assert speakers == {"Embedding", "Indexing", "Baking"}, run.stderr
    on_cpu = {"device": "cpu", "precision": "float32", "name": None, "backend": None}
    on_cpu["fallback"] = None
    assert report["devices"] == dict.fromkeys(("embed", "index", "train"), on_cpu) | {
        "augment": on_cpu | {"backend": "transformers"}
    }
    for stage in report["devices"]:
        assert f"{stage} on cpu (float32" in run.stderr
    assert len(run.actors) >= 1 + 3  # one process embeds and indexes, and the pools have the rest
    assert_contained(run)
    (source,) = lorakiln.Engine(f"{bucket}/store").ask(DOCUMENTS["lamp.txt"], k=1).sources
    assert source.document == "lamp.txt"
    assert source.adapter_uri.startswith(f"{bucket}/store/adapters/")


def test_a_program_that_imported_ray_bakes_twice_and_is_left_as_it_was(tmp_path, corpus, config):
    config = config | {"augment.probes": 0}  # a tiny model fails them, which earns a warning
    program = f"""
import os, signal, sys, ray, lorakiln
before = dict(os.environ), signal.getsignal(signal.SIGTERM)
for limit in (0, 1):
    print(lorakiln.bake("corpus", "store", {config!r}, max_passages=limit, progress=False).snapshot)
assert not ray.is_initialized()
assert signal.getsignal(signal.SIGTERM) == before[1]
assert all(os.environ[name] == value for name, value in before[0].items())
assert "RAY_AUTH_TOKEN" not in os.environ
assert not {{"torch", "faiss"}} & set(sys.modules)
"""
    run = watch(tmp_path, "-c", program, patches=AS_ON_MACOS)
    assert (run.status, run.stdout, run.stderr) == (0, "1\n2\n", "")
    assert_contained(run)


def test_actors_take_a_gpu_from_a_ray_that_is_already_up(tmp_path, corpus, config, monkeypatch):
    monkeypatch.setenv("RAY_OVERRIDE_RESOURCES", '{"GPU": 1}')  # one that only Ray believes in
    program = f"""
import threading, time, ray, lorakiln
from lorakiln.pipelines.ray.cluster import connected
with connected(None):
    bake = threading.Thread(target=lorakiln.bake, args=("corpus", "store", {config!r}))
    free = [ray.cluster_resources()["GPU"]]
    bake.start()
    while bake.is_alive():
        free.append(ray.available_resources().get("GPU", 0))
        time.sleep(0.1)
    print(free[0], min(free), ray.is_initialized())
"""
    run = watch(tmp_path, "-c", program, patches=PRETEND_GPU)
    assert run.stdout == "1.0 0 True\n", run.stderr
    assert all(row.adapter for row in manifest(tmp_path / "store"))
    assert_contained(run)


def driver_of(actors):
    return next(p for p in actors[0].parents() if p.ppid() == os.getpid())


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_bake_and_all_its_processes(tmp_path, corpus, store, config, sent):
    interrupted = []

    def interrupt(actors):
        if actors and not interrupted:
            interrupted.append(driver_of(actors).send_signal(sent))

    run = watch(tmp_path, *command(corpus, store, config), meanwhile=interrupt)
    assert (run.status, json.loads(run.stdout)["error"]["kind"]) == (128 + sent, "interrupted")
    assert "Traceback" not in run.stderr
    assert json.loads(max(store.glob("lease/*")).read_text())["released"]
    assert_contained(run)


def test_after_kill_9_of_the_driver_the_next_bake_keeps_its_work_and_does_not_wait(
    tmp_path, corpus, bucket, config, bake, caplog
):
    bake(corpus, bucket, max_passages=0)
    slow = {"train.passes": 150, "resources.shard_size": 1, "resources.publish_every": 0}
    killed = []

    def kill(actors):
        if actors and not killed and Store(bucket).current().baked:
            killed.append(driver_of(actors).kill())

    run = watch(tmp_path, *command(corpus, bucket, config | slow), meanwhile=kill)
    assert run.status == -signal.SIGKILL
    assert psutil.wait_procs(run.survivors, timeout=60)[1] == []
    assert lorakiln.verify(bucket).problems == []
    finished = sum(name.endswith(".safetensors") for name in names(bucket))
    report = bake(corpus, bucket, slow)
    assert 0 < finished == report.passages.reused == 3 - report.passages.trained
    assert "waiting" not in caplog.text


def test_an_error_in_an_actor_is_one_message(tmp_path, corpus, store, config, endpoint):
    endpoint.script = lambda prompt: (401, {}) if "Text:" in prompt else "OK"
    run = watch(tmp_path, *command(corpus, store, config))
    assert run.status == 2
    message = f"lorakiln: the endpoint {endpoint.url} answers 401; check OPENAI_API_KEY"
    stages = ("Embedding: ", "Indexing: ", "Augmenting: 0%", "Baking: 0%")
    assert [line for line in stage_lines(run) if not line.startswith(stages)] == [message]
    assert json.loads(run.stdout)["error"]["kind"] == "config"
    assert_contained(run)


def test_a_passage_that_kills_its_actor_fails_alone(tmp_path, corpus, store, config, endpoint):
    poisoned = []

    def script(prompt):
        if "Oskar" in prompt:
            poisoned.append(prompt)
            for _ in range(300):
                time.sleep(0.1 * bool(poisoned))
        return servers.next_word_pairs(prompt)

    def kill(actors):
        if poisoned and actors:
            actors[0].kill()
            poisoned.clear()

    endpoint.script = script
    run = watch(tmp_path, *command(corpus, store, config), meanwhile=kill)
    assert run.status == 0, run.stderr
    assert json.loads(run.stdout)["passages"]["failed"] == 1
    errors = {row.document: row.error for row in manifest(store) if not row.adapter}
    assert list(errors) == ["boats/ferry.txt"]
    assert "kills its worker even on its own" in errors["boats/ferry.txt"]
    assert_contained(run)


def test_an_unfit_base_exits_2_before_anything_is_augmented(tmp_path, store, config):
    many = write(tmp_path / "many", {f"{n}.txt": f"Zuzu keeps {n} bees." for n in range(9)})
    base = tiny.save(tiny.causal_model("bert"), tmp_path / "base")
    run = watch(tmp_path, *command(many, store, config | {"base.model": str(base)}))
    assert run.status == 2, run.stderr
    assert "isn't causal" in json.loads(run.stdout)["error"]["message"]
    assert not list(store.glob("augmentations/*"))
