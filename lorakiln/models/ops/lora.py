"""The product of a projection with many adapters, where each token has its own gates.

The row of tokens is cut into c chunks of t tokens, and each chunk has its own k rank-one
components. So the cost follows the adapters that a chunk has, not all those of the pass.
"""

from typing import Any

import torch
from torch import Tensor, nn

from lorakiln.models.ops.int8 import Int8Linear


def lora_linear(
    x: Tensor, base: nn.Module, a_cki: Tensor, b_cko: Tensor, gates_ctk: Tensor
) -> Tensor:
    """y = W x + Bᵀ (gates * A x), where x is [1, c * t, i]."""
    in_int8 = isinstance(base, Int8Linear) and torch.is_grad_enabled()
    return _LoRAProduct.apply(x, base, in_int8, a_cki, b_cko, gates_ctk)


class _LoRAProduct(torch.autograd.Function):
    """Written out, so that each sum is made in place."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        base: Any,
        in_int8: bool,
        a_cki: Tensor,
        b_cko: Tensor,
        gates_ctk: Tensor,
    ) -> Any:
        chunked = (*gates_ctk.shape[:2], -1)
        x_cti = x.reshape(chunked)
        hidden_ctk = torch.bmm(x_cti, a_cki.mT).mul_(gates_ctk)
        y = base.product(x) if in_int8 else nn.functional.linear(x, base.weight, base.bias)
        y.view(chunked).baddbmm_(hidden_ctk, b_cko)
        ctx.base, ctx.in_int8 = base, in_int8
        ctx.save_for_backward(a_cki, b_cko, gates_ctk, x_cti, hidden_ctk)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Any:
        a_cki, b_cko, gates_ctk, x_cti, hidden_ctk = ctx.saved_tensors
        dy_cto, dx = dy.reshape(*gates_ctk.shape[:2], -1), None
        dhidden_ctk = torch.bmm(dy_cto, b_cko.mT).mul_(gates_ctk)
        if ctx.needs_input_grad[0]:  # nothing below the first adapter needs a gradient
            dx = ctx.base.input_gradient(dy) if ctx.in_int8 else dy @ ctx.base.weight
            dx.view_as(x_cti).baddbmm_(dhidden_ctk, a_cki)
        da_cki, db_cko = torch.bmm(dhidden_ctk.mT, x_cti), torch.bmm(hidden_ctk.mT, dy_cto)
        return dx, None, None, da_cki, db_cko, None
