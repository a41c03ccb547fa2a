import random
import threading
import time

import openai
import pytest
import torch
from transformers import AutoConfig, AutoModelForSeq2SeqLM

from lorakiln import ConfigError, UnavailableError
from lorakiln.augmentation.backends.base import LLMReply, LLMRequest
from lorakiln.augmentation.backends.openai import OpenAIBackend
from lorakiln.augmentation.backends.transformers import TransformersBackend
from lorakiln.models import t5
from lorakiln.models.chat import Chat
from lorakiln.models.decoding import CachedDecoder
from lorakiln.schemas.settings import resolve
from tests import servers, tiny

REQUESTS = [
    LLMRequest("A short one", 9, 1),
    LLMRequest("A rather longer prompt", 5, 2),
    LLMRequest("Hi", 7, None),
]


def ignore(count):
    pass


def local(folder, **resources):
    config = resolve("laptop", None, {"resources": {"precision": "float32"} | resources})
    return TransformersBackend.load(folder, config.augment, config.resources)


def remote(url, **resources):
    config = resolve(
        None, None, {"augment": {"endpoint": url, "model": "m"}, "resources": resources}
    )
    return OpenAIBackend(config.augment, config.resources)


def encoder_decoder(kind):
    torch.manual_seed(0)
    tokens = {"vocab_size": tiny.VOCABULARY, "decoder_start_token_id": 0, "eos_token_id": 2}
    sizes = {"d_model": 32, "d_ff": 48, "d_kv": 16, "num_layers": 2, "num_heads": 2}
    variants = {"flan": {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}}
    config = AutoConfig.for_model(
        kind.replace("flan", "t5"), **tokens | sizes | variants.get(kind, {})
    )
    model = AutoModelForSeq2SeqLM.from_config(config).eval().requires_grad_(False)
    model.shared.weight /= 8  # or, with a tied head, it would only repeat its input
    return model


@pytest.fixture(params=["causal", "t5", "flan", "mt5"])
def folder(request, base_model, tmp_path):
    causal = request.param == "causal"
    return base_model if causal else tiny.save(encoder_decoder(request.param), tmp_path)


@pytest.mark.parametrize("kind", ["t5", "flan", "mt5", "causal"])
@torch.inference_mode()
def test_sequences_that_fork_and_end_get_the_logits_of_a_plain_pass(kind, monkeypatch):
    monkeypatch.setattr(t5, "ENCODER_TOKENS", 6)
    monkeypatch.setattr(t5, "ENCODER_CACHE_TOKENS", 30)
    new = tiny.causal_model if kind == "causal" else lambda: encoder_decoder(kind)
    plain, rng = new(), random.Random(0)
    kernels = t5.supported_kernels(plain)
    decoder = t5.T5Decoder(new(), kernels) if kernels else CachedDecoder(new())
    prompts = [tuple(rng.choices(range(3, 99), k=length)) for length in (2, 3, 5, 9, 9, 4, 7, 12)]

    def expected(prompt, tokens):
        if kind == "causal":
            return plain(torch.tensor([[*prompt, *tokens]])).logits[0, -1]
        written = torch.tensor([[0, *tokens]])
        return plain(torch.tensor([prompt]), decoder_input_ids=written).logits[0, -1]

    for batch in (prompts[:6], prompts[2:]):  # the second has some that were encoded before
        sequences, logits = [(prompt, ()) for prompt in batch], decoder.prefill(batch)
        for parents in ([5, 0, 1, 2, 3], [0, 0, 0, 2, 4, 3], [1, 2, 4, 3, 5], [4, 0], [1], None):
            wanted = torch.stack([expected(*each) for each in sequences])
            torch.testing.assert_close(logits, wanted, atol=1e-3, rtol=1e-3)
            if parents:
                tokens = rng.choices(range(3, 99), k=len(parents))
                chosen = zip((sequences[n] for n in parents), tokens, strict=True)
                sequences = [(prompt, (*before, token)) for (prompt, before), token in chosen]
                logits = decoder.decode(parents, tokens)


def test_a_reply_depends_on_its_seed_and_not_on_its_batch(folder):
    together = local(folder).generate(REQUESTS, ignore)
    assert together == local(folder, generation_batch=1).generate(REQUESTS, ignore)
    assert [reply.tokens for reply in together] == [9, 5, 7]
    assert (
        len(set(local(folder).generate([LLMRequest("Hi", 20, seed) for seed in range(5)], ignore)))
        == 5
    )


def test_without_a_seed_the_reply_is_the_likeliest(base_model):
    chat = Chat(tiny.tokenizer())
    prompt = chat.prompt("Hi")
    greedy = tiny.causal_model().generate(torch.tensor([prompt]), max_new_tokens=7)[
        0, len(prompt) :
    ]
    expected = chat.tokenizer.decode(greedy, skip_special_tokens=True).strip()
    assert local(base_model).generate(REQUESTS, ignore)[2] == LLMReply(expected, 7, complete=False)


