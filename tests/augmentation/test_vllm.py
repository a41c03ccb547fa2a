"""vLLM needs a GPU, so a stand-in takes its engine's place. This tests only our side of it."""

import sys
from dataclasses import replace
from importlib.machinery import ModuleSpec
from types import SimpleNamespace

import pytest

from lorakiln import ConfigError
from lorakiln.augmentation.backends.base import LLMReply, LLMRequest
from lorakiln.augmentation.backends.choice import check_backend, load_backend
from lorakiln.models.chat import Chat
from lorakiln.models.device_errors import DeviceError
from lorakiln.models.hub import find_model
from lorakiln.schemas.keys import Fingerprints
from lorakiln.schemas.settings import resolve
from lorakiln.schemas.work import StageContext
from tests import tiny
from tests.augmentation.test_backends import encoder_decoder, ignore

CHAT = Chat(tiny.tokenizer())


class Engine:
    """It ends one request a step, the newest first, each with its number."""

    def __init__(self, arguments):
        self.arguments, self.open, self.seen = arguments, {}, []

    def add_request(self, id, prompt, sampling):
        if len(prompt["prompt_token_ids"]) > 99:
            raise ValueError("too long")
        assert id not in self.open
        self.open[id] = sampling
        self.seen.append((prompt["prompt_token_ids"], sampling.temperature, sampling.seed))

    def abort_request(self, ids):
        self.open = {id: each for id, each in self.open.items() if id not in ids}

    def step(self):
        id, sampling = self.open.popitem()
        tokens = [*CHAT.text(f" n{id}"), *sampling.stop_token_ids]
        reason = "stop" if len(tokens) <= sampling.max_tokens else "length"
        output = SimpleNamespace(token_ids=tokens[: sampling.max_tokens], finish_reason=reason)
        return [SimpleNamespace(request_id=id, finished=True, outputs=[output])]


@pytest.fixture
def engines(monkeypatch):
    made = []
    module = SimpleNamespace(
        __spec__=ModuleSpec("vllm", None),
        EngineArgs=SimpleNamespace,
        SamplingParams=SimpleNamespace,
        LLMEngine=SimpleNamespace(from_engine_args=lambda a: made.append(Engine(a)) or made[-1]),
    )
    monkeypatch.setitem(sys.modules, "vllm", module)
    monkeypatch.setattr("os.environ", {})
    return made


def context_for(folder, gpus=0, backend="auto"):
    config = resolve(
        "laptop", None, {"augment.model": folder, "resources.augment_backend": backend}
    )
    prints = Fingerprints("", find_model(config.augment).fingerprint(), "")
    return replace(StageContext("", config, prints), gpus=gpus)


def test_it_is_the_default_only_for_a_causal_model_on_a_gpu(engines, base_model, tmp_path):
    t5 = tiny.save(encoder_decoder("t5"), tmp_path)
    cases = [(base_model, 0.5), (base_model, 0), (t5, 1), (base_model, 1, "transformers")]
    chosen = [load_backend(context_for(*case)).device.backend for case in cases]
    assert chosen == ["vllm", "transformers", "transformers", "transformers"]
    assert engines[0].arguments.gpu_memory_utilization == 0.45
    assert sys.modules["os"].environ["VLLM_NO_USAGE_STATS"] == "1"
    with pytest.raises(ConfigError, match="sequence-to-sequence"):
        check_backend(context_for(t5, 1, "vllm"))


def test_without_it_a_gpu_uses_transformers_unless_it_was_asked_for(base_model, monkeypatch):
    monkeypatch.setitem(sys.modules, "vllm", None)
    assert load_backend(context_for(base_model, 1)).device.backend == "transformers"
    with pytest.raises(ConfigError, match="isn't installed"):
        check_backend(context_for(base_model, 1, "vllm"))


def test_replies_keep_their_order_and_a_bad_prompt_leaves_nothing_behind(engines, base_model):
    backend = load_backend(context_for(base_model, 1))
    requests = [LLMRequest("Who?", 9, 7), LLMRequest("Why?", 1, None)]
    with pytest.raises(ValueError, match="too long"):
        backend.generate([*requests, LLMRequest("Hm? " * 99, 9, None)], ignore)
    first, second = backend.generate(requests, ignore)
    assert first == LLMReply("n0", len(CHAT.text(" n0")) + 1, complete=True)
    assert (second.tokens, second.complete) == (1, False)
    assert engines[0].seen[-2:] == [(CHAT.prompt("Who?"), 0.8, 7), (CHAT.prompt("Why?"), 0, None)]
    engines[0].step = lambda: 1 / 0
    with pytest.raises(DeviceError):
        backend.generate(requests, ignore)
