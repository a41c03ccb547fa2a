"""A bake of the real SmolLM2 that llama.cpp's server augments, and its export in real servers."""

import re
from contextlib import contextmanager

import pytest

import lorakiln
from lorakiln.cli.main import run
from lorakiln.models.hub import find_model
from lorakiln.schemas.config import Model
from lorakiln.store.store import Store
from tests import corpora
from tests.in_process import stages_in_process
from tests.infra.files import ROOT
from tests.infra.slow.llama import converted, llama_server, quantized
from tests.infra.slow.rig import VLLM, call, model_server

BASE, AUGMENTER = (f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M"))
TEXT = (ROOT / "examples/handbook/boats.md").read_text()
FACTS = ("Marigold Wren", "Thursday", "five hours", "Old Pepper", "violet", "Yusra Pellam")


@pytest.fixture(scope="module")
def boats(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    corpus = corpora.write(folder / "corpus", {"boats.md": TEXT})
    model = quantized(converted(AUGMENTER, folder / "augmenter.gguf"))
    with llama_server(model, "--ctx-size", "8192") as url, stages_in_process():
        settings = {"augment.endpoint": f"{url}/v1", "augment.model": AUGMENTER}
        settings |= {"augment.questions": 8, "resources.request_timeout": 1200}
        report = lorakiln.bake(corpus, folder / "store", settings)
    model.unlink()
    assert (report.passages.trained, report.problems) == (1, [])
    return folder / "store"


def augmentation(store):
    (row,) = corpora.manifest(store)
    return Store(store).augmentations.read(row.augmentation_key)


def test_the_servers_replies_become_pairs_about_the_passage(boats):
    # lorakiln makes the keyword queries itself.
    pairs = [pair for pair in augmentation(boats).pairs if pair.question.endswith("?")]
    print(*pairs, sep="\n")
    assert not any(re.search(r"\b[QA]:|<\|", pair.question + pair.answer) for pair in pairs)
    assert sum(any(fact in pair.answer for pair in pairs) for fact in FACTS) >= 3


def test_the_server_is_a_reader_whose_answers_are_verified(boats, tmp_path, caplog):
    model = quantized(converted(AUGMENTER, tmp_path / "reader.gguf"))
    with llama_server(model, "--ctx-size", "2048") as url:
        settings = {"ask.endpoint": f"{url}/v1", "ask.endpoint_model": AUGMENTER}
        engine = lorakiln.Engine(boats, config=settings)
        named, absent = (
            engine.ask(question, "reader", max_tokens=32)
            for question in ("What is the rescue launch called?", "Who built the rescue launch?")
        )
    assert "ask.endpoint failed" not in caplog.text
    assert named.supported and "Old Pepper" in named.answer
    assert not absent.supported


@contextmanager
def in_llama_cpp(adapter):
    """Yields the URL, and the fields that choose the adapter and the bare base."""
    files = ["--lora", adapter / "adapter.gguf"]
    files += ["--chat-template-file", adapter / "chat_template.jinja"]
    with llama_server(converted(BASE, adapter / "base.gguf"), "--ctx-size", "512", *files) as url:
        yield url, {}, {"lora": [{"id": 0, "scale": 0}]}


@contextmanager
def in_vllm(adapter):
    command = [VLLM, "serve", find_model(Model(model=BASE)).folder, "--served-model-name=base"]
    command += ["--enable-lora", "--lora-modules", f"boats={adapter}"]
    command += ["--chat-template", adapter / "chat_template.jinja"]
    command += ["--dtype=float32", "--enforce-eager", "--max-model-len=512", "--max-num-seqs=2"]
    private = {"VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
    small = {"VLLM_CPU_KVCACHE_SPACE": "1", "VLLM_CPU_OMP_THREADS_BIND": "nobind"}
    with model_server(command, HF_HUB_OFFLINE="1", **private, **small) as url:
        yield url, {"model": "boats"}, {"model": "base"}


@pytest.mark.parametrize("server", [in_llama_cpp, in_vllm])
def test_an_export_answers_as_lorakiln_does_and_the_bare_base_does_not(boats, server, tmp_path):
    def ask(question, fields):
        body = {"messages": [{"role": "user", "content": question}], "temperature": 0}
        reply = call(f"{url}/v1/chat/completions", body | {"max_tokens": 24} | fields)
        return reply["choices"][0]["message"]["content"].strip(), reply["usage"]["prompt_tokens"]

    options = ["--document=boats.md", "--format=gguf", f"--out={tmp_path}"]
    assert run(["export", f"--store={boats}", *options]) == 0
    # With a reader, `parametric` would quote a recital, and not give the adapter's own words.
    engine = lorakiln.Engine(boats, precision="float32", config={"ask.reader": None})
    questions = [pair.question for pair in augmentation(boats).pairs[:5]]
    ours = [engine.ask(question, "parametric", max_tokens=24) for question in questions]
    with server(tmp_path) as (url, with_adapter, without):
        theirs = [ask(question, with_adapter) for question in questions]
        bare = [ask(question, without) for question in questions]
    print(*zip(questions, theirs, bare, strict=True), sep="\n")
    assert theirs == [(each.answer, each.usage.prompt_tokens) for each in ours]
    assert any(fact in str(theirs) and fact not in str(bare) for fact in FACTS)
