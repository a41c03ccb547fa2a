import threading
import time

import openai
import pytest
import torch
from transformers import AutoModelForSeq2SeqLM, T5Config

from lorakiln import ConfigError, UnavailableError
from lorakiln.models.chat import Chat
from lorakiln.models.endpoint_writer import EndpointWriter
from lorakiln.models.local_writer import LocalWriter
from lorakiln.models.writer import Reply, Request
from lorakiln.schemas.settings import resolve
from tests import servers, tiny

REQUESTS = [
    Request("A short one", 9, 1),
    Request("A rather longer prompt", 5, 2),
    Request("Hi", 7, None),
]


def local(folder, **resources):
    config = resolve(None, None, {"resources": {"precision": "float32"} | resources})
    return LocalWriter(folder, config.augment, config.resources)


def remote(url, **resources):
    config = resolve(
        None, None, {"augment": {"endpoint": url, "model": "m"}, "resources": resources}
    )
    return EndpointWriter(config.augment, config.resources)


@pytest.fixture(params=["causal", "sequence-to-sequence"])
def folder(request, base_model, tmp_path):
    if request.param == "causal":
        return base_model
    torch.manual_seed(0)
    sizes = {"d_model": 32, "d_ff": 32, "d_kv": 8, "num_layers": 1, "num_heads": 2}
    config = T5Config(vocab_size=tiny.VOCABULARY, decoder_start_token_id=0, **sizes)
    return tiny.save(AutoModelForSeq2SeqLM.from_config(config), tmp_path)


def test_a_reply_depends_on_its_seed_and_not_on_its_batch(folder):
    together = local(folder).write(REQUESTS)
    assert together == local(folder, generation_batch=1).write(REQUESTS)
    assert [reply.tokens for reply in together] == [9, 5, 7]
    assert len(set(local(folder).write([Request("Hi", 20, seed) for seed in range(5)]))) == 5


def test_without_a_seed_the_reply_is_the_likeliest(base_model):
    chat = Chat(tiny.tokenizer())
    prompt = chat.prompt("Hi")
    greedy = tiny.causal_model().generate(torch.tensor([prompt]), max_new_tokens=7)[
        0, len(prompt) :
    ]
    expected = chat.tokenizer.decode(greedy, skip_special_tokens=True).strip()
    assert local(base_model).write(REQUESTS)[2] == Reply(expected, 7, complete=False)


def test_requests_run_at_once_and_replies_keep_their_order(endpoint, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "dummy")
    all_arrived = threading.Barrier(3, timeout=30)
    endpoint.script = lambda prompt: (all_arrived.wait(), prompt.upper())[1]
    replies = remote(endpoint.url, requests=3, request_retries=0).write(REQUESTS)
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
    assert remote(endpoint.url).write(REQUESTS[:1])[0].text == "fine"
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
        remote(endpoint.url, request_retries=2).write(REQUESTS[:1])
    assert len(endpoint.requests) == attempts


def test_a_silent_or_absent_server_is_given_up_on(endpoint):
    released = threading.Event()
    endpoint.script = lambda prompt: (released.wait(30), "late")[1]
    for url in (endpoint.url, f"http://127.0.0.1:{servers.free_port()}/v1"):
        with pytest.raises(UnavailableError, match="doesn't answer"):
            remote(url, request_timeout=0.2, request_retries=0).write(REQUESTS[:1])
    released.set()


def test_out_of_memory_shrinks_the_batch(base_model, monkeypatch):
    expected, generate = local(base_model).write(REQUESTS), LocalWriter._generate

    def cramped(writer, prompts, requests):
        if len(prompts) > 1:
            raise torch.OutOfMemoryError
        return generate(writer, prompts, requests)

    monkeypatch.setattr(LocalWriter, "_generate", cramped)
    assert local(base_model).write(REQUESTS) == expected
