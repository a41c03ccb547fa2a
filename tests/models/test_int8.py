import pytest
import torch

from lorakiln.augmentation.backends.t5 import T5Decoder
from lorakiln.models.hardware import prefers_int8
from lorakiln.models.kernels import token_losses
from lorakiln.models.ops.int8 import Int8Matrix
from lorakiln.training.model import PackedModel
from lorakiln.training.packing import pack
from tests import tiny
from tests.augmentation.test_backends import encoder_decoder
from tests.tiny import ARCHITECTURES
from tests.training.test_trainer import CHAT, curriculum, recipe

CPU = torch.device("cpu")
pytestmark = pytest.mark.skipif(
    not torch.cpu.get_capabilities().get("avx2"), reason="int8 is for x86"
)


def error(ours, exact):
    return ((ours.float() - exact).norm(dim=-1) / exact.norm(dim=-1)).max()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_product_is_close_despite_large_channels_and_tokens_and_ignores_other_rows(dtype):
    torch.manual_seed(0)
    channels = torch.ones(256).index_fill_(0, torch.tensor([3, 77]), 60)
    weight, bias = torch.randn(96, 256) / channels, torch.randn(96)
    x = torch.randn(40, 256) * channels * torch.logspace(-6, 6, 40)[:, None]
    x[0] = 0
    product = Int8Matrix(weight, bias.to(dtype), (torch.randn(30, 256) * channels).to(dtype))
    ours = product(x.to(dtype))
    assert ours.dtype == dtype
    assert error(ours, x @ weight.T + bias) < 0.06
    torch.testing.assert_close(product(x[25:26].to(dtype)), ours[25:26])


def test_the_largest_inputs_and_weights_do_not_saturate():
    ones = torch.ones(8, 512)
    assert error(Int8Matrix(ones, None, ones)(ones), ones @ ones.T) < 1e-3


@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_a_value_that_is_not_finite_is_not_hidden_by_rounding(bad):
    x = torch.randn(2, 64)
    product = Int8Matrix(torch.randn(8, 64), None, x)
    x[0, 5] = bad
    assert product(x).isfinite().all(1).tolist() == [False, True]


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_gradients_are_close_and_a_check_of_recall_is_exact(architecture):
    row = pack([step.trees for step in curriculum(4, 1).round(0, recipe())[:3]], [0, 1, 2], CPU)
    gradients, logits = [], []
    for calibration in (None, CHAT.text("Calibrate on any ordinary text, of a few words.")):
        base = tiny.causal_model(
            architecture, initializer_range=0.05, **ARCHITECTURES[architecture]
        )
        adapters = [tiny.random_adapter(base, seed) for seed in range(3)]
        model = PackedModel(base, None, calibration)
        weights = torch.stack(list(map(model.layout.from_adapter, adapters))).requires_grad_()
        loss = token_losses(model.logits(weights, 2, row), row.targets_l).sum()
        gradients.append(torch.autograd.grad(loss, weights)[0].flatten(1))
        with torch.no_grad():
            logits.append(model.logits(weights, 2, row))
    assert model.device.precision == "int8"
    assert 1e-3 < error(gradients[1], gradients[0]) < 0.15
    torch.testing.assert_close(logits[1], logits[0])


@torch.inference_mode()
def test_t5_is_close_in_int8():
    prompts = [(5, 6, 7), (9, 8, 7, 6, 5)]
    exact, ours = (T5Decoder(encoder_decoder("flan"), each) for each in (None, tuple(range(3, 60))))
    assert 1e-3 < error(ours.prefill(prompts), exact.prefill(prompts)) < 0.15
    assert error(ours.decode([1, 1], [4, 5]), exact.decode([1, 1], [4, 5])) < 0.15


@pytest.mark.parametrize(
    ("precision", "device", "flags", "chosen"),
    [
        ("auto", "cpu", {"avx2": True}, True),
        ("auto", "cpu", {"avx2": True, "avx512_bf16": True}, True),
        ("auto", "cpu", {"avx2": True, "amx_bf16": True}, False),
        ("auto", "cpu", {"neon": True}, False),
        ("auto", "cuda", {"avx2": True}, False),
        ("float32", "cpu", {"avx2": True}, False),
    ],
)
def test_int8_is_chosen_only_where_it_pays(monkeypatch, precision, device, flags, chosen):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: flags)
    assert prefers_int8(precision, torch.device(device)) == chosen
