import os
import sys
from functools import partial

import pytest
import torch
from torch.nn.functional import gelu
from torch.nn.functional import scaled_dot_product_attention as sdpa
from transformers.models.llama.modeling_llama import LlamaRMSNorm

from lorakiln.models.hardware import prefers_int8
from lorakiln.models.ops.fused import fuse_layers, token_losses
from lorakiln.models.ops.int8 import Int8Matrix
from lorakiln.models.ops.lora import LoRAOps, NativeLoRAOps, lora_linear
from lorakiln.models.ops.native import Kernels, kernels_for
from lorakiln.models.ops.ragged import TreeAttention
from lorakiln.models.t5 import T5Decoder
from lorakiln.training.model import PackedModel
from lorakiln.training.packing import pack
from tests import tiny
from tests.augmentation.test_backends import encoder_decoder
from tests.tiny import ARCHITECTURES
from tests.training.test_trainer import CHAT, dataset, recipe

CPU = torch.device("cpu")
FLAGS = torch.cpu.get_capabilities()
pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not FLAGS.get("avx2"), reason="the kernels are for Linux on x86"
)
# Each kind of CPU that has code of its own, if this one can run it.
TARGETS = [("native", torch.float32), ("native", torch.bfloat16)]
TARGETS += [("haswell", torch.float32), ("haswell", torch.bfloat16)]
TARGETS += [("haswell -mavxvnni", torch.float32)] * bool(FLAGS.get("avx_vnni"))


@pytest.fixture(scope="module", params=TARGETS, ids=str)
def kernels(request):
    target, dtype = request.param
    return Kernels(dtype, f"{target} {os.environ.get('SANITIZER_FLAGS', '')}")  # `make sanitize`


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def assert_like(kernels, ours, exact):
    for mine, theirs in zip(ours, exact, strict=True):
        assert mine.dtype == kernels.dtype
        limit = 1e-5 if kernels.dtype == torch.float32 else 0.02
        assert (mine - theirs).abs().max() <= limit * theirs.abs().max()


def with_gradients(function, inputs, dtype):
    inputs = [each.to(dtype).requires_grad_() for each in map(torch.clone, inputs)]
    output = function(*inputs)
    weights = torch.arange(output.numel(), dtype=torch.float32).sin().view(output.shape).to(dtype)
    return output, *torch.autograd.grad(output, inputs, weights)


def error(ours, exact):
    return ((ours.float() - exact).norm(dim=-1) / exact.norm(dim=-1)).max()


@pytest.mark.parametrize(("rows", "outputs"), [(30, 16), (41, 96), (397, 208)])
def test_a_product_is_close_despite_large_channels_and_tokens_and_ignores_other_rows(
    kernels, rows, outputs
):
    dtype, channels = kernels.dtype, torch.ones(272).index_fill_(0, torch.tensor([3, 77]), 60)
    weight, bias = torch.randn(outputs, 272) / channels, torch.randn(outputs)
    x = torch.randn(rows, 272) * channels * torch.logspace(-6, 6, rows)[:, None]
    x[0] = 0
    product = Int8Matrix(kernels, weight, bias, torch.randn(30, 272) * channels)
    assert error(ours := product(x.to(dtype)), x @ weight.T + bias) < 0.1
    assert torch.equal(product(x[25:26].to(dtype)), ours[25:26])


def test_the_largest_inputs_and_weights_do_not_saturate(kernels):
    ones = torch.ones(16, 512)
    product = Int8Matrix(kernels, ones, None, ones)
    assert error(product(ones.to(kernels.dtype)), ones @ ones.T) < 1e-3


@pytest.mark.parametrize("inputs", [48, 96])
def test_inputs_that_equal_the_weights_do_not_overflow(kernels, inputs):
    """That is when a sum is largest, whichever of a row's places are filled."""
    filled = torch.rand(400, inputs) < torch.linspace(0.1, 1, 400)[:, None]
    weight = filled * torch.randn(400, inputs).sign()
    weight[:, 0] = 1
    product = Int8Matrix(kernels, weight, None, weight)
    ours, exact = product(weight.to(kernels.dtype)), weight @ weight.T
    assert ((ours - exact).abs().amax(1) / exact.diag()).max() < 0.05


