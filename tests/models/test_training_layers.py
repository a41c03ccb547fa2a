"""The kernels' whole training pass, against torch's. `make sanitize` runs this too."""

from copy import deepcopy
from unittest.mock import patch

import pytest
import torch
from torch.nn.functional import cross_entropy

from lorakiln.models.ops.training_layers import _HeadLoss
from lorakiln.training.model import PackedModel
from lorakiln.training.packing import pack
from tests import tiny
from tests.models.test_native import CPU, _seeded, error, kernels, pytestmark  # noqa: F401
from tests.training.test_trainer import CHAT, dataset, recipe

# ruff: noqa: F811

BATCHES = [step.trees for step in dataset(6, 1).round(0, recipe())[:4]]
SLOTS = [2, 0, 1, 0]


def in_layers(kernels, base, warmup=None):
    with patch("lorakiln.training.model.kernels_for", return_value=kernels):
        calibration = CHAT.text("Calibrate on any ordinary text, of a few words.")
        model = PackedModel(deepcopy(base).to(kernels.dtype), warmup, calibration)
    assert model._layers
    return model


def losses_and_gradient(model, weights, batches=BATCHES, slots=SLOTS):
    weights = weights.clone().requires_grad_()
    losses = model.losses(weights, 2, pack(batches, slots, CPU))
    return losses.detach(), torch.autograd.grad(losses.sum(), weights)[0]


def llama(architecture="llama", **changes):
    sizes = {"head_dim": 32, "num_hidden_layers": 3, "initializer_range": 0.07}
    base = tiny.causal_model(architecture, **sizes | changes)
    for name, weight in base.named_parameters():
        if "norm" in name or "bias" in name:
            weight.data += 0.3 * torch.randn_like(weight)
    return base


def random_weights(model, rank):
    return 0.03 * torch.randn(3, rank, model.layout.width)


@pytest.mark.parametrize(
    ("architecture", "rank", "warms_up"),
    [("llama", 4, False), ("qwen2", 1, True), ("llama", 7, True)],
)
def test_losses_and_each_factors_gradient_are_torchs(kernels, architecture, rank, warms_up):
    base = llama(architecture)
    warmup = tiny.random_adapter(base, 9) if warms_up else None
    ours, exact = in_layers(kernels, base, warmup), PackedModel(base, warmup)
    weights = random_weights(exact, rank)
    found, expected = (losses_and_gradient(model, weights) for model in (ours, exact))
    assert error(found[0], expected[0]) < 0.01
    with torch.no_grad():
        logits = [model.logits(weights, 2, pack(BATCHES, SLOTS, CPU)) for model in (ours, exact)]
    assert error(*(each.flatten() for each in logits)) < 0.08
    for pair in zip(*(exact.layout.split(each[1]) for each in (found, expected)), strict=True):
        for mine, theirs in zip(*pair, strict=True):
            assert error(mine.flatten(), theirs.flatten()) < 0.13


def test_batch_mates_and_threads_change_no_bit(kernels):
    weights = random_weights(model := in_layers(kernels, llama()), 4)
    _, together = losses_and_gradient(model, weights)
    with kernels.threads(1):
        _, alone = losses_and_gradient(model, weights, BATCHES[2:3], [1])
    assert torch.equal(alone[1], together[1])
    assert alone.flatten(1).any(1).tolist() == [False, True, False]


def test_a_weight_that_is_not_finite_shows_in_its_own_losses_alone(kernels):
    weights = random_weights(model := in_layers(kernels, llama()), 2)
    weights[2, 0, 0] = torch.nan
    losses, gradient = losses_and_gradient(model, weights)
    own = len(BATCHES[0].targets_l)
    assert losses[:own].isnan().all()
    assert losses[own:].isfinite().all()
    assert gradient[:2].isfinite().all()


def test_a_slot_without_an_adapter_is_refused(kernels):
    weights = random_weights(model := in_layers(kernels, llama()), 2)
    with pytest.raises(ValueError, match="slot"):
        losses_and_gradient(model, weights[:2])


@pytest.mark.parametrize("lead", [-40, 0, 12, 25], ids="the target leads by {}".format)
def test_the_heads_loss_is_exact_and_its_gradient_keeps_the_unlikely_tokens(kernels, lead):
    head = (torch.randn(8000, 32) + 3).to(kernels.dtype)
    head[:4000, :16] += 2
    logits, targets = torch.randn(5, 8000), torch.tensor([0, 15, 16, 4321, 7999])
    logits[:, :4000] -= 1  # each of these has far less than a quantum
    logits[:, 5000] += 8
    logits[range(5), targets] += lead
    logits = logits.to(kernels.dtype)
    exact = logits.double().requires_grad_()
    expected = cross_entropy(exact, targets, reduction="none")
    x = torch.zeros(5, 32, requires_grad=True)
    losses = _HeadLoss.apply(kernels, x, logits, head, targets)
    torch.testing.assert_close(losses.double(), expected, rtol=0.01, atol=0)
    gradient = torch.autograd.grad(expected.sum(), exact)[0] @ head.double()
    assert error(torch.autograd.grad(losses.sum(), x)[0], gradient) < 0.05
    with pytest.raises(ValueError, match="vocabulary"):
        _HeadLoss.apply(kernels, x, logits, head, targets + 1)
