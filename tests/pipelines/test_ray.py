"""Real bakes on the embedded Ray, each in a process of its own, watched from outside."""

import ipaddress
import json
import os
import signal
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, field

import psutil

import lorakiln
from lorakiln.objects.locate import locate
from tests import servers
from tests.corpora import DOCUMENTS, manifest, write

# Loaded by every Python process of a bake. It notes, and stops, each attempt to leave loopback.
# It also stops a process from loading both FAISS and torch, which can crash on macOS.
GUARD = """
import os, signal, socket, sys

def guard(event, arguments):
    if event == "import" and all(m in sys.modules or m == arguments[0] for m in ("faiss", "torch")):
        raise RuntimeError("FAISS and torch in one process")
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if host not in (None, "127.0.0.1", "::1", "localhost", socket.gethostname()):
        with open(os.environ["OUTSIDE_LOG"], "a") as log:
            print(host, file=log)
        raise PermissionError(host)

sys.addaudithook(guard)
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"
"""


@dataclass
class Watched:
    home: object
    status: int = 0
    stdout: str = ""
    stderr: str = ""
    addresses: set = field(default_factory=set)
    actors: set = field(default_factory=set)
    survivors: list = field(default_factory=list)
    outside: str = ""


def watch(folder, *arguments, meanwhile=lambda actors: None):
    write(folder, {"guard/sitecustomize.py": GUARD, "outside.log": "", "home/.keep": ""})
    run = Watched(folder / "home")
    environment = os.environ | {
        "HOME": str(run.home),
        "PYTHONPATH": str(folder / "guard"),
        "OUTSIDE_LOG": str(folder / "outside.log"),
    }
    family = set()
    with (folder / "out").open("w") as out, (folder / "err").open("w") as err:
        process = psutil.Popen(
            [sys.executable, *map(str, arguments)],
            env=environment,
            stdout=out,
            stderr=err,
            cwd=folder,
        )
        deadline = time.monotonic() + 600
        while process.poll() is None:
            if time.monotonic() > deadline:
                process.kill()
            with suppress(psutil.Error):
                family.update(members := [process, *process.children(recursive=True)])
                actors = [p for p in members if "StageActor" in " ".join(p.cmdline())]
                run.actors.update(actors)
                for connection in (c for member in members for c in member.net_connections()):
                    run.addresses.update(
                        end.ip for end in (connection.laddr, connection.raddr) if end
                    )
                meanwhile(actors)
            time.sleep(0.5)
    run.survivors = [member for member in family if _alive(member)]
    run.status, run.outside = process.returncode, (folder / "outside.log").read_text()
    run.stdout, run.stderr = (folder / "out").read_text(), (folder / "err").read_text()
    return run


def _alive(process):
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def assert_contained(run):
    addresses = [ipaddress.ip_address(text.removeprefix("::ffff:")) for text in run.addresses]
    assert addresses
    assert [address for address in addresses if not address.is_loopback] == []
    assert run.outside == ""
    assert run.survivors == []
    assert not (run.home / ".ray").exists()
    assert not (run.home / "ray_bootstrap_config.yaml").exists()


def command(source, store, config):
    settings = [f"--set={key}={value}" for key, value in config.items()]
    return "-m", "lorakiln", "bake", source, "--store", store, "--json", *settings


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
    speakers = {line.partition(":")[0] for line in run.stderr.splitlines()} - {"lorakiln"}
    assert speakers == {"Augmenting", "Training", "Embedding", "Indexing"}, run.stderr
    assert len(run.actors) >= 2 + 2 + 1
    assert_contained(run)
    (source,) = lorakiln.Engine(f"{bucket}/store").ask(DOCUMENTS["lamp.txt"]).sources
    assert source.document == "lamp.txt"
    assert source.adapter_uri.startswith(f"{bucket}/store/adapters/")


def test_a_program_that_imported_ray_bakes_twice_and_is_left_as_it_was(tmp_path, corpus, config):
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
    run = watch(tmp_path, "-c", program)
    assert (run.status, run.stdout, run.stderr) == (0, "1\n2\n", "")
    assert_contained(run)


def test_actors_take_a_gpu_from_a_ray_that_is_already_up(tmp_path, corpus, config, monkeypatch):
    monkeypatch.setenv("RAY_OVERRIDE_RESOURCES", '{"GPU": 1}')  # one that only Ray believes in
    program = f"""
import threading, time, ray, lorakiln
from lorakiln.pipelines.cluster import connected
with connected(None):
    bake = threading.Thread(target=lorakiln.bake, args=("corpus", "store", {config!r}))
    free = [ray.cluster_resources()["GPU"]]
    bake.start()
    while bake.is_alive():
        free.append(ray.available_resources().get("GPU", 0))
        time.sleep(0.1)
    print(free[0], min(free), ray.is_initialized())
"""
    run = watch(tmp_path, "-c", program)
    assert run.stdout == "1.0 0 True\n", run.stderr
    assert all(row.adapter for row in manifest(tmp_path / "store"))
    assert_contained(run)


def test_ctrl_c_ends_the_bake_and_all_its_processes(tmp_path, corpus, store, config):
    interrupted = []

    def interrupt(actors):
        if actors and not interrupted:
            driver = next(p for p in actors[0].parents() if p.ppid() == os.getpid())
            driver.send_signal(signal.SIGINT)
            interrupted.append(driver)

    run = watch(tmp_path, *command(corpus, store, config), meanwhile=interrupt)
    assert (run.status, json.loads(run.stdout)["error"]["kind"]) == (130, "interrupted")
    assert "Traceback" not in run.stderr
    assert_contained(run)


def test_an_error_in_an_actor_is_one_message(tmp_path, corpus, store, config, endpoint):
    endpoint.script = lambda prompt: (401, {}) if "Text:" in prompt else "OK"
    run = watch(tmp_path, *command(corpus, store, config))
    assert run.status == 2
    assert (
        run.stderr == f"lorakiln: the endpoint {endpoint.url} answers 401; check OPENAI_API_KEY\n"
    )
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
    run = watch(
        tmp_path, *command(corpus, store, config | {"resources.shard_size": 1}), meanwhile=kill
    )
    assert run.status == 0, run.stderr
    errors = {row.document: row.error for row in manifest(store) if not row.adapter}
    assert errors == {"boats/ferry.txt": "its worker died 3 times, most likely for lack of memory"}
    assert_contained(run)
