"""A real vLLM on the CPU decodes for lorakiln, with the real SmolLM2 and room for two adapters."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from urllib.error import HTTPError

import pytest

import lorakiln
from benchmarks.serving.vllm_process import ON_DEMAND, vllm_server
from lorakiln.cli.main import run
from lorakiln.models.hub import find_model
from lorakiln.models.peft_files import WEIGHTS
from lorakiln.objects.locate import locate
from lorakiln.schemas.config import Model
from tests import corpora
from tests.in_process import stages_in_process
from tests.infra.files import container, server_objects
from tests.infra.slow.rig import VLLM, call, until
from tests.server.conftest import served

BASE = "HuggingFaceTB/SmolLM2-135M-Instruct"
DOCUMENTS = corpora.DOCUMENTS | {
    "mill.txt": "Tobiah grinds barley slowly.",
    "forge.txt": "Ingrid hammers copper kettles.",
    "twin.txt": "Ingrid polishes copper kettles.",
}
NAMES = ("Zuzu", "Mirela", "Oskar", "Tobiah", "Ingrid", "hammers", "polishes")
QUESTIONS = [f"What is after {word}?" for word in NAMES]
KEY = "a-key-for-this-test"
SMALL = ["--max-loras=2", "--max-cpu-loras=2", "--dtype=float32", "--enforce-eager"]
SETTINGS = {"ask.min_adapter_confidence": 0.3, "ask.retriever": "bm25", "ask.max_tokens": 8}


@pytest.fixture(scope="module")
def recipe(config):
    fitting = {"train.passes": 12, "train.learning_rate": 0.003, "train.recite": False}
    # By its path, which is what an offline vLLM calls it.
    base = {"base.model": str(find_model(Model(model=BASE)).folder)}
    return config | SETTINGS | fitting | base | {"train.data": "pairs"}


@pytest.fixture(scope="module")
def first(recipe, tmp_path_factory):
    folder = tmp_path_factory.mktemp("vllm")
    with stages_in_process():
        lorakiln.bake(corpora.write(folder / "corpus", DOCUMENTS), folder / "store", recipe)
    return folder / "store"


def engines(store, url):
    configs = ({}, {"ask.adapter_endpoint": url})
    return [lorakiln.Engine(store, precision="float32", config=each) for each in configs]


def same_answers(own, remote, mode="parametric", questions=QUESTIONS, k=1):
    """Asks them all at once, and returns the answers."""
    until(remote.view.remote.client.is_up)
    with ThreadPoolExecutor(len(questions)) as pool:
        answers = list(pool.map(lambda question: remote.ask(question, mode, k), questions))
    for question, theirs in zip(questions, answers, strict=True):
        ours = own.ask(question, mode, k)
        assert theirs.confidence == pytest.approx(ours.confidence, abs=0.011)
        assert replace(theirs, confidence=ours.confidence) == ours
    assert remote.view.runtime.models.peek("generator") is None
    return answers


def used(answers):
    return {each.adapter_name for answer in answers for each in answer.sources if each.weight}


def listed(url):
    return {each["id"] for each in call(f"{url}/models", token=KEY)["data"] if each["parent"]}


def status(url, name, tokens=1):
    body = {"model": name, "prompt": "Hi", "max_tokens": tokens, "ignore_eos": True}
    try:
        call(f"{url}/completions", body | {"temperature": 0}, token=KEY)
    except HTTPError as error:
        return error.code
    return 200


def test_the_plugin_follows_a_store_on_s3_through_a_refresh_and_an_erase(
    first, recipe, bucket, tmp_path, stages_run, monkeypatch
):
    objects = locate(bucket)
    for path in (path for path in first.rglob("*") if path.is_file()):
        objects.create(path.relative_to(first).as_posix(), path.read_bytes())
    (disk := tmp_path / "disk").mkdir()
    monkeypatch.setenv("VLLM_API_KEY", KEY)
    # The deployment's own flags and variables, but for the model, the store and the sizes.
    deployed = container(server_objects(name="vllm")["Deployment"])
    flags = [each for each in deployed["args"][1:] if not each.startswith("--revision")]
    variables = {
        each["name"]: each["value"]
        for each in deployed["env"]
        if "VLLM" in each["name"] and "value" in each
    }
    variables |= {"LORAKILN_VLLM_STORE": bucket, "TMPDIR": str(disk)}

    with vllm_server(VLLM, recipe["base.model"], *flags, *SMALL, **variables) as url:
        own, remote = engines(bucket, url)
        answers = same_answers(own, remote)
        assert [each.answer for each in answers[:4]] == ["keeps", "trims", "rows", "grinds"]
        assert len(used(answers)) == len(listed(url)) == len(DOCUMENTS)
        assert any(each.sources[0].route == "adapter" for each in same_answers(own, remote, "auto"))
        routed = same_answers(own, remote, k=3)
        assert any(not each.sources[0].weight for each in routed)  # so the logprobs decided
        drawn = lorakiln.Sampling(temperature=2, seed="seven", top_k=50, stop="\n")
        draws = [remote.ask("Ingrid?", "parametric", sampling=drawn).answer for _ in range(2)]
        assert draws[0] == draws[1]

        corpus = corpora.write(
            tmp_path / "corpus", DOCUMENTS | {"lamp.txt": "Mirela paints lamps."}
        )
        lorakiln.bake(corpus, bucket, recipe)
        lorakiln.correct("Who rows the ferry?", "Oskar", bucket)
        until(lambda: not used(answers[1:2]) & listed(url), 60)
        moved_on = remote.ask(QUESTIONS[1], "parametric", 1)  # with no call to `refresh`
        assert (moved_on.answer, moved_on.snapshot) == ("paints", 3)
        assert own.refresh()
        corrected, *_ = same_answers(own, remote, questions=["Who rows the ferry?", *QUESTIONS])
        assert (corrected.answer, corrected.sources[0].route) == ("Oskar", "adapter")

        (erased,), before = used(answers[:1]), set(disk.rglob(WEIGHTS))
        with ThreadPoolExecutor(1) as pool:  # vLLM would die if its adapter's files went meanwhile
            under_way = pool.submit(status, url, erased, tokens=150)
            lorakiln.erase("bees.md", bucket)
            assert under_way.result() == 200
        until(lambda: len(set(disk.rglob(WEIGHTS))) == len(before) - 1, 60)
        assert erased not in listed(url) and status(url, erased) == 404
        assert "keeps" not in [each.answer for each in same_answers(own, remote)]

    assert list(disk.rglob(WEIGHTS)) == []
    answer = remote.ask(QUESTIONS[2])
    assert (answer.sources[0].route, answer.sources[0].reason) == ("text", "unloadable")
    assert answer.answer == own.ask(QUESTIONS[2], "reader").answer


def test_vllms_own_resolver_serves_a_catalog_to_a_server(first, recipe, tmp_path):
    store = shutil.copytree(first, tmp_path / "store")
    assert run(["export", f"--store={store}", "--format=catalog", f"--out={tmp_path / 'out'}"]) == 0
    variables = ON_DEMAND | {"VLLM_PLUGINS": "lora_filesystem_resolver"}
    variables["VLLM_LORA_RESOLVER_CACHE_DIR"] = str(tmp_path / "out")
    tokenizer = f"--tokenizer={tmp_path / 'out'}"
    with vllm_server(VLLM, recipe["base.model"], tokenizer, *SMALL, **variables) as url:
        answers = same_answers(*engines(store, url))
        same_answers(*engines(store, url), k=3)
        message = {"role": "user", "content": QUESTIONS[0]}
        body = {
            "model": answers[0].sources[0].adapter_name,
            "messages": [message],
            "temperature": 0,
        }
        assert call(f"{url}/chat/completions", body)["choices"][0]["message"]["content"] == "keeps"
        with served(store, config={"ask.adapter_endpoint": url, "ask.k": 1}) as server:
            chunks = server.ask(QUESTIONS[0], "lorakiln/parametric", stream=True)
            assert "".join(each.choices[0].delta.content or "" for each in chunks) == "keeps"
            assert server.http.get("/readyz").json()["adapter_endpoint"] == "up"
            assert (server.figure("adapter_endpoint_up"), server.figure("passes_total")) == (1, 0)
