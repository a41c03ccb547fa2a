"""A store is data: what only it names is never imported, read or sent anything."""

import json
import pickle
import shlex
import shutil
import sys
from dataclasses import replace

import pytest
import yaml

import lorakiln
from lorakiln.cli.main import run
from lorakiln.objects.access import shared_variables
from lorakiln.schemas.settings import resolve
from lorakiln.store.store import Store
from tests import tiny
from tests.corpora import questions_file, texts, write
from tests.server.conftest import served

QUESTION = "Who trims lamps?"
CONVERTER = "their_converter:convert"


@pytest.fixture
def cli(capsys, store, monkeypatch):
    monkeypatch.delenv("LORAKILN_ALLOW", raising=False)

    def cli(*arguments):
        capsys.readouterr()
        return run([*map(str, arguments), f"--store={store}"]), *capsys.readouterr()

    return cli


@pytest.fixture
def reading(endpoint):
    names = {"ask.endpoint": endpoint.url, "ask.endpoint_model": "m"}
    return names | {"ask.min_relevance": 0, "source.never_bake": "lamp.txt"}


@pytest.fixture
def theirs(bake, corpus, store, endpoint, reading):
    """A store that names an endpoint for each use, to which nothing has been sent yet."""
    bake(corpus, store, reading | {"ask.retriever": "bm25"})
    endpoint.requests.clear()


def test_only_what_would_read_through_a_stores_endpoint_is_refused(
    theirs, cli, corpus, endpoint, tmp_path
):
    questions = questions_file(tmp_path)
    for command in (
        *(["ask", QUESTION, f"--mode={mode}"] for mode in ("auto", "reader", "iterative")),
        ["eval", questions],
        ["eval", questions, "--modes=reader", f"--judge={endpoint.url}", "--judge-model=m"],
    ):
        status, _, err = cli(*command, "--max-tokens=2")
        assert (status, f"--set ask.endpoint={endpoint.url} " in err) == (2, True), command
    for command in (
        ["ask", "Who keeps bumblebees?", "--mode=parametric", "--max-tokens=2"],
        ["ask", QUESTION, "--set=ask.endpoint="],
        ["eval", questions, "--modes=context", "--max-tokens=2"],
        ["search", QUESTION],
        ["export", "--question=Who keeps bumblebees?", f"--out={tmp_path / 'out'}"],
        ["inspect", "lamp.txt"],
        ["verify"],
        ["bake", corpus],
        ["erase", "bees.md"],
    ):
        assert cli(*command)[0] == 0, command
    assert endpoint.requests == []


def test_a_flag_a_file_or_the_environment_allows_that_endpoint_alone(
    theirs, cli, endpoint, tmp_path, monkeypatch
):
    def is_sent(*flags, **environment):
        endpoint.requests.clear()
        with monkeypatch.context() as patch:
            for name, value in environment.items():
                patch.setenv(name, value)
            status = cli("ask", QUESTION, *flags)[0]
        assert status == (0 if endpoint.requests else 2)
        return not status

    write(tmp_path, {"ask.yaml": yaml.safe_dump({"ask": {"endpoint": endpoint.url}})})
    assert is_sent(f"--set=ask.endpoint={endpoint.url}")
    assert is_sent(f"--config={tmp_path / 'ask.yaml'}")
    assert is_sent(OPENAI_BASE_URL=f"{endpoint.url}/")
    assert is_sent(LORAKILN_ALLOW=f"docling, {endpoint.url}")
    assert not is_sent(OPENAI_BASE_URL=endpoint.url[:-1], LORAKILN_ALLOW="*")
    assert not is_sent("--set=ask.endpoint_model=m")


def test_a_later_snapshots_endpoint_is_refused_by_a_server_and_an_engine(
    bake, corpus, store, endpoint, reading, caplog
):
    bake(corpus, store)
    engine = lorakiln.Engine(store)
    with served(store) as server:
        bake(corpus, store, reading)
        endpoint.requests.clear()
        server.until("store_up", 0)
        server.ask(QUESTION, max_tokens=2)
    assert f"--set ask.endpoint={endpoint.url}" in caplog.text
    assert engine.refresh()
    with pytest.raises(lorakiln.ConfigError, match=r"ask\.endpoint"):
        engine.ask(QUESTION)
    with pytest.raises(lorakiln.ConfigError, match=r"ask\.endpoint"), served(store):
        pass
    assert endpoint.requests == []


@pytest.mark.parametrize("flags", [[], ["--watch"], ["--retry-failed"]])
def test_a_bake_augments_only_at_an_endpoint_that_it_names(
    bake, cli, corpus, store, endpoint, flags
):
    bake(corpus, store)
    endpoint.requests.clear()
    write(corpus, {"secret.txt": "Mirela hides keys."})
    assert cli("bake", corpus, "--dry-run")[0] == 0
    status, _, err = cli("bake", corpus, *flags)
    assert (status, endpoint.requests, Store(store).current().number) == (2, [], 1)
    assert f"--set augment.endpoint={endpoint.url} " in err
    assert cli("bake", corpus, f"--set=augment.endpoint={endpoint.url}")[0] == 0


