"""The server as OpenAI's own client meets it."""

from dataclasses import asdict

import openai
import pytest

from lorakiln import Engine, Sampling
from lorakiln.models.chat import Chat
from lorakiln.server import limits
from lorakiln.server.api.base import MODELS
from tests import tiny

QUESTION = "What is after Zuzu?"
CLOCK = {"type": "function", "function": {"name": "clock", "parameters": {"type": "object"}}}
BABBLE = {"model": "lorakiln/closed-book", "max_tokens": 12}


@pytest.fixture(scope="module")
def engine(baked):
    return Engine(baked, precision="float32")


def said(reply):
    return reply.choices[0].message.content


def test_each_listed_model_answers_as_the_engine_does_whole_and_streamed(server, engine):
    ids = [model.id for model in server.client.models.list()]
    assert ids == [id for id in MODELS if id != "lorakiln/retro"]  # which needs a retrofit
    for id in ids:
        assert server.client.models.retrieve(id).id == id
        ours, reply = (
            engine.ask(QUESTION, MODELS[id], max_tokens=12),
            server.ask(QUESTION, id, max_tokens=12),
        )
        extras = {name: asdict(ours)[name] for name in reply.model_extra}
        assert extras.keys() >= {"sources", "abstained", "snapshot", "citations", "supported"}
        assert (said(reply), reply.model, reply.model_extra) == (ours.answer, id, extras)
        assert reply.choices[0].finish_reason == ("length" if ours.truncated else "stop")
        assert reply.usage.total_tokens == sum(asdict(ours.usage).values())

        options = {"stream": True, "stream_options": {"include_usage": True}}
        *chunks, last = server.ask(QUESTION, id, max_tokens=12, **options)
        assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == ours.answer
        assert chunks[-1].choices[0].finish_reason == reply.choices[0].finish_reason
        assert (last.choices, last.usage, chunks[-1].model_extra) == ([], reply.usage, extras)


def test_the_clients_stream_helper_assembles_a_reply_that_can_be_sent_back(server):
    messages, chat = [{"role": "user", "content": QUESTION}], server.client.chat.completions
    with chat.stream(model="lorakiln", messages=messages) as stream:
        message = (reply := stream.get_final_completion()).choices[0].message
    assert reply.citations[0]["document"] == "bees.md"
    assert (message.role, message.content) == ("assistant", "keeps")
    assert chat.create(model="lorakiln", messages=[*messages, message.model_dump(), *messages]).id


def test_stop_and_token_limits_end_an_answer(server):
    whole = server.ask(QUESTION, **BABBLE)
    assert (whole.usage.completion_tokens, whole.choices[0].finish_reason) == (12, "length")
    stop = said(whole)[4:6]
    for given in (stop, ["never said", stop]):
        cut = server.ask(QUESTION, **BABBLE, stop=given)
        assert said(cut) == said(whole).partition(stop)[0].strip()
        assert cut.choices[0].finish_reason == "stop"
    assert server.ask(QUESTION, **BABBLE, max_completion_tokens=2).usage.completion_tokens == 2


def test_sampling_settings_are_honoured(server, engine):
    def sampled(**settings):
        return said(server.ask(QUESTION, **BABBLE, **settings))

    settings = {"temperature": 1.5, "top_p": 0.9, "seed": 1, "frequency_penalty": -2.0}
    ours = engine.ask(QUESTION, "closed-book", max_tokens=12, sampling=Sampling(**settings))
    assert sampled(**settings) == ours.answer != sampled(**settings | {"seed": 2})
    assert sampled() == sampled(temperature=2, top_p=0) != sampled(presence_penalty=-2)
    wild = {"temperature": 2, "seed": 1}
    assert sampled() == sampled(**wild, extra_body={"top_k": 1}) != sampled(**wild)
    assert sampled(**wild) == sampled(**wild, extra_body={"top_k": -1})


def test_system_messages_and_earlier_turns_reach_the_prompt_and_the_search(
    plain_server, monkeypatch
):
    prompts, prompt = [], Chat.prompt
    monkeypatch.setattr(Chat, "prompt", lambda *a: prompts.append(prompt(*a)) or prompts[-1])
    for subject, document in (
        ("Mirela trims lamps", "lamp.txt"),
        ("Oskar rows", "boats/ferry.txt"),
    ):
        messages = [
            {"role": "developer", "content": [{"type": "text", "text": "Be brief."}]},
            {"role": "user", "content": f"{subject} where exactly?"},
            {"role": "assistant", "content": "At home."},
            {"role": "user", "content": "Why?"},
        ]
        reply = plain_server.client.chat.completions.create(
            model="lorakiln/parametric", messages=messages, max_tokens=1
        )
        assert reply.sources[0]["document"] == document
        assert Chat(tiny.tokenizer()).decode(prompts[-1]) == (
            f"system\nBe brief.\nuser\n{subject} where exactly?\nassistant\nAt home.\nuser\nWhy?\n"
            "assistant\n"
        )


def test_search_and_our_own_parameters(server, engine):
    only = {"documents": ["lamp.txt", "boats/*"]}
    found = server.http.post("/v1/search", json={"query": QUESTION, "k": 1, "filter": only})
    assert found.json() == asdict(engine.search(QUESTION, 1, **only))
    reply = server.ask(
        QUESTION, "lorakiln/parametric", extra_body={"filter": only, "compose": "sum"}
    )
    assert [source["weight"] for source in reply.sources] == [1, 1]


