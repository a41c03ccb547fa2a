"""Multiplies by a frozen matrix in int8, on an x86 CPU.

Each token has its own scale, so a result doesn't depend on the rest of the batch.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, pad

from lorakiln.models.ops.native import Kernels
from lorakiln.models.ops.operands import SPARE_ROWS, input_group

CALIBRATION_TEXT = (
    "Why did the senate pass the budget in March 1987, and who voted against it? Glaciers carved "
    "the valley of the Upper Teme during the last ice age; today it holds 3,400 farms. To rebuild "
    'the index, run `make all` twice. "Owls hunt at night," wrote Dr. Ana Silva (1902-1975).'
)
"""This text shows which channels are outliers. Any would do, but a fixed one keeps bakes alike."""
_ZERO_POINT = 128
"""The kernel adds this to each input, since x86 multiplies unsigned bytes by signed ones."""
_FINE_ZERO_POINT = 64 * 128 + 64
"""Each of two digits gains 64, and the first counts 128 times."""
_NARROW_LEVELS, _NARROW_NORM = 63, 120
"""These keep two products, and half of a group's, within 16 bits: see csrc/int8.c."""
_BLOCK = 512
"""So many rows of W are quantized at a time, since a whole float32 copy may take gigabytes."""

Samples = dict[nn.Module, tuple[Tensor, Tensor]]
"""Holds for each linear layer an input, and the gradient of its output."""


class Int8Matrix:
    """Computes x Wᵀ + b.

    A few channels of x are many times larger than the rest, which would round to nothing beside
    them. As in SmoothQuant (Xiao et al., 2023), part of their size is moved into W first.
    """

    def __init__(
        self,
        kernels: Kernels,
        weight_oi: Tensor,
        bias_o: Tensor | None,
        sample_ti: Tensor,
        fine: bool = False,
    ) -> None:
        """With `fine`, x gets two digits, and each short group in a row of W its own scale."""
        self._kernels, (self._outputs, inputs) = kernels, weight_oi.shape
        self._kernel, self._digits = ("int8_fine_linear", 2) if fine else ("int8_linear", 1)
        blocks, sample_ti = weight_oi.detach().split(_BLOCK), sample_ti.flatten(0, -2).float()
        inputs_i = _channel_sizes([sample_ti / _row_absmax(sample_ti)])
        smoothing_i = (_channel_sizes(blocks) / inputs_i).sqrt_()
        panel, is_narrow = kernels.int8_panel, kernels.int8_is_narrow and not fine
        padded = self._outputs + -self._outputs % panel
        packed = torch.empty(padded // panel, inputs // 4, panel, dtype=torch.int32)
        group, scales, sums = input_group(inputs) if fine else inputs, [], []
        for block_oi, panels in zip(blocks, packed.split(_BLOCK // panel), strict=True):
            levels_oi = block_oi.float() / smoothing_i
            if padding := -len(block_oi) % panel:
                levels_oi = pad(levels_oi, (0, 0, 0, padding))
            levels_ng = levels_oi.reshape(-1, group)
            scales.append(_narrow_scale(levels_ng) if is_narrow else _row_absmax(levels_ng) / 127)
            levels_ng.div_(scales[-1]).round_()
            sums.append((_half_sums(levels_ng) if is_narrow else levels_ng.sum(1)).int())
            fours = levels_ng.to(torch.int8).contiguous().view(torch.int32)
            panels.copy_(fours.view(-1, panel, inputs // 4).mT)
        bias_o = smoothing_i.new_zeros(self._outputs) if bias_o is None else bias_o.float()
        scale_og, sum_og = (torch.cat(each).view(padded, -1) for each in (scales, sums))
        offset_og = (
            -_FINE_ZERO_POINT * (scale_og * sum_og).sum(1) if fine else -_ZERO_POINT * sum_og
        )
        if is_narrow:
            offset_og = offset_og.to(torch.int16).view(torch.int32)  # it wraps, as the sums do
        offset, scale = (
            each.view(len(packed), panel, -1).mT.contiguous() for each in (offset_og, scale_og)
        )
        bias_o = pad(bias_o, (0, padded - self._outputs))
        self.operands = smoothing_i, packed, offset, scale, bias_o

    def __call__(self, x_ti: Tensor) -> Tensor:
        inputs = x_ti.shape[-1]
        y_to, rows = x_ti.new_empty(*x_ti.shape[:-1], self._outputs), x_ti.numel() // inputs
        bytes_ti = x_ti.new_empty(self._digits * rows + SPARE_ROWS, inputs, dtype=torch.uint8)
        scratch = bytes_ti, x_ti.new_empty(rows, dtype=torch.float32)
        self._kernels(
            self._kernel,
            *(y_to, x_ti.contiguous(), *scratch, *self.operands, rows, inputs, self._outputs),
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


@torch.enable_grad()
def calibrate(model: Any, kernels: Kernels, tokens: Sequence[int]) -> Samples:
    """Runs one forward and backward pass, for the linear layers that the kernels can take."""
    tokens_t = torch.tensor(tokens)
    embedded_1td = model.get_input_embeddings()(tokens_t[None, :-1]).requires_grad_()
    with recording(model) as seen:
        logits_tv = model(inputs_embeds=embedded_1td, use_cache=False).logits[0]
    seen = {
        name: (x, y) for name, (x, y) in seen.items() if kernels.supports(x.shape[-1], y.shape[-1])
    }
    if not seen:
        raise ValueError("no layer's widths are whole vectors")
    loss = cross_entropy(logits_tv.float(), tokens_t[1:])
    gradients = torch.autograd.grad(loss, [output for _, output in seen.values()])
    each = zip(seen.items(), gradients, strict=True)
    return {model.get_submodule(name): (x.detach(), dy) for (name, (x, _)), dy in each}


def quantize(model: Any, kernels: Kernels, samples: Samples) -> None:
    """Replaces the linear layers that have samples."""
    for name, linear in [*model.named_modules()]:
        if linear in samples:
            x_ti, dy_to = samples[linear]
            # The head's gradient is thousands of tiny probabilities, which would all round to zero.
            is_head = linear is model.get_output_embeddings()
            model.set_submodule(name, Int8Linear(kernels, linear, x_ti, None if is_head else dy_to))


def _half_sums(values_oi: Tensor) -> Tensor:
    """Sums the first two of each four values in a group, and the last two, as narrow lanes do."""
    group = input_group(values_oi.shape[1])
    halves_g2 = torch.eye(2).repeat_interleave(2, dim=0).repeat(group // 4, 1)
    return (values_oi.reshape(-1, group) @ halves_g2.to(values_oi)).view(len(values_oi), -1)


def _narrow_scale(weight_oi: Tensor) -> Tensor:
    norm_o1 = _half_sums(weight_oi.square()).amax(1, keepdim=True).sqrt_()
    return torch.maximum(_row_absmax(weight_oi) / _NARROW_LEVELS, norm_o1 / _NARROW_NORM)


def _row_absmax(x_ti: Tensor) -> Tensor:
    return x_ti.abs().amax(1, keepdim=True).clamp_(min=1e-30)


def _channel_sizes(blocks: Sequence[Tensor]) -> Tensor:
    """Returns each column's norm, with a floor, since a sample can miss what makes one large."""
    norm_i = torch.stack([x_ti.float().square().sum(0) for x_ti in blocks]).sum(0).sqrt_()
    return norm_i.clamp_(min=max(norm_i.median().item(), 1e-3 * norm_i.max().item(), 1e-12))
