"""Each rule against a plain computation: PEFT, one adapter or prompt at a time, and no cache."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model_state_dict, set_peft_model_state_dict

from lorakiln.answering.snapshot import SnapshotView
from lorakiln.generation.request import CLOSE_LOG_ODDS, GenerationRequest
from lorakiln.generation.sequence import LIKELIHOOD_WEIGHT
from lorakiln.models.chat import Chat
from lorakiln.models.merging import TIES_DENSITY, ties
from lorakiln.schemas.asking import Message
from tests import tiny
from tests.tiny import greedy, random_adapter, with_peft

CHAT = Chat(tiny.tokenizer())
QUESTION = "What is after Zuzu?"


def text(tokens):
    return CHAT.decode(tokens).strip()


def test_ties_is_pefts():
    adapters = [random_adapter(tiny.causal_model(), seed) for seed in range(3)]
    model = with_peft(tiny.causal_model(), adapters[0])
    for n, adapter in enumerate(adapters):
        model.add_adapter(f"a{n}", LoraConfig(**adapter.peft_config(None, None)))
        tensors = {name: torch.tensor(value) for name, value in adapter.peft_tensors().items()}
        set_peft_model_state_dict(model, tensors, f"a{n}")
    model.add_weighted_adapter(["a0", "a1", "a2"], [1.0] * 3, "m", "ties", density=TIES_DENSITY)
    theirs, ours = get_peft_model_state_dict(model, adapter_name="m"), ties(adapters)
    for name, matrix in ours.peft_tensors().items():  # PEFT folds the scale into both matrices
        np.testing.assert_allclose(matrix * ours.scale**0.5, theirs[name], atol=1e-6)


@pytest.fixture(scope="module")
def view(baked):
    return SnapshotView(baked, precision="float32", config={"ask.retriever": "dense"})


@pytest.mark.parametrize("question", [QUESTION, "What is after rows?", "Who is the keeper?"])
def test_rules_that_mix_outputs_follow_their_equations(view, question):
    hits = view.retriever.find(question, 3).hits
    adapters = [view.store.adapters.read(hit.adapter) for hit in hits]
    models = [with_peft(tiny.causal_model(), adapter) for adapter in adapters]
    shares = torch.tensor([hit.score / 0.05 for hit in hits]).softmax(0).tolist()
    prompt = CHAT.prompt(question)
    rules = ("rag-token", "rag-sequence", "route", "ties")
    jobs = [GenerationRequest(question, (), hits, rule) for rule in rules]
    by_token, by_sequence, routed, merged = view.generator.generate(jobs, 6)

    assert by_token.text == text(greedy(models, shares, prompt)[0])
    assert by_token.weights == by_sequence.weights == pytest.approx(shares, abs=1e-5)
    alone = [greedy([model], [1], prompt) for model in models]
    assert by_sequence.text == text(alone[np.argmax(np.multiply(shares, [c for _, c in alone]))][0])
    tied = with_peft(tiny.causal_model(), ties(adapters))
    assert merged.text == text(greedy([tied], [1], prompt)[0])

    asked = CHAT.question_sample(question, 64)
    assert list(asked.tokens) == prompt[: len(asked.tokens)]
    labels = torch.tensor([[-100] * asked.first_target + [*asked.tokens[asked.first_target :]]])
    count = len(asked.tokens) - asked.first_target
    chances = [-count * m(torch.tensor([asked.tokens]), labels=labels).loss.item() for m in models]
    near = np.log(shares) > np.log(shares[0]) - CLOSE_LOG_ODDS
    best = np.argmax((np.log(shares) + LIKELIHOOD_WEIGHT * np.array(chances))[near])
    assert routed.weights == [n == best for n in range(3)]
    assert routed.text == text(alone[best][0])


def test_route_overrules_a_narrow_lead_for_the_adapter_that_expects_the_question(view):
    hits = {row.document: view.catalog.hit(row.vector_id) for row in view.catalog.rows()}
    tied = [hits["lamp.txt"], hits["bees.md"], hits["boats/ferry.txt"]]
    clear = [replace(tied[0], log_odds=CLOSE_LOG_ODDS), *tied[1:]]
    unbaked = [replace(clear[0], adapter=None), *clear[1:]]
    jobs = [
        GenerationRequest("Buzzing\nZuzu keeps fuzzy", (), h, "route")
        for h in (tied, clear, unbaked, [])
    ]
    weights = [reply.weights for reply in view.generator.generate(jobs, 1)]
    assert weights == [[0, 1, 0], [1, 0, 0], [0, 1, 0], []]


def test_the_adapter_that_wins_a_route_does_not_read_the_question_again(view):
    hits = [view.catalog.hit(row.vector_id) for row in view.catalog.rows()][:3]

    def passes(job):
        before = view.runtime.compute.passes
        (reply,) = view.generator.generate([job], 3)
        return view.runtime.compute.passes - before, reply

    routed, reply = passes(GenerationRequest(QUESTION, (), hits, "route"))
    direct, alone = passes(GenerationRequest(QUESTION, (), [hits[reply.weights.index(1)]], "route"))
    assert (routed, reply.text) == (direct, alone.text)
    after_a_turn = GenerationRequest(
        QUESTION, (), hits, "route", history=[Message("system", "Be brief.")]
    )
    assert passes(after_a_turn)[1].weights == reply.weights