def test_values_that_ask_for_nothing_are_accepted(server):
    neutral = {"n": 1, "logprobs": False, "tools": [], "response_format": {"type": "text"}}
    assert said(server.ask(QUESTION, **neutral, user="u", seed=None, audio=None)) == "keeps"


def test_a_clients_own_fields_are_ignored_at_every_level(server):
    own = {"id": 7, "opts": {"visible": True}, "cache_control": {"type": "ephemeral"}}
    more = {"reasoning_effort": "low", "chat_id": "a", "store": True, "models": ["x"], "min_p": 0}
    more |= {"stream_options": {"continuous_usage_stats": True}, "model": "lorakiln"}
    message = {"role": "user", "content": [{"type": "text", "text": QUESTION} | own]} | own
    for route, body in {
        "chat/completions": {"messages": [message]},
        "completions": {"prompt": QUESTION},
        "responses": {"input": [message], "text": {"verbosity": "low"}, "reasoning": {}},
    }.items():
        reply = server.http.post(f"/v1/{route}", json=body | more).json()
        assert reply["citations"][0]["document"] == "bees.md"


def user(content):
    return {"messages": [{"role": "user", "content": content}]}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("given", "code", "param"),
    [
        ({"n": 2}, "unsupported_parameter", "n"),
        ({"logprobs": True}, "unsupported_parameter", "logprobs"),
        ({"logit_bias": {"7": 1}}, "unsupported_parameter", "logit_bias"),
        ({"tools": [CLOCK], "tool_choice": "required"}, "unsupported_parameter", "tool_choice"),
        ({"tools": [CLOCK], "tool_choice": CLOCK}, "unsupported_parameter", "tool_choice"),
        ({"filter": {"metadata": {"lang": {}}}}, "invalid_value", None),
        ({"response_format": {"type": "json_object"}}, "unsupported_parameter", "response_format"),
        ({"filter": {"document": ["a"]}}, "unsupported_parameter", "filter.document"),
        ({"filters": {"documents": ["a"]}}, "unsupported_parameter", "filters"),
        ({"documents": ["a"]}, "unsupported_parameter", "documents"),
        ({"chat_id": "a", "maxTokens": 1}, "unsupported_parameter", "maxTokens"),
        ({"guided_choice": ["a"]}, "unsupported_parameter", "guided_choice"),
        ({f"x{n}": 1 for n in range(101)}, "unsupported_parameter", "x100"),
        ({"temperature": 3}, "invalid_value", "temperature"),
        ({"max_tokens": 0}, "invalid_value", "max_tokens"),
        ({"k": limits.K + 1}, "invalid_value", "k"),
        ({"k": True}, "invalid_value", "k"),
        ({"stop": 7}, "invalid_value", "stop"),
        ({"stop": list("abcde")}, "invalid_value", "stop"),
        ({"filter": {"documents": ["*"] * 21}}, "invalid_value", "filter"),
        ({"filter": {"documents": ["*a" * 60000]}}, "invalid_value", None),
        ({"filter": {"metadata": {"unheard": "of"}}}, "invalid_value", None),
        ({"messages": []}, "invalid_value", "messages"),
        ({"messages": [{"role": "system", "content": "Hi"}]}, "invalid_value", "messages"),
        ({"messages": [{"role": "tool", "content": "7"}]}, "invalid_value", "messages"),
        (user([{"type": "image_url"}]), "invalid_value", "messages.0.content.0.type"),
        (user(" "), "invalid_value", None),
        (user("x" * (limits.PROMPT_CHARACTERS + 1)), "context_length_exceeded", "messages"),
        (user("long " * 3000), "invalid_value", None),  # too long for the reader
        (
            user("long " * 3000) | {"model": "lorakiln/context"},
            "context_length_exceeded",
            "messages",
        ),
    ],
)
def test_what_cannot_be_honoured_is_refused(server, given, code, param, stream):
    with pytest.raises(openai.BadRequestError) as refusal:
        server.ask(QUESTION, "lorakiln/parametric", stream=stream, extra_body=given)
    error = refusal.value
    assert (error.type, error.code, error.param) == ("invalid_request_error", code, param)


def test_every_failure_has_openais_shape(server):
    with pytest.raises(openai.NotFoundError, match="lorakiln/auto") as refusal:
        server.ask(QUESTION, "gpt")
    assert refusal.value.code == "model_not_found"
    half = rb'{"model": "lorakiln", "messages": [{"role": "user", "content": "\udcff"}]}'
    large = b" " * (limits.BODY_BYTES + 1)
    bodies = [
        b"",
        b"{",
        b"[]",
        b"\xff",
        b"[" * 10**5,
        half,
        rb'{"\udcff": 1}',
        large,
        iter([large]),
    ]
    replies = [server.http.post("/v1/chat/completions", content=body) for body in bodies]
    replies += [server.http.get("/v1/embeddings"), server.http.get("/v1/search")]
    assert [reply.status_code for reply in replies] == [400] * 7 + [413, 413, 404, 405]
    assert {reply.json()["error"]["code"] for reply in replies[7:9]} == {"body_too_large"}
    assert {(*reply.json()["error"],) for reply in replies} == {
        ("message", "type", "param", "code")
    }
