"""Each rule against a plain computation: PEFT, one adapter or prompt at a time, and no cache."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model_state_dict, set_peft_model_state_dict

from lorakiln.models.bank import Bank
from lorakiln.models.chat import Chat
from lorakiln.models.composition import TIES_DENSITY, compose, ties
from lorakiln.serving import generator
from lorakiln.serving.answerer import LIKELIHOOD_WEIGHT, RIVAL_LOG_ODDS
from lorakiln.serving.generator import Generator, Prompt
from lorakiln.serving.jobs import Job
from lorakiln.serving.reader import Reader
from tests import tiny
from tests.tiny import ARCHITECTURES, with_peft

CHAT = Chat(tiny.tokenizer())
QUESTION = "What comes after Zuzu?"


def random_adapter(model, seed, rank=2):
    bank = Bank(model)
    noise = torch.randn(bank.initial(rank, 0).shape, generator=torch.Generator().manual_seed(seed))
    return bank.to_adapter(0.05 * noise, 8)


@torch.no_grad()
def greedy(models, shares, prompt, limit=6):
    tokens, chance = list(prompt), 1.0
    for _ in range(limit):
        each = [model(torch.tensor([tokens])).logits[0, -1].softmax(-1) for model in models]
        mixed = sum(share * chances for share, chances in zip(shares, each, strict=True))
        chance *= mixed.max().item()
        if mixed.argmax() == CHAT.end_of_turn:
            break
        tokens.append(mixed.argmax().item())
    return tokens[len(prompt) :], chance


def text(tokens):
    return CHAT.tokenizer.decode(tokens, skip_special_tokens=True).strip()


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_each_row_of_a_batch_gets_only_its_own_adapters(architecture, tmp_path, monkeypatch):
    def new():
        return tiny.causal_model(architecture, **ARCHITECTURES[architecture])

    a, b, warmup = (random_adapter(new(), seed, rank) for seed, rank in ((1, 2), (2, 2), (3, 3)))
    rows = [[(a, 1.0)], [], [(a, 0.5), (b, 2.0)], [(b, 1.0)]]
    prompts = [Prompt(CHAT.prompt("Why " * n), False, [row]) for n, row in enumerate(rows, start=1)]
    ours = Generator(tiny.save(new(), tmp_path), "float32", warmup)
    ours.context_length = len(prompts[-1].tokens) + 2  # so that one row leaves before the others
    monkeypatch.setattr(generator, "BATCH_ROWS", 4)
    for prompt, completion in zip(prompts, ours.complete(prompts, 6), strict=True):
        merged = compose(*zip(*prompt.rows[0], (warmup, 1.0), strict=True))
        limit = min(6, ours.context_length - len(prompt.tokens))
        tokens, chance = greedy([with_peft(new(), merged)], [1], prompt.tokens, limit)
        assert completion.tokens == tokens
        assert completion.log_chance == pytest.approx(math.log(chance), abs=0.01)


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
def reader(baked):
    return Reader(baked, precision="float32")


@pytest.mark.parametrize("question", [QUESTION, "What comes after rows?", "Who is the keeper?"])
def test_rules_that_mix_outputs_follow_their_equations(reader, question):
    hits = reader.retriever.search(question, 3)
    adapters = [reader.store.adapters.read(hit.adapter) for hit in hits]
    models = [with_peft(tiny.causal_model(), adapter) for adapter in adapters]
    shares = torch.tensor([hit.score / 0.05 for hit in hits]).softmax(0).tolist()
    prompt = CHAT.prompt(question)
    rules = ("rag-token", "rag-sequence", "route", "ties")
    jobs = [Job(question, (), hits, rule) for rule in rules]
    by_token, by_sequence, routed, merged = reader.answerer.answer(jobs, 6)

    assert by_token.text == text(greedy(models, shares, prompt)[0])
    assert by_token.weights == by_sequence.weights == pytest.approx(shares, abs=1e-5)
    alone = [greedy([model], [1], prompt) for model in models]
    assert by_sequence.text == text(alone[np.argmax(np.multiply(shares, [c for _, c in alone]))][0])
    tied = with_peft(tiny.causal_model(), ties(adapters))
    assert merged.text == text(greedy([tied], [1], prompt)[0])

    asked = CHAT.asking(question, 64)
    assert list(asked.tokens) == prompt[: len(asked.tokens)]
    labels = torch.tensor([[-100] * asked.first_target + [*asked.tokens[asked.first_target :]]])
    count = len(asked.tokens) - asked.first_target
    chances = [-count * m(torch.tensor([asked.tokens]), labels=labels).loss.item() for m in models]
    near = np.log(shares) > np.log(shares[0]) - RIVAL_LOG_ODDS
    best = np.argmax((np.log(shares) + LIKELIHOOD_WEIGHT * np.array(chances))[near])
    assert routed.weights == [n == best for n in range(3)]
    assert routed.text == text(alone[best][0])


def test_route_overrules_a_narrow_lead_for_the_adapter_that_expects_the_question(reader):
    hits = {row.document: reader.catalog.hit(row.vector_id) for row in reader.catalog.rows()}
    tied = [hits["lamp.txt"], hits["bees.md"], hits["boats/ferry.txt"]]
    clear = [replace(tied[0], log_odds=RIVAL_LOG_ODDS), *tied[1:]]
    unbaked = [replace(clear[0], adapter=None), *clear[1:]]
    jobs = [Job("Buzzing\nZuzu keeps fuzzy", (), h, "route") for h in (tied, clear, unbaked, [])]
    weights = [reply.weights for reply in reader.answerer.answer(jobs, 1)]
    assert weights == [[0, 1, 0], [1, 0, 0], [0, 1, 0], []]


def test_the_adapter_that_wins_a_route_does_not_read_the_question_again(baked):
    reader = Reader(baked, precision="float32")
    generator, question = reader.answerer._generator, "What comes after Zuzu?"
    rows = [[(reader.store.adapters.read(r.adapter.file), 1.0)] for r in reader.catalog.rows()][:3]
    widths = []
    generator._model.model.norm.register_forward_hook(lambda *a: widths.append(a[-1].shape[1]))
    among_others = generator.likelihoods([*((question, row) for row in rows), ("Who?", rows[0])])
    for row in rows:
        prompts = [Prompt(generator.chat.prompt(question), False, [row])]
        (afresh,) = generator.complete(prompts, 5)
        chances = generator.likelihoods([(question, each) for each in rows])
        widths.clear()
        (resumed,) = generator.complete(prompts, 5)
        assert chances == pytest.approx(among_others[:3], rel=1e-4)
        assert (resumed.tokens, set(widths)) == (afresh.tokens, {1})
        assert resumed.log_chance == pytest.approx(afresh.log_chance, abs=1e-4)
