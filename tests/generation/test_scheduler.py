"""Continuous batching, against PEFT with one prompt at a time and no cache."""

import math
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lorakiln import ConfigError, Sampling
from lorakiln.generation import scheduler
from lorakiln.generation.detokenizer import Detokenizer
from lorakiln.generation.model_runner import ModelRunner
from lorakiln.generation.sampler import Sampler
from lorakiln.generation.scheduler import Scheduler
from lorakiln.generation.sequence import Prompt, Sequence
from lorakiln.models.chat import Chat
from lorakiln.models.compute import ComputeThread
from lorakiln.models.merging import compose
from tests import tiny
from tests.tiny import ARCHITECTURES, greedy, random_adapter, with_peft

CHAT = Chat(tiny.tokenizer())


@pytest.fixture
def runner(base_model):
    return ModelRunner.from_folder(base_model, "float32", None)


def prompt(question, max_tokens=6, row=(), **more):
    return Prompt(CHAT.prompt(question), [row], max_tokens, **more)


@pytest.mark.parametrize("architecture", ARCHITECTURES | tiny.OTHER_FAMILIES)
def test_each_row_gets_only_its_own_adapters_and_past(architecture, tmp_path, monkeypatch):
    def new():
        return tiny.family(architecture)

    a, b, warmup = (random_adapter(new(), seed, rank) for seed, rank in ((1, 2), (2, 2), (3, 3)))
    rows = [[(a, 1.0)], [], [(a, 0.5), (b, 2.0)], [(b, 1.0)], [(a, 1.0)]]
    ours = ModelRunner.from_folder(tiny.save(new(), tmp_path), "float32", warmup)
    prompts = [
        prompt("Why " * (1 + n * n), 7 - n, [(ours.load(each), weight) for each, weight in row])
        for n, row in enumerate(rows)
    ]
    # So prompts are read in pieces while others write, and late rows get used slots.
    monkeypatch.setattr(scheduler, "MAX_NUM_SEQS", 3)
    monkeypatch.setattr(scheduler, "MAX_PREFILL_TOKENS", 24)
    for row, sequence in zip(rows, Scheduler(ours, ComputeThread()).complete(prompts), strict=True):
        merged = with_peft(new(), compose(*zip(*row, (warmup, 1.0), strict=True)))
        tokens, chance = greedy([merged], [1], sequence.prompt.tokens, sequence.prompt.max_tokens)
        assert sequence.output_tokens == tokens
        assert sequence.logprob == pytest.approx(math.log(chance), abs=0.01)
    assert ours.kv_cache.in_use == 0


def test_not_even_a_neighbours_nans_get_through(runner):
    complete = Scheduler(runner, ComputeThread()).complete
    (alone,) = complete([prompt("Why?")])
    wild = runner.load(random_adapter(tiny.causal_model(), 1))
    _, beside, _ = complete([prompt("Who?", 9, [(wild, math.inf)]), alone.prompt] * 2)[:3]
    (after,) = complete([alone.prompt])
    assert beside.output_tokens == after.output_tokens == alone.output_tokens
    assert beside.logprob == pytest.approx(alone.logprob, abs=1e-3)


@pytest.mark.parametrize("own_thread", [False, True])
def test_a_latecomer_shares_passes_and_leaves_first(runner, own_thread):
    compute, begun, ended = ComputeThread(own_thread), threading.Event(), threading.Event()
    complete = Scheduler(runner, compute).complete
    runner.chat.stop_tokens = []
    (alone,) = complete([prompt("Who?")])

    def until_the_other_ends(sequences):
        if sequences[0].output_tokens:
            begun.set()
        if ended.is_set():
            raise InterruptedError

    with ThreadPoolExecutor(1) as pool:
        long = pool.submit(complete, [prompt("Why?", 2000)], until_the_other_ends)
        begun.wait(30)
        (late,) = complete([alone.prompt])
        ended.set()
        assert isinstance(long.exception(), InterruptedError)
    assert late.output_tokens == alone.output_tokens
    assert compute.sequences - compute.passes == 6
    before = compute.sequences
    complete([alone.prompt])
    assert (compute.sequences - before, runner.kv_cache.in_use) == (6, 0)


def test_answers_that_outgrow_the_memory_take_turns_and_stay_the_same(runner, monkeypatch):
    runner.chat.stop_tokens, held = [], []
    complete = Scheduler(runner, ComputeThread()).complete
    sampled = Sampling(temperature=1, seed=3)
    prompts = [prompt(question, 40, sampling=sampled) for question in ("Who?", "Why?", "How?")]
    expected = [sequence.output_tokens for sequence in complete(prompts)]
    monkeypatch.setattr(scheduler, "MAX_KV_TOKENS", 100)
    sequences = complete(prompts, lambda sequences: held.append(runner.kv_cache.in_use))
    assert [sequence.output_tokens for sequence in sequences] == expected
    assert 90 < max(held) <= 100


