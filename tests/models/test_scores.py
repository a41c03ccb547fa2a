"""Attention in bfloat16 against float64, where raw q.k is as large as in Qwen2.5's first layer."""

import sys

import pytest
import torch
from transformers import AttentionInterface

from lorakiln.experiments.tracing import analyze
from lorakiln.generation.model_runner import ModelRunner
from lorakiln.models.chat import Sample
from lorakiln.models.decoding import CachedDecoder
from lorakiln.models.loading import load_language_model
from lorakiln.training.model import PackedModel
from lorakiln.training.packing import as_trees, pack
from tests import tiny
from tests.augmentation.test_backends import encoder_decoder
from tests.training.test_trainer import shapes  # noqa: F401

LARGE = 512
"""Every query and key has this in one channel, which adds 262,144 to each score."""
TOKENS = list(range(3, 43))
SETTINGS = {
    "qwen2": {},
    "gemma2": {"attention_bias": True, "attn_logit_softcapping": 2e5, "query_pre_attn_scalar": 16},
}


@pytest.fixture(params=SETTINGS)
def folder(request, tmp_path):
    # At this theta, a head's channels 7 and 15 aren't rotated.
    rope = {"rope_type": "default", "rope_theta": 1e30}
    model = tiny.causal_model(request.param, rope_parameters=rope, **SETTINGS[request.param])
    for layer in model.requires_grad_(False).model.layers:
        for projection in (layer.self_attn.q_proj, layer.self_attn.k_proj):
            projection.weight[7::8], projection.bias[7::16] = 0, LARGE
    return tiny.save(model.bfloat16(), tmp_path)


def exact(folder):
    return load_language_model(folder, "float32").double()


def assert_near(ours, theirs, share=0.1):
    assert (ours.double() - theirs).norm() < share * theirs.norm()


def test_answering_has_the_logprobs_of_float64(folder):
    logprobs, _, _ = analyze(ModelRunner.from_folder(folder, "bfloat16", None), TOKENS, [])
    theirs = exact(folder)(torch.tensor([TOKENS])).logits[0].log_softmax(-1)
    assert_near(torch.tensor(logprobs[1:]), theirs[range(len(TOKENS) - 1), TOKENS[1:]], 0.02)


@pytest.mark.usefixtures("shapes")
def test_training_has_the_logits_and_gradients_of_float64(folder):
    adapter, model = tiny.random_adapter(exact(folder), 0), load_language_model(folder, "bfloat16")
    row, ours = pack([as_trees([Sample((*TOKENS, 0), 1)])], [0], model.device), PackedModel(model)
    weights = ours.layout.from_adapter(adapter)[None].to(model.device).requires_grad_()
    logits = ours.logits(weights, adapter.scale, row)[: len(TOKENS)]
    peft = tiny.with_peft(exact(folder), adapter).double()
    theirs = peft(torch.tensor([TOKENS], device=model.device)).logits[0]
    assert_near(logits, theirs)
    for each in (logits, theirs):
        each.float().log_softmax(-1)[:, 5].sum().backward()
    pieces = [p.grad for p in peft.parameters() if p.requires_grad]
    halves = [grad.T if n % 2 else grad for n, grad in enumerate(pieces)]
    assert_near(weights.grad[0], torch.cat(halves, dim=1), 0.3)


@torch.inference_mode()
def test_a_causal_augmenter_has_the_logits_of_float64(folder):
    ours, plain = CachedDecoder(load_language_model(folder, "bfloat16")), exact(folder)
    prompts = [tuple(TOKENS), tuple(TOKENS[9:])]
    theirs = torch.stack([plain(torch.tensor([[*p, 5]])).logits[0, -2:] for p in prompts])
    assert_near(ours.prefill(prompts), theirs[:, 0])
    assert_near(ours.decode([0, 1], [5, 5]), theirs[:, 1])


@pytest.mark.parametrize("kind", ["flan", "mt5"])
@torch.inference_mode()
def test_a_sequence_to_sequence_model_attends_as_in_float64(kind, tmp_path):
    model = load_language_model(tiny.save(encoder_decoder(kind), tmp_path), "bfloat16")
    layer = model.encoder.block[0].layer[0].SelfAttention
    eager = sys.modules[type(layer).__module__].eager_attention_forward
    ours = AttentionInterface().get_interface(layer.config._attn_implementation, eager)
    qkv, bias = torch.randn(3, 1, 2, 9, 16).bfloat16(), layer.compute_bias(9, 9).cpu()
    qkv[:2, ..., 0] = LARGE
    theirs, _ = eager(layer, *qkv.double(), None, scaling=1, position_bias=bias.double())
    assert_near(ours(layer, *qkv, None, scaling=1, position_bias=bias)[0], theirs, 0.02)
    prompts = [tuple(TOKENS), tuple(TOKENS[30:])]  # with padding, and so with masks
    assert_near(*(CachedDecoder(each).prefill(prompts) for each in (model, exact(tmp_path))))
