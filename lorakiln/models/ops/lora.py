"""Computes a projection with many adapters, where each token has its own gains.

The row of tokens is cut into c chunks of t tokens, and each chunk has its own k rank-one
components. So the cost follows the adapters that a chunk has, not all those of the pass.
"""

from typing import Any

import torch
from torch import Tensor, nn

from lorakiln.models.ops.int8 import Int8Linear
from lorakiln.models.ops.native import Kernels


class LoRAOps:
    """Computes LoRA's products in torch. x and y are [c, t, width], and factors [c, k, width]."""

    def shrink(self, x_cti: Tensor, factors_cki: Tensor, gains_ctk: Tensor) -> Tensor:
        return torch.bmm(x_cti, factors_cki.mT).mul_(gains_ctk)

    def expand_into(self, y_cto: Tensor, hidden_ctk: Tensor, factors_cko: Tensor) -> None:
        y_cto.baddbmm_(hidden_ctk, factors_cko)

    def gradient(self, hidden_ctk: Tensor, x_cti: Tensor) -> Tensor:
        return torch.bmm(hidden_ctk.mT, x_cti)


class NativeLoRAOps(LoRAOps):
    """Computes the same products with the CPU kernels, with the hidden values in float32."""

    def __init__(self, kernels: Kernels) -> None:
        self._kernels = kernels

    def shrink(self, x_cti: Tensor, factors_cki: Tensor, gains_ctk: Tensor) -> Tensor:
        hidden_ctk = x_cti.new_empty(gains_ctk.shape, dtype=torch.float32)
        self._kernels(
            "lora_shrink",
            *(hidden_ctk, x_cti.contiguous(), *self._rows(factors_cki)),
            *(gains_ctk.float().contiguous(), *gains_ctk.shape, x_cti.shape[2]),
        )
        return hidden_ctk

    def expand_into(self, y_cto: Tensor, hidden_ctk: Tensor, factors_cko: Tensor) -> None:
        sizes = *hidden_ctk.shape, y_cto.shape[2]
        self._kernels("lora_expand", y_cto, hidden_ctk, *self._rows(factors_cko), *sizes)

    def gradient(self, hidden_ctk: Tensor, x_cti: Tensor) -> Tensor:
        (chunks, tokens, components), width = hidden_ctk.shape, x_cti.shape[2]
        gradient_cki = x_cti.new_empty(chunks, components, width)
        sizes = chunks, tokens, components, width
        self._kernels("lora_gradient", gradient_cki, hidden_ctk, x_cti.contiguous(), *sizes)
        return gradient_cki

    def _rows(self, factors_cki: Tensor) -> tuple[Tensor, int]:
        """Returns the factors as rows with their stride, without copying them."""
        rows_ni = factors_cki.flatten(0, 1)
        return rows_ni, rows_ni.stride(0)


def lora_linear(
    ops: LoRAOps, x: Tensor, base: nn.Module, a_cki: Tensor, b_cko: Tensor, gains_ctk: Tensor
) -> Tensor:
    """Computes y = W x + Bᵀ (gains * A x), where x is [1, c * t, i]."""
    if torch.compiler.is_compiling():  # where the sum joins the next kernel, as none in place can
        hidden_ctk = x.reshape(*gains_ctk.shape[:2], -1) @ a_cki.mT * gains_ctk
        return base(x) + (hidden_ctk @ b_cko).view(*x.shape[:-1], -1)
    in_int8 = isinstance(base, Int8Linear) and torch.is_grad_enabled()
    return _LoRAProduct.apply(ops, base, in_int8, x, a_cki, b_cko, gains_ctk)


class _LoRAProduct(torch.autograd.Function):
    """Computes the LoRA product and its gradients explicitly, so that each sum is in place."""

    @staticmethod
    def forward(ctx: Any, ops: LoRAOps, base: Any, in_int8: bool, *tensors: Tensor) -> Any:
        x, a_cki, b_cko, gains_ctk = tensors
        chunked = (*gains_ctk.shape[:2], -1)
        x_cti = x.reshape(chunked)
        hidden_ctk = ops.shrink(x_cti, a_cki, gains_ctk)
        y = base.product(x) if in_int8 else nn.functional.linear(x, base.weight, base.bias)
        ops.expand_into(y.view(chunked), hidden_ctk, b_cko)
        ctx.ops, ctx.base, ctx.in_int8 = ops, base, in_int8
        ctx.save_for_backward(a_cki, b_cko, gains_ctk, x_cti, hidden_ctk)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Any:
        ops, (a_cki, b_cko, gains_ctk, x_cti, hidden_ctk) = ctx.ops, ctx.saved_tensors
        dy_cto, dx = dy.reshape(*gains_ctk.shape[:2], -1), None
        dhidden_ctk = ops.shrink(dy_cto, b_cko, gains_ctk)
        if ctx.needs_input_grad[3]:  # nothing below the first adapter needs a gradient
            dx = ctx.base.input_gradient(dy) if ctx.in_int8 else dy @ ctx.base.weight
            ops.expand_into(dx.view_as(x_cti), dhidden_ctk, a_cki)
        da_cki, db_cko = ops.gradient(dhidden_ctk, x_cti), ops.gradient(hidden_ctk, dy_cto)
        return None, None, None, dx, da_cki, db_cko, None
