"""Any causal model is a base: it bakes, answers and exports as in PEFT, or is refused."""

import warnings

import pytest
import torch
from peft import AutoPeftModelForCausalLM
from transformers import AutoTokenizer

from lorakiln import ConfigError, Engine
from lorakiln.answering.request import AskRequest
from lorakiln.answering.snapshot import SnapshotView
from lorakiln.cli.baking import _work
from lorakiln.maintenance.export import export_question
from lorakiln.store.store import Store
from tests import corpora, tiny

QUESTION = "What is after Zuzu?"
FALLBACKS = {
    "gpt2": None,
    "qwen2_moe": None,
    "mixtral": "adapts attention",
    "bloom": "padded batches",
    "granitemoehybrid": "answers one sequence at a time (its tokens mix outside attention)",
}


@pytest.mark.parametrize(("family", "fallback"), FALLBACKS.items())
def test_plain_peft_answers_as_ask_does(family, fallback, plain_bake, corpus, store, tmp_path):
    tokenizer = tiny.tokenizer(template=None if family == "gpt2" else tiny.CHATML)
    base = tiny.save(tiny.family(family), tmp_path / "base", tokenizer)
    report = plain_bake(corpus, store, {"base.model": base, "train.learning_rate": 0.02})
    said = dict(_work(report)).get("fallback")
    assert report.passages.trained == 3
    assert said == report.devices["train"].fallback
    assert fallback in said if fallback else said is None

    engine = Engine(store, precision="float32")
    for rule in ("route", "ties"):
        export_question(SnapshotView(store), AskRequest(QUESTION, rule=rule), tmp_path / rule)
        with warnings.catch_warnings(action="error", category=UserWarning):  # of missing weights
            peft = AutoPeftModelForCausalLM.from_pretrained(tmp_path / rule)
        tokenizer = AutoTokenizer.from_pretrained(tmp_path / rule)
        messages = [{"role": "user", "content": QUESTION}]
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
        tokens, _ = tiny.greedy([peft], [1], prompt)
        theirs = tokenizer.decode(tokens, skip_special_tokens=True).strip()
        assert theirs
        assert engine.ask(QUESTION, "parametric", 3, rule, 6).answer == theirs


@pytest.fixture
def many(tmp_path):
    return corpora.write(tmp_path / "many", {f"{n}.txt": f"Zuzu keeps {n} bees." for n in range(9)})


def test_an_unfit_base_ends_the_bake_before_any_other_work(
    bake, many, store, tmp_path, stages_run, endpoint
):
    base = tiny.save(tiny.causal_model("bert"), tmp_path / "base")
    with pytest.raises(ConfigError, match=r"of type bert.*isn't causal.*set base\.model"):
        bake(many, store, {"base.model": base})
    assert stages_run == ["Checking"]
    assert not Store(store).snapshots.latest()
    assert not any("Zuzu" in str(request) for request in endpoint.requests)


def test_a_base_is_checked_apart_only_while_it_is_new(bake, many, store, stages_run):
    bake(many, store)
    assert stages_run[0] == "Checking"
    stages_run.clear()
    bake(many, store)
    assert not stages_run
    bake(corpora.write(many, {f"{n}.md": f"Oskar rows {n} boats." for n in range(9)}), store)
    assert "Training" in stages_run
    assert "Checking" not in stages_run


def test_a_recurrent_base_is_no_teacher(plain_bake, corpus, store, tmp_path):
    base = tiny.save(tiny.family("mamba"), tmp_path / "base")
    with pytest.raises(ConfigError, match=r"unset train\.teacher"):
        plain_bake(corpus, store, {"base.model": base, "train.teacher": "base"})


def test_a_base_that_overflows_is_refused_and_no_passage_is_blamed(bake, corpus, store, tmp_path):
    model = tiny.causal_model()
    model.lm_head.weight.data[0] = torch.inf
    with pytest.raises(ConfigError, match=r"aren't finite in torch\.float32"):
        bake(corpus, store, {"base.model": tiny.save(model, tmp_path / "base")})
    assert not list(store.glob("adapters/*"))
