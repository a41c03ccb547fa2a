"""Applies any number of adapters to a frozen model, without touching its weights."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from lorakiln.models.architectures import feed_forward_projections
from lorakiln.schemas.adapter import Adapter, Factors


class Bank:
    """Holds each adapter as one matrix [r, p]: every projection's A and transposed B, in a row.

    So n adapters stack into [n * r, p], one optimizer step updates a whole adapter, and a
    projection serves all of them with two small matrix products.
    """

    def __init__(self, model: PreTrainedModel) -> None:
        names = feed_forward_projections(model.config.model_type, model.name_or_path)
        self.model = model
        self._projections: dict[str, nn.Linear] = {
            name: module for name, module in model.named_modules() if name.split(".")[-1] in names
        }
        self._widths = [
            width
            for linear in self._projections.values()
            for width in (linear.in_features, linear.out_features)
        ]

    def initial(self, rank: int, seed: int) -> Tensor:
        """LoRA's usual start: A uniform within 1 / sqrt(inputs), and B zero."""
        generator = torch.Generator().manual_seed(seed)
        pieces = []
        for linear in self._projections.values():
            a_ri = torch.rand(rank, linear.in_features, generator=generator) * 2 - 1
            pieces += [a_ri / linear.in_features**0.5, torch.zeros(rank, linear.out_features)]
        return torch.cat(pieces, dim=1).to(self.model.device)

    def to_adapter(self, weights_rp: Tensor, alpha: float) -> Adapter:
        factors = {
            name: Factors(a_ri.numpy(), b_ro.T.numpy())
            for name, a_ri, b_ro in self._split(weights_rp.detach().cpu())
        }
        return Adapter(alpha, factors)

    def from_adapter(self, adapter: Adapter) -> Tensor:
        factors = (adapter.factors[name] for name in self._projections)
        pieces = [torch.tensor(matrix) for a_ri, b_or in factors for matrix in (a_ri, b_or.T)]
        return torch.cat(pieces, dim=1).to(self.model.device)

    @contextmanager
    def applied(self, adapters: Sequence[Tensor], gates_tn: Tensor) -> Iterator[None]:
        """Inside, each projection gives token t the output W x + sum_n gates[t, n] B_n A_n x.

        One row of gates serves every token. This changes the model for all threads.
        """
        weights_kp = torch.cat([weights.to(self.model.dtype) for weights in adapters])
        gates_tk = gates_tn.repeat_interleave(len(adapters[0]), dim=1).to(weights_kp)
        with ExitStack() as hooks:
            for name, a_ki, b_ko in self._split(weights_kp):
                update = partial(_add_update, a_ki.contiguous(), b_ko.contiguous(), gates_tk)
                hooks.enter_context(self._projections[name].register_forward_hook(update))
            yield

    def _split(self, weights_kp: Tensor) -> Iterator[tuple[str, Tensor, Tensor]]:
        pieces = weights_kp.split(self._widths, dim=1)
        return zip(self._projections, pieces[::2], pieces[1::2], strict=True)


def _add_update(
    a_ki: Tensor, b_ko: Tensor, gates_tk: Tensor, _: nn.Module, inputs: tuple[Tensor], out: Tensor
) -> Tensor:
    x_ti = inputs[0].flatten(0, -2)
    hidden_tk = (x_ti @ a_ki.T) * gates_tk
    return torch.addmm(out.flatten(0, -2), hidden_tk, b_ko).view_as(out)
