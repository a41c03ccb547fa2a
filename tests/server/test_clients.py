"""What chat clients send beyond the bare question, and the other two APIs."""

import openai
import pytest
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

from lorakiln import ConfigError
from lorakiln.models.chat import Chat
from lorakiln.schemas.results import Answer, Citation
from lorakiln.server import limits
from lorakiln.server.api.footnotes import with_footnotes, without_footnotes
from tests import tiny
from tests.conversations import turns

QUESTION, OTHER = "What is after Zuzu?", "What is after Oskar?"
CLOCK = {"type": "function", "function": {"name": "clock", "parameters": {"type": "object"}}}
FOOTNOTED = 'keeps\n\nSources:\n- `bees.md`, passage 1: "Zuzu keeps fuzzy bumblebees."'
SITE = "https://chat.invalid"


def said(reply):
    return reply.choices[0].message.content


@pytest.fixture
def last_prompt(monkeypatch):
    prompts, prompt = [], Chat.prompt
    monkeypatch.setattr(Chat, "prompt", lambda *a: prompts.append(prompt(*a)) or prompts[-1])
    return lambda: Chat(tiny.tokenizer()).decode(prompts[-1])


def test_tools_names_metadata_and_a_large_limit_are_accepted(server):
    reply = server.client.chat.completions.create(
        model="lorakiln",
        messages=[{"role": "user", "content": QUESTION, "name": "clerk"}],
        tools=[CLOCK],
        tool_choice="auto",
        metadata={"chat": "7"},
        max_tokens=128_000,
    )
    assert (said(reply), reply.choices[0].message.tool_calls) == ("keeps", None)


def test_a_limit_on_tokens_is_capped(server, monkeypatch):
    monkeypatch.setattr(limits, "MAX_TOKENS", 3)
    reply = server.ask(QUESTION, "lorakiln/closed-book", max_tokens=10**9)
    assert (reply.usage.completion_tokens, reply.choices[0].finish_reason) == (3, "length")


def test_another_models_tool_calls_are_left_out_of_the_history(server, last_prompt):
    call = {"id": "1", "type": "function", "function": {"name": "clock", "arguments": "{}"}}
    messages = [
        *turns("Time?"),
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "12:00"},
        {"role": "assistant", "content": "Noon."},
        *turns(QUESTION),
    ]
    create = server.client.chat.completions.create
    create(model="lorakiln/closed-book", messages=messages, max_tokens=1)
    assert last_prompt() == f"user\nTime?\nassistant\nNoon.\nuser\n{QUESTION}\nassistant\n"
    with pytest.raises(openai.BadRequestError, match="must be the user's"):
        create(model="lorakiln", messages=messages[:3])


@pytest.mark.parametrize(("count", "filler"), [(1000, ""), (40, "long " * 200), (6, "long " * 300)])
def test_a_long_history_loses_its_oldest_turns(plain_server, last_prompt, count, filler):
    earlier = [f"Turn{n} {filler}" for n in range(count)]
    messages = [
        {"role": "system", "content": "Be brief."},
        *turns(*earlier, "Oh?", "Yes", QUESTION),
    ]
    reply = plain_server.client.chat.completions.create(
        model="lorakiln/parametric", messages=messages, max_tokens=1
    )
    assert reply.sources[0]["document"] == "bees.md"
    assert last_prompt().startswith("system\nBe brief.\n")
    assert last_prompt().endswith(f"Oh?\nassistant\nYes\nuser\n{QUESTION}\nassistant\n")
    assert "Turn0" not in last_prompt()


@pytest.mark.filterwarnings("ignore:deprecated")
def test_completions_answer_whole_streamed_and_in_batches(server):
    def complete(prompt, **more):
        return server.client.completions.create(model="lorakiln", prompt=prompt, **more)

    whole = complete(QUESTION, best_of=1, echo=False)
    assert (whole.choices[0].text, whole.citations[0]["document"]) == ("keeps", "bees.md")
    *chunks, last = complete(QUESTION, stream=True, stream_options={"include_usage": True})
    assert "".join(chunk.choices[0].text for chunk in chunks) == "keeps"
    assert (chunks[-1].choices[0].finish_reason, last.usage) == ("stop", whole.usage)
    batch = complete(["Human: Bye", f"user: Hi\nassistant: Hello\nuser: {QUESTION}\nassistant: "])
    got = [(each.index, each.text, each.supported) for each in batch.choices]
    assert got == [(0, "Goodbye!", False), (1, "keeps", True)]
    for wrong in ({"echo": True}, {"best_of": 2}, {"stream": True}):
        with pytest.raises(openai.BadRequestError):
            complete([QUESTION, OTHER], **wrong)


