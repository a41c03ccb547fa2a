"""Applies any number of adapters to a frozen model, without touching its weights."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot, pad
from transformers import PreTrainedModel

from lorakiln.models.architectures import feed_forward_projections
from lorakiln.models.packing import Pack
from lorakiln.schemas.adapter import Adapter, Factors


class Bank:
    """Holds each adapter as one matrix [r, p]: every projection's A and transposed B, in a row.

    So n adapters stack into [n * r, p], one optimizer step updates a whole adapter, and a
    projection serves all of them with two small matrix products.
    """

    def __init__(self, model: PreTrainedModel, warmup: Adapter | None = None) -> None:
        """A warm-up is on whenever `applied` is, once and at full strength."""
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
        self._warmup = None if warmup is None else (self.from_adapter(warmup), warmup.scale)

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
        pieces = [matrix for a_ri, b_or in factors for matrix in (a_ri, b_or.T)]
        return torch.from_numpy(np.concatenate(pieces, axis=1)).to(self.model.device)

    @contextmanager
    def applied(self, adapters: Sequence[Tensor], gates_btn: Tensor) -> Iterator[None]:
        """Inside, each projection gives token t of row b: W x + sum_n gates[b, t, n] B_n A_n x.

        The gates broadcast over rows and tokens. This changes the model for all threads.
        """
        if self._warmup:
            warmup_rp, scale = self._warmup
            adapters = [*adapters, warmup_rp]
            gates_btn = pad(gates_btn, (0, 1), value=scale)
        try:
            if adapters:
                weights_kp = torch.cat([weights.to(self.model.dtype) for weights in adapters])
                ranks_n = torch.tensor(list(map(len, adapters)), device=gates_btn.device)
                gates_btk = gates_btn.repeat_interleave(ranks_n, dim=-1).to(weights_kp)
                for name, a_ki, b_ko in self._split(weights_kp):
                    linear = self._projections[name]
                    vars(linear)["forward"] = partial(_Adapted.apply, linear, a_ki, b_ko, gates_btk)
            yield
        finally:
            for linear in self._projections.values():
                vars(linear).pop("forward", None)

    def packed_logits(self, adapters: Sequence[Tensor], scale: float, row: Pack) -> Tensor:
        """Those of the row's targets, where its nth batch has the nth adapter."""
        with self.applied(adapters, one_hot(row.owner_t, len(adapters)) * float(scale)):
            return self.model(
                input_ids=row.tokens_t[None],
                position_ids=row.positions_t[None],
                logits_to_keep=row.predictors_l,
                use_cache=False,
                blocks=row.blocks,
            ).logits.squeeze(0)

    def _split(self, weights_kp: Tensor) -> Iterator[tuple[str, Tensor, Tensor]]:
        pieces = weights_kp.split(self._widths, dim=1)
        return zip(self._projections, pieces[::2], pieces[1::2], strict=True)


class _Adapted(torch.autograd.Function):
    """y = W x + B (gates * A x). Written out, so that each sum is made in place."""

    @staticmethod
    def forward(
        ctx: Any, linear: nn.Linear, a_ki: Tensor, b_ko: Tensor, gates_btk: Tensor, x_bti: Tensor
    ) -> Any:
        hidden_nk = (x_bti @ a_ki.T).mul_(gates_btk).flatten(0, -2)
        ctx.save_for_backward(linear.weight, a_ki, b_ko, gates_btk, x_bti, hidden_nk)
        y_bto = nn.functional.linear(x_bti, linear.weight, linear.bias)
        y_bto.flatten(0, -2).addmm_(hidden_nk, b_ko)
        return y_bto

    @staticmethod
    def backward(ctx: Any, dy_bto: Tensor) -> Any:
        w_oi, a_ki, b_ko, gates_btk, x_bti, hidden_nk = ctx.saved_tensors
        dy_no, dx_bti = dy_bto.flatten(0, -2), None
        dhidden_nk = (dy_bto @ b_ko.T).mul_(gates_btk).flatten(0, -2)
        if ctx.needs_input_grad[-1]:  # nothing below the first adapter needs a gradient
            dx_bti = (dy_no @ w_oi).addmm_(dhidden_nk, a_ki).view_as(x_bti)
        return None, dhidden_nk.T @ x_bti.flatten(0, -2), hidden_nk.T @ dy_no, None, dx_bti