@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_a_value_that_is_not_finite_is_not_hidden_by_rounding(kernels, bad):
    x = torch.randn(2, 64, dtype=kernels.dtype)
    product = Int8Matrix(kernels, torch.randn(16, 64), None, x)
    x[0, 5] = bad
    assert product(x).isfinite().all(1).tolist() == [False, True]


@pytest.mark.parametrize("components", [1, 4, 11])
def test_the_lora_product_and_its_gradients_are_torchs(kernels, components):
    base = torch.nn.Linear(32, 48).requires_grad_(False)
    gains = torch.randn(3, 7, components) * (torch.rand(3, 7, components) < 0.3)
    inputs = torch.randn(1, 21, 32), torch.randn(3, components, 32 + 48)

    def product(ops, x, factors):
        a, b = factors.split([32, 48], dim=2)
        return lora_linear(ops, x, base.to(x.dtype), a, b, gains.to(x.dtype))

    exact = with_gradients(partial(product, LoRAOps()), inputs, torch.float32)
    ours = with_gradients(partial(product, NativeLoRAOps(kernels)), inputs, kernels.dtype)
    assert_like(kernels, ours, exact)


@pytest.mark.parametrize(("size", "window"), [(16, None), (64, None), (80, 5)])
def test_attention_in_trees_and_its_gradients_are_torchs(kernels, size, window):
    trees = dataset(4, 1).round(0, recipe())[:3]
    blocks = pack([step.trees for step in trees], [0, 1, 2], CPU).blocks
    token, position = torch.arange(len(blocks.end_t)), blocks.positions_t
    sees = (token <= token[:, None]) & (token[:, None] < blocks.end_t)
    sees &= position[:, None] - position < (window or len(token))
    inputs = [torch.randn(len(token), heads, size) for heads in (6, 2, 2)]

    def plain(*qkv):
        by_head = (each.transpose(0, 1) for each in qkv)
        return sdpa(*by_head, sees, scale=0.1, enable_gqa=True).transpose(0, 1)

    ours = partial(TreeAttention.apply, kernels, *blocks.key_lists(window), 0.1)
    exact = with_gradients(plain, inputs, torch.float32)
    assert_like(kernels, with_gradients(ours, inputs, kernels.dtype), exact)


def test_the_norm_its_gradient_and_the_gated_activation_are_torchs(kernels):
    x, norm = 4 * torch.randn(5, 96), LlamaRMSNorm(96).requires_grad_(False)
    norm.weight.normal_()
    exact = with_gradients(norm, [x], torch.float32)
    fuse_layers(model := torch.nn.Sequential(norm).to(kernels.dtype), kernels)
    assert_like(kernels, with_gradients(model, [x], kernels.dtype), exact)
    y = torch.empty(5, 48, dtype=kernels.dtype)
    kernels("gated_gelu", y, x.to(kernels.dtype), 5, 48)
    assert_like(kernels, [y], [gelu(x[:, :48], approximate="tanh") * x[:, 48:]])


def test_without_gcc_training_is_in_floats_and_says_so(monkeypatch, tmp_path, caplog):
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("lorakiln.training.model.kernels_for", kernels_for.__wrapped__)
    assert PackedModel(tiny.causal_model(), None, range(3, 30)).device.precision == "float32"
    assert "can't compile" in caplog.text


def test_a_cache_that_cannot_be_written_does_no_harm(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path / "file"))
    assert Kernels(torch.float32, "haswell").int8_is_narrow


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_in_torchs_layers_gradients_are_close_and_a_check_of_recall_is_exact(architecture):
    row = pack([step.trees for step in dataset(4, 1).round(0, recipe())[:3]], [0, 1, 2], CPU)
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
    kernels, calibrations = kernels_for(CPU, torch.float32), (None, tuple(range(3, 60)))
    exact, ours = (T5Decoder(encoder_decoder("flan"), kernels, each) for each in calibrations)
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
