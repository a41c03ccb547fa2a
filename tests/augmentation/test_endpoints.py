"""What reasoning models and their servers do. The errors have the shapes that the vendors send."""

import json
import time
from email.utils import formatdate

import pytest

from lorakiln import ConfigError, UnavailableError
from lorakiln.augmentation.augmenter import Augmenter
from lorakiln.augmentation.backends.base import LLMRequest
from lorakiln.augmentation.backends.openai import OpenAIBackend
from lorakiln.models.chat import Chat
from lorakiln.schemas.records import Pair, Passage
from lorakiln.schemas.settings import resolve
from tests import tiny
from tests.servers import completion

TEXT = "Mirela Voss lit the lamp in 1962. Oskar Lind rows the ferry."
PAIRS = [Pair("Who lit the lamp?", "Mirela Voss"), Pair("When was the lamp lit?", "1962")]
LINES = "".join(f"Q: {pair.question}\nA: {pair.answer}\n" for pair in PAIRS)
OBJECTS = [vars(pair) for pair in PAIRS]
DRAFT = "Q: Who rows the ferry?\nA: Mirela Voss\nNo, that is wrong.\n"
REWRITE = "In 1962 Mirela Voss lit the lamp, and Oskar Lind rows the ferry."


def backend(endpoint, preset="laptop", **augment):
    served = {"endpoint": endpoint.url, "model": "m", "probes": 0} | augment
    config = resolve(preset, None, {"augment": served, "resources.request_retries": 1})
    return OpenAIBackend(config.augment, config.resources), config.augment


def augment(endpoint, preset="laptop", text=TEXT, **settings):
    augmenter = Augmenter(*backend(endpoint, preset, **settings))
    return augmenter.augment([("key", Passage("id", 0, "", text))])[0][0]


def asked(augmentation):
    return [pair for pair in augmentation.pairs if pair.question.endswith("?")]


def ask(endpoint, count=1):
    requests = [LLMRequest(str(n), 50, n) for n in range(count)]
    return backend(endpoint)[0].generate(requests, lambda count: None)


def openai_refusal(name):
    message = f"Unsupported parameter: '{name}' is not supported with this model."
    message += " Use 'max_completion_tokens' instead." * (name == "max_tokens")
    return 400, {}, {"error": {"message": message, "param": name, "code": "unsupported_parameter"}}


def pydantic_errors(name):
    error = {"type": "extra_forbidden", "loc": ["body", name], "input": "top_p"}
    return [error | {"msg": "Extra inputs are not permitted"}]


REFUSALS = {
    "openai": openai_refusal,
    "azure": lambda name: (
        400,
        {},
        {"error": {"message": f"Unrecognized request argument supplied: {name}", "param": None}},
    ),
    "gemini": lambda name: (
        400,
        {},
        [{"error": {"message": f'Invalid JSON payload received. Unknown name "{name}"'}}],
    ),
    "mistral": lambda name: (422, {}, {"message": {"detail": pydantic_errors(name)}}),
    "vllm": lambda name: (
        400,
        {},
        {"object": "error", "message": str(pydantic_errors(name)[0] | {"input": 1})},
    ),
}


@pytest.mark.parametrize("vendor", REFUSALS)
def test_a_refused_field_is_learned_once(endpoint, vendor):
    def script(prompt):
        refused = [f for f in ("max_tokens", "seed", "temperature") if f in endpoint.current]
        return REFUSALS[vendor](refused[0]) if refused else "fine"

    endpoint.script = script
    assert {reply.text for reply in ask(endpoint, 4)} == {"fine"}
    assert len(endpoint.requests) == 4 + 3
    last = endpoint.requests[-1]
    assert (last["max_completion_tokens"], last["top_p"]) == (50, 0.95)


STARVED = {
    "hidden": completion(None, "length"),
    "apart": completion("", "length", reasoning_content=DRAFT),
    "apart, and stopped": completion(None, reasoning=DRAFT),
    "half an answer": completion("Q: Who lit", "length", reasoning_content=DRAFT),
    "inline": completion(f"<think>{DRAFT}", "length"),
    "opened by the template": completion(DRAFT, "length"),
    "an error": (400, {}, {"error": {"message": "max_tokens or model output limit was reached"}}),
}


