"""The boundary of the C kernels. `make sanitize` runs this under AddressSanitizer and UBSan."""

from contextlib import contextmanager
from functools import partial
from itertools import product

import numpy as np
import pytest
import torch

from lorakiln.models.lora import AdapterLayout
from lorakiln.models.ops.int8 import Int8Matrix
from lorakiln.models.ops.kv_cache import KVCache
from lorakiln.models.ops.lora import LoRAOps, NativeLoRAOps, lora_linear
from lorakiln.models.ops.operands import OPERANDS
from lorakiln.models.ops.ragged import KeyLists, PositionBias, TreeAttention, ragged_attention
from lorakiln.models.ops.transformer import Int8Transformer
from tests import tiny
from tests.models.test_native import (  # noqa: F401
    _seeded,
    assert_like,
    error,
    kernels,
    pytestmark,
    with_gradients,
)
from tests.models.test_training_layers import in_layers, losses_and_gradient

# ruff: noqa: F811


def chain(count):
    """The lists and bounds of one tree without branches."""
    lists = KeyLists.of_trees(np.arange(count), np.full(count, count), None)
    return lists, torch.tensor([0, count])


def lora(ops, gains, x, factors):
    inputs = x.shape[-1]
    base = torch.nn.Linear(inputs, factors.shape[-1] - inputs, False, dtype=x.dtype)
    base.requires_grad_(False).weight.zero_()
    return lora_linear(ops, x, base, factors[..., :inputs], factors[..., inputs:], gains)


@contextmanager
def default_dtype(dtype):
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("default", [torch.float64, torch.bfloat16], ids=str)
def test_torchs_default_dtype_changes_no_result(kernels, default):
    x, factors, gains = torch.randn(1, 40, 32), torch.randn(1, 3, 64), torch.randn(1, 40, 3)
    weight, qkv = torch.randn(48, 32), torch.randn(3, 40, 2, 16)

    def results():
        attention = partial(TreeAttention.apply, kernels, *chain(40), 0.1)
        adapted = partial(lora, NativeLoRAOps(kernels), gains)
        return [
            Int8Matrix(kernels, weight, None, x)(x.to(kernels.dtype)),
            *with_gradients(adapted, (x, factors), kernels.dtype),
            *with_gradients(attention, qkv, kernels.dtype),
        ]

    expected = results()
    with default_dtype(default):
        torch.testing.assert_close(results(), expected, atol=0, rtol=0)


SPOILED = {
    "dtype": lambda tensor: tensor.half(),
    "device": lambda tensor: tensor.to("meta"),
    "strides": lambda tensor: torch.stack([tensor, tensor], -1)[..., 0],
    "size": lambda tensor: tensor.flatten()[:-1],
}


@pytest.mark.parametrize("spoil", SPOILED.values(), ids=SPOILED)
def test_each_tensor_of_each_kernel_is_checked(kernels, spoil, monkeypatch):
    calls, real = {}, type(kernels).__call__

    def recorded(self, name, *arguments):
        calls[name] = arguments
        return real(self, name, *arguments)

    x, y = torch.randn(2, 1, 6, 32, dtype=kernels.dtype)
    with monkeypatch.context() as patch:
        patch.setattr(type(kernels), "__call__", recorded)
        Int8Matrix(kernels, torch.randn(16, 32), None, x)(x)
        adapted = partial(lora, NativeLoRAOps(kernels), torch.ones(1, 6, 3))
        with_gradients(adapted, (x, torch.ones(1, 3, 64)), kernels.dtype)
        attention = partial(TreeAttention.apply, kernels, *chain(6), 0.1)
        with_gradients(attention, torch.ones(3, 6, 2, 16), kernels.dtype)
        ragged_attention(kernels, (x.view(6, 2, 16),) * 3, chain(6)[0])
        kernels("adam", *torch.ones(4, 2, 16), torch.ones(2, 6), 2, 16)
        kernels("rms_norm", y, x, x[0, 0], 0.1, 6, 32)
        kernels("rms_norm_backward", y, x, x, x[0, 0], 0.1, 6, 32)
        kernels("gated_gelu", y[0, :3], x, 3, 32)
        if kernels.dtype == torch.float32:
            model = tiny.causal_model(head_dim=32).requires_grad_(False)
            layers, tokens, cache = (
                Int8Transformer(kernels, model, range(8)),
                torch.arange(3),
                KVCache(),
            )
            adapters = torch.ones(2, AdapterLayout(model).width), torch.ones(3, 2)
            layers(tokens, tokens, cache, [(cache.allocate(3), 3)], *adapters)
            losses_and_gradient(in_layers(kernels, model), torch.ones(3, 2, len(adapters[0][0])))
            assert calls.keys() == OPERANDS.keys()
    for name, arguments in calls.items():
        for n in (n for n, each in enumerate(arguments) if torch.is_tensor(each)):
            with pytest.raises(ValueError, match=f"of the kernel {name} must be"):
                kernels(name, *arguments[:n], spoil(arguments[n]), *arguments[n + 1 :])


