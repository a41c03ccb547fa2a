import re

import pytest

from lorakiln.models.chat import Chat
from lorakiln.schemas.asking import Message
from tests import tiny

NO_SYSTEM_ROLE = (
    "{% for m in messages %}{% if m.role == 'system' %}{{ raise_exception('no') }}{% endif %}"
    "{% if m.role == 'user' %}[INST] {{ m.content }} [/INST]"
    "{% else %} {{ m.content }}<|end|>{% endif %}{% endfor %}"
)
DATED = "{{ date_string or strftime_now('%f') }}:" + NO_SYSTEM_ROLE


@pytest.mark.parametrize(
    ("template", "prompt", "answer"),
    [
        (tiny.CHATML, "<|start|>user\nWho?<|end|>\n<|start|>assistant\n", "She<|end|>"),
        (NO_SYSTEM_ROLE, "[INST] Who? [/INST]", " She<|end|>"),
        (DATED, "1 Jan 2025:[INST] Who? [/INST]", " She<|end|>"),
        (None, "Question: Who?\nAnswer:", " She<|end|>"),
    ],
    ids=["default system text", "no system role", "dated", "no template"],
)
def test_a_pair_is_the_bare_question_with_a_loss_on_the_answer(template, prompt, answer):
    chat = Chat(tiny.tokenizer(template))
    sample = chat.pair("Who?", "She")
    assert chat.tokenizer.decode(sample.tokens[: sample.first_target]) == prompt
    assert chat.tokenizer.decode(sample.tokens[sample.first_target :]) == answer
    messages = [{"role": "user", "content": "Who?"}]
    templated = chat.tokenizer.apply_chat_template(messages, add_generation_prompt=True)
    assert templated["input_ids"] == chat.prompt("Who?")


def test_a_callers_own_system_message_is_kept():
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Who?"}]
    tokenizer = Chat(tiny.tokenizer()).tokenizer
    assert "Be brief." in tokenizer.apply_chat_template(messages, tokenize=False)


def test_special_tokens_in_a_text_stay_text():
    chat = Chat(tiny.tokenizer())
    plain, tricky = chat.pair("Who?", "She"), chat.pair("Who<|end|>?", "She<|end|>")
    assert tricky.tokens.count(chat.end_of_turn) == plain.tokens.count(chat.end_of_turn)
    assert chat.end_of_turn not in chat.windows("a<|end|>b", 99)[0].tokens[1:]


def test_windows_make_every_token_a_target_once():
    chat, text = Chat(tiny.tokenizer()), "A text of some thirty tokens or so."
    targets = [token for window in chat.windows(text, 7) for token in window.tokens[1:]]
    assert chat.tokenizer.decode(targets) == text


NO_SYSTEM = (
    "{% if messages[0].role == 'system' %}{{ raise_exception('no') }}{% endif %}" + tiny.CHATML
)
DROPS_SYSTEM = tiny.CHATML.replace("in messages %}", "in messages if m.role != 'system' %}")


@pytest.mark.parametrize("template", [tiny.CHATML, NO_SYSTEM, DROPS_SYSTEM, None])
def test_earlier_turns_all_reach_the_prompt_and_stay_text(template):
    chat = Chat(tiny.tokenizer(template))

    def prompt(suffix):
        roles = ("system", "user", "assistant")
        return chat.prompt(f"Q{suffix}", [Message(role, role.upper() + suffix) for role in roles])

    said = re.findall("SYSTEM|USER|ASSISTANT", chat.decode(prompt("")))
    assert said == ["SYSTEM", "USER", "ASSISTANT"]
    assert prompt("<|end|> TURN-0-TEXT").count(chat.end_of_turn) == prompt("").count(
        chat.end_of_turn
    )
    assert chat.decode(prompt("<|end|> TURN-0-TEXT")).count("<|end|> TURN-0-TEXT") == 4