def test_requests_run_at_once_and_replies_keep_their_order(endpoint, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "dummy")
    all_arrived = threading.Barrier(3, timeout=30)
    endpoint.script = lambda prompt: (all_arrived.wait(), prompt.upper())[1]
    replies = remote(endpoint.url, requests=3, request_retries=0).generate(REQUESTS, ignore)
    assert [reply.text for reply in replies] == [request.prompt.upper() for request in REQUESTS]
    sent = {
        (r["key"], r["model"], r["max_tokens"], r.get("seed"), r["temperature"])
        for r in endpoint.requests
    }
    assert sent == {
        ("Bearer dummy", "m", *rest) for rest in [(9, 1, 0.8), (5, 2, 0.8), (7, None, 0)]
    }


def test_a_429_is_retried_no_sooner_than_it_asks(endpoint):
    arrivals = []

    def script(prompt):
        arrivals.append(time.monotonic())
        return "fine" if len(arrivals) > 1 else (429, {"Retry-After": 2})

    endpoint.script = script
    assert remote(endpoint.url).generate(REQUESTS[:1], ignore)[0].text == "fine"
    assert arrivals[1] - arrivals[0] >= 2


@pytest.mark.parametrize(
    ("status", "error", "attempts"),
    [
        (429, UnavailableError, 3),
        (503, UnavailableError, 3),
        (401, ConfigError, 1),
        (404, ConfigError, 1),
        (400, openai.BadRequestError, 1),
    ],
)
def test_retries_are_bounded_and_only_for_what_may_pass(endpoint, status, error, attempts):
    endpoint.script = lambda prompt: (status, {"Retry-After": 0.01})
    with pytest.raises(error):
        remote(endpoint.url, request_retries=2).generate(REQUESTS[:1], ignore)
    prompts = [request["messages"][0]["content"] for request in endpoint.requests]
    assert prompts.count(REQUESTS[0].prompt) == attempts


def test_a_silent_or_absent_server_is_given_up_on(endpoint):
    released = threading.Event()
    endpoint.script = lambda prompt: (released.wait(30), "late")[1]
    for url in (endpoint.url, f"http://127.0.0.1:{servers.free_port()}/v1"):
        with pytest.raises(UnavailableError, match="doesn't answer"):
            remote(url, request_timeout=0.2, request_retries=0).generate(REQUESTS[:1], ignore)
    released.set()


def test_out_of_memory_shrinks_the_batch(base_model, monkeypatch):
    expected, prefill = local(base_model).generate(REQUESTS, ignore), CachedDecoder.prefill

    def cramped(decoder, prompts):
        if len(prompts) > 1:
            raise torch.OutOfMemoryError
        return prefill(decoder, prompts)

    monkeypatch.setattr(CachedDecoder, "prefill", cramped)
    backend = local(base_model)
    assert backend.generate(REQUESTS, ignore) == expected
    assert backend.at_once == 1


class Crowd:
    """Scripts an endpoint that counts its open requests, and may refuse those beyond a limit."""

    def __init__(self, refuses_beyond=None):
        self.open = self.most = 0
        self._limit, self._lock = refuses_beyond, threading.Lock()

    def __call__(self, prompt):
        with self._lock:
            if self._limit and self.open >= self._limit:
                return 429, {"Retry-After": 0.01}
            self.open += 1
            self.most = max(self.most, self.open)
        time.sleep(0.5)
        with self._lock:
            self.open -= 1
        return prompt


MANY = [LLMRequest(str(n), 5, None) for n in range(100)]


@pytest.mark.parametrize(
    ("settings", "fewest", "most"),
    [({}, 17, 100), ({"requests": 12}, 9, 12), ({"request_timeout": 1.9}, 2, 8)],
)
def test_open_requests_grow_while_replies_are_prompt(endpoint, settings, fewest, most):
    endpoint.script, heard = Crowd(), []
    requests = MANY[: 3 * most]
    replies = remote(endpoint.url, **settings).generate(requests, heard.append)
    assert [reply.text for reply in replies] == [request.prompt for request in requests]
    assert fewest <= endpoint.script.most <= most
    assert sum(heard) == len(requests)


def test_growing_never_fails_an_endpoint_that_takes_only_a_few(endpoint):
    endpoint.script = Crowd(refuses_beyond=12)
    replies = remote(endpoint.url, request_retries=0).generate(MANY[:60], ignore)
    assert [reply.text for reply in replies] == [request.prompt for request in MANY[:60]]
    assert len(endpoint.requests) > 60
