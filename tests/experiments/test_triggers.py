"""FLARE and DRAGIN, with tiny adapters."""

import math

import pytest
import torch

from lorakiln import Engine
from lorakiln.experiments import triggers
from lorakiln.experiments.tracing import TracedWord, trace
from lorakiln.experiments.triggers import Cut, dragin, flare
from lorakiln.models.chat import Chat
from lorakiln.models.prompts import reading_prompt
from tests import tiny
from tests.corpora import QUESTIONS


def test_flare_drops_the_unsure_sentence_and_searches_by_its_sure_words():
    said = zip(["It", "sails.", "Ivo", "built", "Tern."], (1, 0.9, 0.1, 0.9, 0.5), strict=True)
    words = [TracedWord(text, math.log(p), 0, 0, []) for text, p in said]
    assert flare("Who?", words, 0) == Cut(2, "Who? built Tern.", 3)
    assert flare("Who?", words, 3) is None


def test_dragin_cuts_at_an_uncertain_attended_content_word(monkeypatch):
    monkeypatch.setattr(triggers, "DRAGIN_WORDS", 2)
    context = [("boat", 0.2), ("the", 0.5), ("red", 0.1), ("Tern", 0.3)]
    said = [("the", 5, 0.5), ("sure", 0, 0.5), ("ignored", 5, 0), ("Ivo", 5, 0.5)]
    words = [TracedWord(text, 0, entropy, attended, context) for text, entropy, attended in said]
    assert dragin("Who?", words, 0) == Cut(3, "boat Tern", 4)
    assert dragin("Who?", words, 4) is None


@pytest.mark.parametrize("reading", [False, True])
def test_a_trace_has_the_logprobs_entropy_and_attention_of_plain_peft(baked, reading):
    view, chat = Engine(baked, precision="float32").view, Chat(tiny.tokenizer())
    file = view.catalog.document("bees.md")[0].adapter.file
    row = [(view.generator.adapters.fetch([file])[file].result(), 1)]
    first, _ = trace(view.generator.runner, row, "What comes", "lamp keeper", reading)
    prompt = reading_prompt(chat, "What comes", []) if reading else chat.prompt("What comes")
    word = chat.reply("lamp")
    tokens = torch.tensor([*prompt, *chat.reply("lamp keeper"), chat.end_of_turn])
    model = tiny.with_peft(tiny.causal_model(), view.store.adapters.read(file))
    with torch.no_grad():
        output = model(tokens[None], output_attentions=True)
    start, end = len(prompt), len(prompt) + len(word)
    choices = torch.distributions.Categorical(logits=output.logits[0, start - 1 : end - 1])
    attention = output.attentions[-1][0].mean(0)
    assert first.logprob == pytest.approx(choices.log_prob(tokens[start:end]).min().item(), 0.01)
    assert first.entropy == pytest.approx(choices.entropy().max().item(), 0.01)
    assert first.attended == pytest.approx(attention[end:, start:end].max().item(), 0.01)
    assert [text for text, _ in first.attends_to] == ["What", "comes"]


def test_a_trigger_changes_the_adapter_and_is_bounded(baked, monkeypatch):
    (question, answer, _), asked = QUESTIONS[0], []
    engine = Engine(baked, config={"ask.trigger": "flare"})
    assert engine.ask(question, "iterative").answer == answer

    def trigger(question, words, settled):
        asked.append(" ".join(word.text for word in words))
        return Cut(1, "Oskar rows quickly down Hollow Brook.", 0)

    monkeypatch.setitem(triggers.TRIGGERS, "flare", trigger)
    monkeypatch.setattr(triggers, "_first_words", lambda text, count: answer)
    found = engine.ask(question, "iterative", max_tokens=12)
    assert (asked[0], len(asked)) == (answer, 2)
    assert [found.sources[hop.sources[0]].document for hop in found.hops] == [
        "bees.md",
        "boats/ferry.txt",
    ]
    assert found.answer.startswith(answer)