@pytest.mark.parametrize("starved", STARVED)
def test_a_model_gets_room_to_think_and_its_thinking_is_never_trained_on(endpoint, starved):
    whole = f"{DRAFT}</think>{LINES}"
    endpoint.script = lambda p: whole if endpoint.current["max_tokens"] > 4000 else STARVED[starved]
    assert asked(augment(endpoint)) == PAIRS
    assert sum(request["max_tokens"] < 4000 for request in endpoint.requests) == 1


def test_a_model_that_only_rambles_keeps_its_limit(endpoint):
    endpoint.script = lambda p: LINES if endpoint.requests[1:] else completion(LINES, "length")
    ask(endpoint, 3)
    assert [request["max_tokens"] for request in endpoint.requests][2:] == [50, 50]


def test_the_room_to_think_is_bounded(endpoint):
    endpoint.script = lambda prompt: STARVED["apart"]
    with pytest.raises(ValueError, match="used its tokens on thinking"):
        ask(endpoint)
    assert 8000 < max(request["max_tokens"] for request in endpoint.requests) <= 32768


TOO_LARGE = [
    "This model's maximum context length is 2048 tokens.",
    "max_tokens=4146 cannot be greater than max_model_len=2048. Please request fewer output tokens",
    "max_completion_tokens=4146cannot be greater than max_model_len=max_total_tokens=2048.",
    "The prompt (length 9) plus the number of requested output tokens (at least 1) is longer than "
    "the maximum model length of 2048.",
    "max_tokens must not be greater than 2048",
    "`max_tokens` can't be more than 2048",
    "max_tokens should be no larger than 2048",
    "max_tokens: 4146 is greater than the maximum of 2048",
    "max_tokens must be at least 1 and at most 2048",
    "Invalid 'max_tokens': integer above maximum value. Expected a value <= 2048",
]


@pytest.mark.parametrize(
    "message",
    [
        "max_tokens must be greater than 4000",
        "`max_tokens` must be greater than `thinking.budget_tokens`",
        "max_tokens cannot be less than 4000",
        "max_tokens must be at least 4000, got 50.",
        "Invalid 'max_output_tokens': integer below minimum value. Expected a value >= 4000",
    ],
)
def test_a_limit_that_is_too_small_for_the_server_is_raised(endpoint, message):
    refusal = (400, {}, {"message": message})
    endpoint.script = lambda p: "fine" if endpoint.current.get("max_tokens", 0) > 4000 else refusal
    assert [reply.text for reply in ask(endpoint)] == ["fine"]


@pytest.mark.parametrize("message", TOO_LARGE)
def test_room_beyond_the_context_is_left_to_the_server(endpoint, message):
    def script(prompt):
        if (limit := endpoint.current.get("max_tokens")) and limit > 2000:
            return 400, {}, {"message": message}
        return STARVED["apart"] if limit else "fine"

    endpoint.script = script
    assert {reply.text for reply in ask(endpoint, 3)} == {"fine"}
    assert len(endpoint.requests) == 3 + 2


@pytest.mark.parametrize("preset", ["laptop-2", "paper"])
@pytest.mark.parametrize(
    "form",
    ["<think>\n{0}</think>\n\n{1}", "{0}</think>{1}", "{1}\n<think>{0}", "[THINK]{0}[/THINK]{1}"],
)
def test_thinking_is_in_no_pair_and_no_rewrite(endpoint, preset, form):
    endpoint.script = lambda prompt: (
        form.format(DRAFT, LINES) if "Text:" in prompt else form.format("lamp or ferry? ", REWRITE)
    )
    made = augment(endpoint, preset, rewrites=1)
    assert (asked(made), made.rewrites) == (PAIRS, [REWRITE])


def test_a_passage_about_think_tags_keeps_them(endpoint):
    endpoint.script = lambda prompt: (
        "<think>hm\n</think>\nQ: What opens reasoning?\nA: <think> tags"
    )
    made = augment(endpoint, text="Models open their reasoning with <think> tags.")
    assert made.pairs == [Pair("What opens reasoning?", "<think> tags")]