def test_a_pass_that_fails_costs_only_those_in_it(runner):
    complete = Scheduler(runner, ComputeThread()).complete
    with pytest.raises(IndexError):
        complete([replace(prompt("Why?"), tokens=[tiny.VOCABULARY])])
    assert complete([prompt("Why?", 1)])[0].truncated
    assert runner.kv_cache.in_use == 0


def spoken(text, **settings):
    """What a run shows after each token, if the model says exactly this."""
    sequence, shown = Sequence(prompt("Why?", 99, **settings), CHAT), []
    for token in [*CHAT.text(text), CHAT.end_of_turn]:
        count = len(sequence.tokens) - sequence.num_computed_tokens
        sequence.advance(
            count, sequence.choose(count, torch.eye(tiny.VOCABULARY)[token][None, None]).tolist()
        )
        shown.append(sequence.text)
        if sequence.done:
            return shown


@pytest.mark.parametrize(
    ("text", "settings", "final"),
    [
        (" x, y \n", {}, "x, y"),
        ("xy 漢字 z", {}, "xy 漢字 z"),
        ("xy ZZ ZZZ! q", {"sampling": Sampling(stop=["ZZ!", "q"])}, "xy ZZ Z"),
        ("xyZ", {"sampling": Sampling(stop="ZZ")}, "xyZ"),
        ('3.5, or 4." he said', {"quoted": True}, "3.5, or 4"),
    ],
)
def test_what_was_shown_is_never_taken_back(text, settings, final):
    shown = spoken(text, **settings)
    assert shown[-1] == final
    assert all(map(final.startswith, shown))
    assert len(set(shown)) > 2


def test_sampling_follows_the_chances_that_its_settings_leave():
    logprobs = torch.tensor([0.1, 0.6, 0.3]).log()

    def shares(output_tokens=(), **settings):
        sampler = Sampler(Sampling(seed=1, **settings))
        drawn = Counter(int(sampler.choose(logprobs, output_tokens)) for _ in range(1500))
        return pytest.approx([drawn[token] / 1500 for token in range(3)], abs=0.04)

    assert shares(temperature=1) == [0.1, 0.6, 0.3]
    assert shares(temperature=0.5) == [1 / 46, 36 / 46, 9 / 46]
    assert shares(temperature=1, top_p=0.8) == [0, 2 / 3, 1 / 3]
    assert shares(temperature=1, top_p=0) == [0, 1, 0]
    assert shares(temperature=1, top_k=2) == [0, 2 / 3, 1 / 3]
    assert shares(temperature=1, top_k=10**30) == [0.1, 0.6, 0.3]
    assert shares([1, 1], presence_penalty=0.5) == [0, 1, 0]
    assert shares([1, 1], frequency_penalty=0.5) == [0, 0, 1]


@pytest.mark.parametrize(
    "wrong",
    [{"stop": [1]}, {"stop": 1}, {"stop": b"x"}, {"seed": [1]}, {"top_p": "1"}, {"top_p": None}],
)
def test_sampling_refuses_what_could_not_be_used(wrong):
    with pytest.raises(ConfigError, match=next(iter(wrong))):
        Sampling(**wrong)


@pytest.mark.parametrize("where", ["forward", "sampling", "stopping"])
def test_a_sequence_that_raises_spares_its_batch_mates(runner, where):
    compute, unchecked = ComputeThread(), Sampling(temperature=1)
    complete, batch = Scheduler(runner, compute).complete, []
    sound = prompt("Who?", sampling=Sampling(temperature=1, seed=1))
    vars(unchecked).update({"stopping": {"stop": [1]}, "sampling": {"top_p": None}}.get(where, {}))
    tokens = [tiny.VOCABULARY] if where == "forward" else sound.tokens
    with pytest.raises((IndexError, TypeError)):
        complete([sound, replace(sound, tokens=tokens, sampling=unchecked), sound], batch.extend)
    (alone,) = complete([sound])
    assert [each.error is None for each in batch[:3]] == [True, False, True]
    assert batch[0].output_tokens == batch[2].output_tokens == alone.output_tokens
    assert runner.kv_cache.in_use == 0


def test_each_token_is_decoded_only_a_few_times(monkeypatch):
    decoded, decode = [], Chat.decode
    monkeypatch.setattr(Chat, "decode", lambda c, each: decoded.extend(each) or decode(c, each))
    assert spoken(text := "x, y 漢" * 10)[-1] == text
    assert len(decoded) < 6 * len(CHAT.text(text))


@given(st.lists(st.integers(0, tiny.VOCABULARY - 1), max_size=30))
def test_decoding_token_by_token_gives_the_text_of_decoding_all(tokens):
    detokenizer = Detokenizer(CHAT)
    for count, token in enumerate(tokens, 1):
        assert detokenizer.add(token) == CHAT.decode(tokens[:count])
