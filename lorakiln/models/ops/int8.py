"""Products with a frozen matrix in int8, on an x86 CPU.

Each token has its own scale, so a result doesn't depend on the rest of the batch.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

CALIBRATION_TEXT = (
    "Why did the senate pass the budget in March 1987, and who voted against it? Glaciers carved "
    "the valley of the Upper Teme during the last ice age; today it holds 3,400 farms. To rebuild "
    'the index, run `make all` twice. "Owls hunt at night," wrote Dr. Ana Silva (1902-1975).'
)
"""Any ordinary text shows which channels run large. It is fixed, so that bakes are alike."""
_WEIGHT_LEVELS = 63
"""Without VNNI, two products of a byte and a weight are summed in 16 bits, and would saturate."""
_ZERO = 128


class Int8Matrix:
    """Computes x Wᵀ + b.

    A few channels of x are many times larger than the rest, which would round to nothing beside
    them. As in SmoothQuant (Xiao et al., 2023), part of their size is moved into W first.
    """

    def __init__(self, weight_oi: Tensor, bias_o: Tensor | None, sample_ti: Tensor) -> None:
        weight_oi, sample_ti = weight_oi.detach().float(), sample_ti.flatten(0, -2)
        inputs_i = _channel_sizes(sample_ti.float() / _largest(sample_ti.float()))
        smoothing_i = (inputs_i / _channel_sizes(weight_oi)).sqrt_()
        self._shrink_i = smoothing_i.reciprocal().to(sample_ti.dtype)
        weight_oi = weight_oi / self._shrink_i.float()
        self._scale_o = _largest(weight_oi)[:, 0] / _WEIGHT_LEVELS
        levels_oi = weight_oi.div_(self._scale_o[:, None]).round_()
        # oneDNN is fastest with unsigned inputs and no zero point, so a bias takes that out.
        self._offset_o = -_ZERO * levels_oi.sum(1) * self._scale_o
        self._packed = torch.ops.onednn.qlinear_prepack(levels_oi.to(torch.int8).contiguous(), None)
        self._no_zero_points_o = torch.zeros(len(weight_oi), dtype=torch.long)
        self._bias_o = bias_o
        # The cast to bytes rounds down. From 128 up, bfloat16 has rounded to the nearest by then.
        self._zero = torch.tensor(_ZERO + 0.5 * (sample_ti.dtype == torch.float32))

    def __call__(self, x_ti: Tensor) -> Tensor:
        smooth_ti = (x_ti * self._shrink_i).flatten(0, -2)
        step_t1 = _largest(smooth_ti) / 126
        bytes_ti = torch.addcdiv(self._zero, smooth_ti, step_t1, out=smooth_ti).to(torch.uint8)
        y_to = torch.ops.onednn.qlinear_pointwise(
            *(bytes_ti, 1.0, 0),
            *(self._packed, self._scale_o, self._no_zero_points_o, self._offset_o),
            *(1.0, 0, torch.float32),
            *("none", [], ""),
        ).mul_(step_t1)
        if self._bias_o is not None:
            y_to += self._bias_o
        return y_to.to(x_ti.dtype).view(*x_ti.shape[:-1], -1)


class Int8Linear(nn.Module):
    """A frozen linear layer that trains in int8, and is exact where no gradient is taken."""

    def __init__(self, linear: nn.Linear, sample_ti: Tensor, gradient_to: Tensor | None) -> None:
        """Without a sample of the gradient, the backward product stays exact."""
        super().__init__()
        self.weight, self.bias = linear.weight, linear.bias
        self.product = Int8Matrix(linear.weight, linear.bias, sample_ti)
        self._transposed = None
        if gradient_to is not None:
            self._transposed = Int8Matrix(linear.weight.T, None, gradient_to)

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
    """Yields what each linear layer, by name, takes and gives in the passes made inside."""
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


def _largest(x_ti: Tensor) -> Tensor:
    """Each row's largest magnitude. Two reductions are quicker than one over a copy."""
    return torch.maximum(x_ti.amax(1, keepdim=True), -x_ti.amin(1, keepdim=True)).clamp_(min=1e-30)


def _channel_sizes(x_ti: Tensor) -> Tensor:
    """Each column's norm. None counts as small, since a sample can miss what makes it large."""
    norm_i = x_ti.square().sum(0).sqrt_()
    return norm_i.clamp_(min=max(norm_i.median().item(), 1e-3 * norm_i.max().item(), 1e-12))
