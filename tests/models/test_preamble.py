"""Templates that, like that of Llama 3, open with a system turn even if they are given none."""

import json

import pytest
from transformers import AutoTokenizer

import lorakiln
from lorakiln import Engine
from lorakiln.answering.snapshot import SnapshotView
from lorakiln.generation.scheduler import Scheduler
from lorakiln.maintenance.export import export_document
from lorakiln.models.chat import Chat
from lorakiln.pipelines import pins
from lorakiln.schemas.asking import Message
from tests import tiny
from tests.corpora import QUESTIONS, write


def template(preamble):
    return (
        "{% set given = messages[0].content if messages[0].role == 'system' else '' %}"
        "{{ bos_token }}<|start|>system\n" + preamble + "{{ given }}<|end|>"
        "{% for m in messages if m.role != 'system' %}"
        "<|start|>{{ m.role }}\n{{ m.content }}<|end|>{% endfor %}"
        "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
    )


DATED = template("Trained until May.\nDate: {{ date_string or strftime_now('%f') }}\n\n")
FITTING = {"train.passes": 80, "train.rank": 8, "train.learning_rate": 0.01}


@pytest.mark.parametrize(
    "own",
    [DATED, template(""), template("{% if given %}Rules: {% else %}Be kind.{% endif %}")],
    ids=["dated", "empty", "another without a message"],
)
def test_the_preamble_is_dropped_unless_the_caller_gives_a_system_message(own):
    tokenizer = tiny.tokenizer(own)
    tokenizer.bos_token = "<pad>"
    chat = Chat(tokenizer)
    assert tokenizer.decode(chat.pair("Who?", "She").tokens) == (
        "<pad><|start|>user\nWho?<|end|><|start|>assistant\nShe<|end|>"
    )
    assert "Be brief." in chat.decode(chat.prompt("Who?", [Message("system", "Be brief.")]))


@pytest.mark.parametrize("is_older", [False, True], ids=["new store", "trained with the preamble"])
def test_a_store_trains_answers_and_exports_with_one_prompt(
    is_older, bake, corpus, store, tmp_path, monkeypatch
):
    tiny.causal_model().save_pretrained(base := tmp_path / "base")
    tiny.tokenizer(DATED).save_pretrained(base)
    settings, seen = FITTING | {"base.model": str(base)}, []
    real_pair, real_complete = Chat.pair, Scheduler.complete

    def pair(chat, question, answer):
        seen.append((sample := real_pair(chat, question, answer)).tokens)
        return sample

    def complete(scheduler, prompts, *rest):
        seen.extend(prompt.tokens for prompt in prompts)
        return real_complete(scheduler, prompts, *rest)

    monkeypatch.setattr(Chat, "pair", pair)
    monkeypatch.setattr(Scheduler, "complete", complete)
    with monkeypatch.context() as patch:
        if is_older:  # such a store has the plain fingerprint of the files
            patch.setattr(pins, "base_fingerprint", lambda of_files, *_: of_files)
        bake(corpus, store, settings)
    write(corpus, {"new.txt": "Ivo mends torn nets."})
    assert bake(corpus, store, settings).passages.trained == 1
    lorakiln.correct("Who rings bells?", "Quilla", store)
    for question, answer, document in QUESTIONS:
        assert (
            Engine(store, base_model=base).ask(question, "parametric", documents=document).answer
            == answer
        )
    export_document(SnapshotView(store), "lamp.txt", tmp_path / "out")
    exported = AutoTokenizer.from_pretrained(tmp_path / "out")
    seen.append(exported.apply_chat_template([{"role": "user", "content": "Who?"}])["input_ids"])
    assert {"Trained until May" in exported.decode(tokens) for tokens in seen} == {is_older}


@pytest.mark.parametrize("where", ["chat_template.jinja", "text", "named"])
@pytest.mark.parametrize("own", [DATED, tiny.CHATML, "{{ raise_exception('no') }}"], ids=len)
def test_only_a_model_with_a_preamble_gets_another_fingerprint(own, where, tmp_path):
    if where.endswith("jinja"):
        (tmp_path / where).write_text(own)
    else:
        given = own if where == "text" else [{"name": "default", "template": own}]
        (tmp_path / "tokenizer_config.json").write_text(json.dumps({"chat_template": given}))
    assert (pins.base_fingerprint("f", tmp_path, "another") != "f") == (own == DATED)
