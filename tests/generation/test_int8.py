"""Generation on the int8 kernels, against PEFT and against transformers in float32."""

import math

import pytest
import torch

from lorakiln.experiments.tracing import analyze
from lorakiln.generation import scheduler
from lorakiln.generation.model_runner import ModelRunner
from lorakiln.generation.scheduler import Scheduler
from lorakiln.generation.sequence import Prompt
from lorakiln.models.compute import ComputeThread
from lorakiln.models.merging import compose
from lorakiln.models.ops import transformer
from tests import tiny
from tests.generation.test_scheduler import CHAT, prompt
from tests.models.test_native import kernels, pytestmark  # noqa: F401
from tests.tiny import greedy, random_adapter, with_peft

# ruff: noqa: F811

SUPPORTED = {
    "llama": {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True},
    "mistral": {"sliding_window": None, "head_dim": 64, "num_key_value_heads": 1},
    "qwen2": {"rope_parameters": {"rope_type": "yarn", "rope_theta": 1e4, "factor": 4.0}},
}


def model(architecture="llama", **settings):
    """Returns a model whose biases and norms aren't all zeros and ones."""
    made = tiny.causal_model(architecture, **{"head_dim": 32} | settings)
    for each in made.parameters():
        if each.ndim == 1:
            each.data += 0.2 * torch.randn_like(each)
    return made


def complete(runner, prompts):
    return Scheduler(runner, ComputeThread()).complete(prompts)


@pytest.mark.parametrize("architecture", SUPPORTED)
def test_each_row_gets_what_peft_gives_it_alone(kernels, architecture, monkeypatch):
    if kernels.dtype != torch.float32:
        pytest.skip("generation keeps float32 between its products")

    def new():
        return model(architecture, **SUPPORTED[architecture])

    monkeypatch.setattr(transformer, "kernels_for", lambda *_: kernels)
    monkeypatch.setattr(scheduler, "MAX_NUM_SEQS", 3)
    monkeypatch.setattr(scheduler, "MAX_PREFILL_TOKENS", 25)
    a, b, warmup = (random_adapter(new(), seed, rank) for seed, rank in ((1, 2), (2, 2), (3, 3)))
    rows = [[(a, 1.0)], [], [(a, 0.5), (b, 2.0)], [(b, 1.0)]]
    ours = ModelRunner(new(), CHAT, warmup, int8=True)
    assert ours.int8
    prompts = [
        prompt("Why " * (1 + n * n), 6 - n, [(ours.load(each), weight) for each, weight in row])
        for n, row in enumerate(rows)
    ]
    for row, seq in zip(rows, complete(ours, prompts), strict=True):
        merged = with_peft(new(), compose(*zip(*row, (warmup, 1.0), strict=True)))
        # Random weights leave near ties, so PEFT scores our tokens in place of choosing its own.
        logits_tv = merged(torch.tensor([seq.tokens])).logits[0, len(seq.prompt.tokens) - 1 : -1]
        logprobs_tv = logits_tv.detach().log_softmax(-1)
        chosen_t = logprobs_tv[range(len(logits_tv)), seq.output_tokens]
        assert seq.truncated
        assert (logprobs_tv.amax(1) - chosen_t).max() < 0.1
        assert seq.logprob == pytest.approx(chosen_t.sum().item(), abs=0.2)
    assert ours.kv_cache.in_use == 0


def test_a_reply_is_the_same_to_the_last_bit_whatever_shares_its_passes(monkeypatch):
    runner = ModelRunner(model(), CHAT, None, int8=True)
    own, other = (runner.load(random_adapter(model(), seed, 3)) for seed in (1, 2))
    (alone,) = complete(runner, [prompt("Why is the lamp lit?", 9, [(own, 1.0)])])
    monkeypatch.setattr(scheduler, "MAX_PREFILL_TOKENS", 7)
    monkeypatch.setattr(transformer, "_PRODUCTS_PER_THREAD", 1)
    mates = [prompt("Who?", 9, [(other, gain)]) for gain in (1.0, math.inf)]
    *_, beside = complete(runner, [*mates, alone.prompt])
    assert (beside.output_tokens, beside.logprob) == (alone.output_tokens, alone.logprob)


def test_a_prompt_may_outgrow_the_cache_and_end_a_pass_without_logits():
    long = Prompt([n % 300 + 3 for n in range(1100)], [[]], 1)
    (seq,) = complete(ModelRunner(model(), CHAT, None, int8=True), [long])
    _, chance = greedy([model()], [1], long.tokens, 1)
    assert seq.logprob == pytest.approx(math.log(chance), abs=0.1)


@pytest.mark.parametrize(
    ("precision", "architecture", "settings", "expected"),
    [
        ("auto", "llama", {}, True),
        ("float32", "llama", {}, False),
        ("bfloat16", "llama", {}, False),
        ("auto", "qwen3", {}, False),
        ("auto", "mistral", {"sliding_window": 9}, False),
        ("auto", "llama", {"hidden_act": "gelu"}, False),
        ("auto", "llama", {"head_dim": 16}, False),
        ("auto", "llama", {"vocab_size": 321}, False),
    ],
)
def test_only_auto_uses_int8_and_only_for_a_model_that_the_kernels_compute(
    precision, architecture, settings, expected, tmp_path
):
    folder = tiny.save(model(architecture, **settings), tmp_path)
    runner = ModelRunner.from_folder(folder, precision, None)
    assert bool(runner.int8) == expected
    row = [(runner.load(random_adapter(model(architecture, **settings), 1)), 1.0)]
    (seq,) = complete(runner, [prompt("Why?", 1, row)])
    logprob_t, _, _ = analyze(runner, seq.tokens, row)  # which always runs transformers' model
    assert seq.logprob == pytest.approx(logprob_t[-1], abs=0.2)


def test_without_kernels_auto_runs_transformers_model(monkeypatch):
    monkeypatch.setattr(transformer, "kernels_for", lambda *_: None)
    (seq,) = complete(ModelRunner(model(), CHAT, None, int8=True), [prompt("Why?")])
    assert seq.output_tokens == greedy([model()], [1], seq.prompt.tokens)[0]


def test_a_small_pass_takes_one_thread_and_gives_the_others_back():
    int8, before = ModelRunner(model(), CHAT, None, int8=True).int8, torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        for tokens, expected in ((1, 1), (10**9, 3)):
            with int8.threads(tokens):
                assert torch.get_num_threads() == expected
            assert torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(before)
