"""Multiplies by a frozen matrix in int8, on an x86 CPU.

Each token has its own scale, so a result doesn't depend on the rest of the batch.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from lorakiln.models.ops.native import Kernels
from lorakiln.models.ops.operands import SPARE_ROWS

CALIBRATION_TEXT = (
    "Why did the senate pass the budget in March 1987, and who voted against it? Glaciers carved "
    "the valley of the Upper Teme during the last ice age; today it holds 3,400 farms. To rebuild "
    'the index, run `make all` twice. "Owls hunt at night," wrote Dr. Ana Silva (1902-1975).'
)
"""This text shows which channels are outliers. Any would do, but a fixed one keeps bakes alike."""
_ZERO_POINT = 128
"""The kernel adds this to each input, since x86 multiplies unsigned bytes by signed ones."""


class Int8Matrix:
    """Computes x Wᵀ + b.

    A few channels of x are many times larger than the rest, which would round to nothing beside
    them. As in SmoothQuant (Xiao et al., 2023), part of their size is moved into W first.
    """

    def __init__(
        self, kernels: Kernels, weight_oi: Tensor, bias_o: Tensor | None, sample_ti: Tensor
    ) -> None:
        self._kernels, (self._outputs, inputs) = kernels, weight_oi.shape
        weight_oi, sample_ti = weight_oi.detach().float(), sample_ti.flatten(0, -2).float()
        inputs_i = _channel_sizes(sample_ti / _row_absmax(sample_ti))
        smoothing_i = (_channel_sizes(weight_oi) / inputs_i).sqrt_()
        panel = kernels.int8_panel
        padding = -self._outputs % panel
        weight_oi = pad(weight_oi / smoothing_i, (0, 0, 0, padding))
        scale_o1 = _row_absmax(weight_oi) / kernels.int8_weight_levels
        levels_oi = weight_oi.div_(scale_o1).round_()
        fours = levels_oi.to(torch.int8).contiguous().view(torch.int32).view(-1, panel, inputs // 4)
        bias_o = weight_oi.new_zeros(self._outputs) if bias_o is None else bias_o.float()
        offset_o = -_ZERO_POINT * levels_oi.sum(1).int()
        packed, bias_o = fours.mT.contiguous(), pad(bias_o, (0, padding))
        self._operands = smoothing_i, packed, offset_o, scale_o1, bias_o

    def __call__(self, x_ti: Tensor) -> Tensor:
        inputs = x_ti.shape[-1]
        y_to, rows = x_ti.new_empty(*x_ti.shape[:-1], self._outputs), x_ti.numel() // inputs
        bytes_ti = x_ti.new_empty(rows + SPARE_ROWS, inputs, dtype=torch.uint8)
        scratch = bytes_ti, x_ti.new_empty(rows, dtype=torch.float32)
        self._kernels(
            "int8_linear",
            *(y_to, x_ti.contiguous(), *scratch, *self._operands, rows, inputs, self._outputs),
        )
        return y_to


class Int8Linear(nn.Module):
    """Runs a frozen linear layer in int8 while training, and exactly when gradients are off."""

    def __init__(
        self, kernels: Kernels, linear: nn.Linear, sample_ti: Tensor, gradient_to: Tensor | None
    ) -> None:
        """Calibrates on the samples. Without one of the gradient, the backward pass stays exact."""
        super().__init__()
        self.weight, self.bias = linear.weight, linear.bias
        self.product = Int8Matrix(kernels, linear.weight, linear.bias, sample_ti)
        self._transposed = None
        if gradient_to is not None:
            self._transposed = Int8Matrix(kernels, linear.weight.T, None, gradient_to)

    def forward(self, x_ti: Tensor) -> Tensor:
        if torch.is_grad_enabled():
            return _Int8Product.apply(x_ti, self)
        return nn.functional.linear(x_ti, self.weight, self.bias)

    def input_gradient(self, dy_to: Tensor) -> Tensor:
        return self._transposed(dy_to) if self._transposed else dy_to @ self.weight


class _Int8Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x_ti: Tensor, linear: Int8Linear) -> Any:
        ctx.linear = linear
        return linear.product(x_ti)

    @staticmethod
    def backward(ctx: Any, dy_to: Tensor) -> Any:
        return ctx.linear.input_gradient(dy_to), None


@contextmanager
def recording(model: nn.Module) -> Iterator[dict[str, tuple[Tensor, Tensor]]]:
    """Yields a dict that collects each linear layer's input and output, by the layer's name."""
    seen: dict[str, tuple[Tensor, Tensor]] = {}
    hooks = [
        module.register_forward_hook(lambda _, x, y, name=name: seen.update({name: (x[0], y)}))
        for name, module in model.named_modules()
        if isinstance(module, nn.Linear)
    ]
    try:
        yield seen
    finally:
        for hook in hooks:
            hook.remove()


def _row_absmax(x_ti: Tensor) -> Tensor:
    return x_ti.abs().amax(1, keepdim=True).clamp_(min=1e-30)


def _channel_sizes(x_ti: Tensor) -> Tensor:
    """Returns each column's norm, with a floor, since a sample can miss what makes one large."""
    norm_i = x_ti.square().sum(0).sqrt_()
    return norm_i.clamp_(min=max(norm_i.median().item(), 1e-3 * norm_i.max().item(), 1e-12))