@pytest.mark.parametrize("special", [False, True])
@pytest.mark.parametrize("opened", [False, True])
def test_a_local_models_thinking_is_dropped(special, opened):
    tokenizer = tiny.tokenizer()
    tokenizer.add_tokens(["<think>", "</think>"], special_tokens=special)
    tokenizer.chat_template = Chat(tokenizer).tokenizer.chat_template + (
        "{% if add_generation_prompt %}<think>\n{% endif %}" * opened
    )
    chat, start = Chat(tokenizer), "" if opened else "<think>"
    for said, answer in ((f"{start}no</think> yes", "yes"), (f"{start}no", "")):
        assert chat.answer(tokenizer.encode(said, add_special_tokens=False), "Well?") == answer


AS_JSON = {
    "array": json.dumps(OBJECTS),
    "wrapped and fenced": f"Here [1]:\n```json\n{json.dumps({'qa': OBJECTS}, indent=2)}\n```",
    "lines": "\n".join(json.dumps({"Q": p.question, "A": p.answer}) for p in PAIRS),
    "numbered": json.dumps({f"{k}_{n}": v for n, o in enumerate(OBJECTS) for k, v in o.items()}),
    "a number": json.dumps(OBJECTS).replace('"1962"', "1962"),
    "columns": json.dumps({f"{key}s": [o[key] for o in OBJECTS] for key in OBJECTS[0]}),
    "mapping": json.dumps({pair.question: pair.answer for pair in PAIRS}),
    "tuples": json.dumps([[pair.question, pair.answer] for pair in PAIRS]),
    "cut off": completion(
        '{"pairs": ' + json.dumps(OBJECTS)[:-1] + ', {"question": "Who rows?", "answer": "Oskar',
        "length",
    ),
}


@pytest.mark.parametrize("form", AS_JSON)
def test_pairs_may_come_as_json(endpoint, form):
    endpoint.script = lambda prompt: AS_JSON[form]
    for preset in ("laptop", "laptop-2"):
        assert asked(augment(endpoint, preset, questions=1)) == PAIRS


def test_the_users_fields_are_sent_and_never_dropped(endpoint):
    endpoint.script = lambda prompt: LINES
    augment(endpoint, extra_body='{"reasoning_effort": "low", "seed": null, "top_p": 1}')
    sent = endpoint.requests[0]
    assert (sent["reasoning_effort"], sent["top_p"], "seed" in sent) == ("low", 1, False)
    endpoint.script = lambda prompt: openai_refusal("reasoning_effort")
    with pytest.raises(ConfigError, match=r"refuses `reasoning_effort`.*augment\.extra_body"):
        backend(endpoint, extra_body={"reasoning_effort": "low"})[0].check()


def gemini_limit(period, delay):
    details = [{"violations": [{"quotaId": f"RequestsPer{period}"}]}, {"retryDelay": delay}]
    return 429, {}, [{"error": {"message": "You exceeded your current quota", "details": details}}]


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ((429, {"Retry-After": 3600}), "a wait of 3600 s"),
        ((503, {"Retry-After": formatdate(time.time() + 9e4, usegmt=True)}), r"of [89]\d{4} s"),
        ((429, {}, {"error": {"code": "insufficient_quota"}}), "used up.*insufficient_quota"),
        ((400, {}, {"error": {"message": "Your credit balance is too low"}}), "credit balance"),
        ((402, {}), "quota is used up"),
        (gemini_limit("Day", "36s"), "quota is used up"),
    ],
)
def test_what_no_retry_can_mend_stops_at_once(endpoint, reply, message):
    endpoint.script = lambda prompt: reply
    with pytest.raises(UnavailableError, match=message):
        ask(endpoint, 20)
    assert len(endpoint.requests) == 1


def test_a_quota_per_minute_is_waited_out(endpoint):
    endpoint.script = lambda p: "fine" if endpoint.requests[1:] else gemini_limit("Minute", "0.01s")
    assert ask(endpoint)[0].text == "fine"