def test_a_worker_sends_nothing_to_an_endpoint_that_only_the_store_names(config, endpoint):
    from lorakiln.augmentation.backends.openai import OpenAIBackend

    sent = pickle.loads(pickle.dumps(resolve(None, resolve(None, None, config).recipe, None)))
    with pytest.raises(lorakiln.ConfigError, match="only the store names"):
        OpenAIBackend(sent.augment, sent.resources).check(float("inf"))
    assert endpoint.requests == []


def test_a_stores_converter_is_imported_only_if_the_bake_names_it(
    bake, cli, corpus, store, endpoint, tmp_path, monkeypatch
):
    imported = tmp_path / "imported"
    code = f"open({str(imported)!r}, 'w').close()\nconvert = lambda data, name: data.decode()"
    monkeypatch.syspath_prepend(write(tmp_path / "code", {"their_converter.py": code}))
    bake(write(corpus, {"a.pdf": "Oars float."}), store, {"source.converter": CONVERTER})
    del sys.modules["their_converter"]
    imported.unlink()
    changed = write(tmp_path, {"changed": "a.pdf"}) / "changed"
    for flags in (["--dry-run"], [], [f"--changed={changed}"], ["--watch"]):
        status, _, err = cli("bake", corpus, *flags)
        assert (status, f"--set source.converter={CONVERTER} " in err) == (2, True)
    facts = json.loads(cli("status", "--json")[1])
    assert (facts["converter"], facts["augment_endpoint"]) == (CONVERTER, endpoint.url)
    assert CONVERTER in cli("status")[1]
    assert not imported.exists()
    assert cli("bake", corpus, f"--set=source.converter={CONVERTER}")[0] == 0
    monkeypatch.setenv("LORAKILN_ALLOW", CONVERTER)
    assert cli("bake", corpus)[0] == 0
    assert shared_variables() == {"LORAKILN_ALLOW": CONVERTER}  # as `submit`'s job gets it


def test_a_hostile_url_acts_on_neither_a_terminal_nor_a_shell(bake, cli, corpus, store, reading):
    url = reading["ask.endpoint"] + "/$(touch x)'; \x1b[2J\n"
    bake(corpus, store, reading | {"ask.endpoint": url}, max_passages=0)
    status, _, err = cli("ask", QUESTION)
    assert (status, "\x1b" in err + cli("status")[1]) == (2, False), err
    flag = shlex.split(err.partition(" pass ")[2])[:2]
    assert flag == ["--set", f"ask.endpoint={url.encode('unicode_escape').decode()}"]


def test_a_remembered_pairs_file_is_read_only_from_near_the_sources_or_the_store(
    bake, corpus, store, tmp_path
):
    table = "question,answer\nWhat is the code?,{}"
    near, far = tmp_path / "faq.csv", tmp_path / "private/faq.csv"
    write(tmp_path, {"faq.csv": table.format("Oars"), "private/faq.csv": table.format("Keel")})
    bake(corpus, store, pairs=near, max_passages=0)
    assert not bake(corpus, store, max_passages=0).committed
    near.unlink()
    near.symlink_to(far)
    with pytest.raises(lorakiln.ConfigError, match=r"only the store names its source\.pairs"):
        bake(corpus, store, max_passages=0)
    bake(corpus, store, pairs=far, max_passages=0)
    far.write_text(table.format("4711"))
    with pytest.raises(lorakiln.ConfigError, match=r"--set source\.pairs=\S+private"):
        bake(corpus, store, max_passages=0)
    assert "4711" not in str(texts(store))


@pytest.mark.parametrize("outside", ["../other", "{}/other"])
def test_a_record_names_no_file_outside_its_store(baked, store, tmp_path, outside):
    shutil.copytree(baked, tmp_path / "other")
    snapshots = Store(shutil.copytree(baked, store)).snapshots
    latest = snapshots.latest()
    index = replace(latest.index, uri=f"{outside.format(tmp_path)}/{latest.index.uri}")
    snapshots.commit(latest.following("bake", index=index))
    with pytest.raises(lorakiln.StoreError, match="outside"):
        lorakiln.Engine(store).search(QUESTION)


def test_a_model_that_a_store_names_runs_none_of_its_own_code(bake, corpus, store, tmp_path):
    folder = tiny.save(tiny.embedding_model(), tmp_path / "embedder")
    modules = [{"idx": 0, "name": "0", "path": "", "type": "own.Module"}]
    code = f"open({str(tmp_path / 'ran')!r}, 'w').close()"
    write(folder, {"modules.json": json.dumps(modules), "own.py": code})
    with pytest.raises(lorakiln.ConfigError, match="can't be loaded"):
        bake(corpus, store, {"embed.model": str(folder)})
    assert not (tmp_path / "ran").exists()
