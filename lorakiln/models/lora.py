"""Applies any number of adapters to a frozen model, without touching its weights."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from lorakiln.models.ops.lora import LoRAOps, NativeLoRAOps, lora_linear
from lorakiln.models.ops.native import Kernels
from lorakiln.models.projections import find_projections, peft_options
from lorakiln.schemas.adapter import Adapter, Factors
from lorakiln.schemas.errors import RefusedError


class AdapterLayout:
    """Holds an adapter as one matrix [r, p]: every projection's A and transposed B, in a row.

    So adapters stack into one tensor, which one kernel can gather, clip or update. The matrices
    that this class makes are on the host.
    """

    def __init__(self, model: PreTrainedModel) -> None:
        found = find_projections(model)
        self.shapes, self.is_feed_forward = found.shapes, found.are_feed_forward
        self._peft_options = peft_options(model, self.shapes)
        self._widths = [width for shape in self.shapes.values() for width in shape]
        self.width = sum(self._widths)

    def initial(self, rank: int, seed: int) -> Tensor:
        """Returns LoRA's usual initial weights: A uniform within 1 / sqrt(inputs), and B zero."""
        generator = torch.Generator().manual_seed(seed)
        pieces = []
        for inputs, outputs in self.shapes.values():
            a_ri = torch.rand(rank, inputs, generator=generator, dtype=torch.float32) * 2 - 1
            pieces += [a_ri / inputs**0.5, a_ri.new_zeros(rank, outputs)]
        return torch.cat(pieces, dim=1)

    def to_adapter(self, weights_rp: Tensor, alpha: float) -> Adapter:
        each = zip(self.shapes, self.split(weights_rp.detach().cpu()), strict=True)
        factors = {name: Factors(a.numpy(), b.T.numpy()) for name, (a, b) in each}
        return Adapter(alpha, factors, self._peft_options)

    def from_adapter(self, adapter: Adapter) -> Tensor:
        if odd := adapter.factors.keys() ^ self.shapes.keys():
            raise RefusedError(
                f"an adapter and the base model disagree about the projection {min(odd)}; use the "
                "version of transformers that baked it, which the store's runs/ records"
            )
        factors = (adapter.factors[name] for name in self.shapes)
        pieces = [matrix for a_ri, b_or in factors for matrix in (a_ri, b_or.T)]
        return torch.from_numpy(np.concatenate(pieces, axis=1))

    def split(self, weights_kp: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Returns views of each projection's A and transposed B."""
        pieces = weights_kp.split(self._widths, dim=-1)
        return zip(pieces[::2], pieces[1::2], strict=True)


class MultiLoRA:
    """Wraps each of the layout's projections once, to apply adapters per token."""

    def __init__(
        self, model: PreTrainedModel, layout: AdapterLayout, kernels: Kernels | None = None
    ) -> None:
        self.layout = layout
        self._operands: list[list[Tensor]] = [[] for _ in layout.shapes]
        """Each projection has its own list, so that one compiled layer serves for all."""
        for (name, shape), operands in zip(layout.shapes.items(), self._operands, strict=True):
            ops = NativeLoRAOps(kernels) if kernels and kernels.supports(*shape) else LoRAOps()
            model.set_submodule(name, _LoRALinear(model.get_submodule(name), ops, operands))

    @contextmanager
    def applied(self, weights_ckp: Tensor, gains_ctk: Tensor) -> Iterator[None]:
        """Makes each projection compute W x + sum_k gains[c, t, k] B_k A_k x in the context.

        Here t is a token of chunk c. This changes the model for all threads.
        """
        if weights_ckp.shape[1]:
            for own, factors in zip(self._operands, self.layout.split(weights_ckp), strict=True):
                own[:] = *factors, gains_ctk
        try:
            yield
        finally:
            for own in self._operands:
                own.clear()


class _LoRALinear(nn.Module):
    def __init__(self, base: nn.Module, ops: LoRAOps, operands: list[Tensor]) -> None:
        super().__init__()
        self.base = _as_linear(base) if isinstance(base, Conv1D) else base
        self.weight, self.bias = self.base.weight, self.base.bias  # some models ask for a dtype
        self._ops, self._operands = ops, operands

    def forward(self, x: Tensor) -> Tensor:
        if not self._operands:
            return self.base(x)
        return lora_linear(self._ops, x, self.base, *self._operands)


def _as_linear(conv: Conv1D) -> nn.Linear:
    """Returns the linear layer that GPT-2's `Conv1D` is, whose weight is stored transposed."""
    linear = nn.Linear(conv.nx, conv.nf, device="meta")
    linear.weight, linear.bias = nn.Parameter(conv.weight.T, requires_grad=False), conv.bias
    return linear