def test_responses_fit_the_clients_own_types_and_can_be_sent_back(server, last_prompt):
    responses = server.client.responses
    whole = responses.create(model="lorakiln", input=QUESTION)
    Response.model_validate(whole.to_dict())
    assert (whole.output_text, whole.status, whole.supported) == ("keeps", "completed", True)
    assert whole.output[0].content[0].annotations[0].filename == "bees.md"

    more = {"role": "user", "content": [{"type": "input_text", "text": OTHER}]}
    again = {"input": [*turns(QUESTION), *whole.output, more], "instructions": "Be brief."}
    again |= {"model": "lorakiln/closed-book", "max_output_tokens": 6}
    cut = responses.create(**again)
    assert last_prompt().startswith(f"system\nBe brief.\nuser\n{QUESTION}\nassistant\nkeeps\n")
    assert (cut.status, cut.incomplete_details.reason) == ("incomplete", "max_output_tokens")

    events = list(responses.create(**again, stream=True))
    for number, event in enumerate(events):
        TypeAdapter(ResponseStreamEvent).validate_python(event.to_dict())
        assert event.sequence_number == number
    assert "".join(getattr(event, "delta", "") for event in events) == cut.output_text
    assert events[-1].type == "response.incomplete"
    with responses.stream(model="lorakiln", input=QUESTION) as stream:
        assert stream.get_final_response().output_text == "keeps"
    with pytest.raises(openai.BadRequestError, match="previous_response_id"):
        responses.create(model="lorakiln", input=QUESTION, previous_response_id=whole.id)


def test_citations_in_the_text_are_an_option_and_leave_the_history(
    serve, server, baked, last_prompt
):
    assert said(server.ask(QUESTION, extra_body={"citations_in_text": True})) == FOOTNOTED
    citing = serve(baked, citations_in_text=True)
    chunks = citing.ask(QUESTION, "lorakiln/parametric", stream=True)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == FOOTNOTED
    assert citing.client.responses.create(model="lorakiln", input=QUESTION).output_text == FOOTNOTED
    assert said(citing.ask(QUESTION, extra_body={"citations_in_text": False})) == "keeps"
    citing.client.chat.completions.create(
        model="lorakiln/closed-book", messages=turns(QUESTION, FOOTNOTED, OTHER), max_tokens=1
    )
    assert "keeps\nuser" in last_prompt()


def test_a_footnote_keeps_an_id_and_a_sentence_as_text():
    citation = Citation(0, "a`b\n![x](y)", 1, "See <b>\n[it](there).", 0, 1)
    text = with_footnotes(Answer("It", False, "auto", 1, [], True, [citation] * 2)).answer
    assert text.split("\n")[3:] == [r'- `` a`b\n![x](y) ``, passage 2: "See \<b\> \[it\](there)."']
    assert without_footnotes(text) == "It"


def test_a_greeting_gets_a_plain_reply_and_leaves_the_next_search_alone(server):
    before = server.figure("answers_total", outcome="small-talk")
    hello = server.ask("Hi there!")
    assert (said(hello)[:6], hello.abstained, hello.sources) == ("Hello!", False, [])
    assert server.figure("answers_total", outcome="small-talk") == before + 1
    for messages in (turns("Hi there!", said(hello), "Zuzu?"), turns("Thanks! Zuzu?")):
        reply = server.client.chat.completions.create(model="lorakiln", messages=messages)
        assert reply.sources == server.ask("Zuzu?").sources


@pytest.mark.parametrize("key", [None, "s3cret"])
def test_only_named_origins_may_call_from_a_browser(serve, server, baked, key):
    def preflight(to, origin):
        asking = {"Access-Control-Request-Method": "POST", "Origin": origin}
        asking["Access-Control-Request-Headers"] = "authorization, x-stainless-os"
        return to.http.options("/v1/chat/completions", headers=asking)

    allowed, own = "Access-Control-Allow-Origin", serve(baked, key=key, cors_origins=[f"{SITE}/"])
    assert (preflight(own, SITE).status_code, preflight(own, SITE).headers[allowed]) == (200, SITE)
    assert allowed not in preflight(server, SITE).headers
    assert allowed not in preflight(own, "https://other.invalid").headers
    headers = {"Origin": SITE, "Authorization": "Bearer s3cret"}
    replies = [own.http.get(path, headers=headers) for path in ("/v1/models", "/v1/models/gpt")]
    assert [(r.status_code, r.headers[allowed]) for r in replies] == [(200, SITE), (404, SITE)]
    foreign = own.http.get("/v1/models", headers={"Origin": "https://other.invalid"})
    assert foreign.status_code == (401 if key else 403)


@pytest.mark.parametrize(("origin", "cause"), [("*", "API_KEY"), (f"{SITE}/app", "no path")])
def test_an_origin_that_is_unsafe_or_could_never_match_is_refused(serve, baked, origin, cause):
    with pytest.raises(ConfigError, match=cause):
        serve(baked, cors_origins=[origin])