def test_attention_refuses_what_it_would_read_outside_of(kernels):
    q, (lists, _) = torch.ones(4, 2, 16, dtype=kernels.dtype), chain(4)
    wide, odd = q.repeat(1, 1, 17), q[..., :8].contiguous()
    attend = partial(ragged_attention, kernels)
    for mistake in (
        lambda: attend((q, q.half(), q), lists),
        lambda: attend((q, q, q.to("meta")), lists),
        lambda: attend((q, q, wide[..., :16]), lists),
        lambda: attend((q, q, q[:3]), lists),
        lambda: attend((q, q[:3], q[:3]), lists),
        lambda: attend((q[:3], q, q), lists),
        lambda: attend((q[:, :1], q, q), lists),
        lambda: attend((wide, wide, wide), lists),
        lambda: attend((odd, odd, odd), lists),
        lambda: attend((q, q, q), lists, bias=PositionBias(torch.ones(2, 4), [1] * 4)),
        lambda: attend((q, q, q), lists, bias=PositionBias(torch.ones(1, 4), [0] * 4)),
        lambda: TreeAttention.apply(kernels, lists, torch.tensor([0, 2, 4]), 1, q, q, q),
        lambda: TreeAttention.apply(kernels, lists, torch.tensor([0, 5]), 1, q, q, q),
        lambda: KeyLists.of([0, -1], [0], [2]),
        lambda: KeyLists.of([0, 1], [1], [2]),
        lambda: KeyLists(*np.ones((3, 2), np.int64)),
    ):
        with pytest.raises(ValueError, match=r"kernel|bias|key"):
            mistake()


def test_products_are_right_at_the_edges_of_tiles_and_groups(kernels):
    for rows, inputs, outputs in product((1, 3, 7, 127, 129, 193), (16, 48), (16, 48, 80, 528)):
        x, weight = torch.randn(rows, inputs), torch.randn(outputs, inputs)
        for fine, limit in ((False, 0.1), (True, 0.015)):
            ours = Int8Matrix(kernels, weight, None, weight, fine)
            assert error(ours(x.to(kernels.dtype)), x @ weight.T) < limit
            assert ours(x[:0].to(kernels.dtype)).shape == (0, outputs)
    for chunks, tokens, components, width in product((1, 3), (1, 5), (1, 3, 5), (16, 48)):
        gains = torch.rand(chunks, tokens, components) + 1
        inputs = torch.randn(1, chunks * tokens, width), torch.randn(chunks, components, width + 16)
        exact = with_gradients(partial(lora, LoRAOps(), gains), inputs, torch.float32)
        ours = with_gradients(partial(lora, NativeLoRAOps(kernels), gains), inputs, kernels.dtype)
        assert_like(kernels, ours, exact)


def test_a_second_digit_keeps_what_an_outlier_would_round_away(kernels):
    weight, x = torch.randn(32, 64).sign(), torch.randn(5, 64)
    weight[:, :2], x[:, :2] = 1, torch.tensor([100, -100])
    ours = Int8Matrix(kernels, weight, None, weight, fine=True)
    assert error(ours(x.to(kernels.dtype)), x @ weight.T) < 0.01


def test_attention_is_right_at_the_edges_of_vectors(kernels):
    def plain(q, k, v, bias=0):
        k, v = (each.repeat_interleave(3, 1) for each in (k, v))
        scores = torch.einsum("thd,shd->hts", q, k) * 0.1 + bias
        future = torch.ones_like(scores, dtype=torch.bool).triu(1)
        return torch.einsum("hts,shd->thd", scores.masked_fill(future, -torch.inf).softmax(-1), v)

    for count, size in product((1, 2, 7, 9, 16, 17, 33), (16, 64, 256)):
        qkv, (lists, bounds) = [torch.randn(count, n, size) for n in (3, 1, 1)], chain(count)
        attention = partial(TreeAttention.apply, kernels, lists, bounds, 0.1)
        ours = with_gradients(attention, qkv, kernels.dtype)
        assert_like(kernels, ours, with_gradients(plain, qkv, torch.float32))
        table, own = torch.randn(3, count), tuple(each.to(kernels.dtype) for each in qkv)
        biased = ragged_attention(kernels, own, lists, 0.1, PositionBias(table, [0] * count))
        assert_like(kernels, [biased], [plain(*qkv, table[:, None])])


def test_any_bit_pattern_passes_through_the_kernels_and_a_nan_stays_one(kernels):
    edges = [0, -1, 2**31 - 1, -(2**31), 0x7F800000, 0x7F7FFFFF, 0x7FFF8000, 1]
    floats = torch.tensor(edges * 4, dtype=torch.int32).view(torch.float32)
    x, y = floats.to(kernels.dtype), torch.zeros(1, 1, 16, dtype=kernels.dtype)
    for value in floats[:8]:
        NativeLoRAOps(kernels).expand_into(y.zero_(), value.view(1, 1, 1), torch.ones_like(y))
        torch.testing.assert_close(y[0, 0, 0], value.to(kernels.dtype), equal_nan=True)
    kernels("gated_gelu", y, x, 1, 16)
    assert y.isnan()[0, 0, floats[:16].isnan()].all()
    assert Int8Matrix(kernels, torch.ones(16, 32), None, torch.ones(1, 32))(x[None]).isnan().all()
    qkv = (x.view(2, 1, 16),) * 3
    assert ragged_attention(kernels, qkv, chain(2)[0]).isnan().all()
