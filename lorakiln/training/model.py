"""Runs the frozen base model for training: on packed rows, with many adapters."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, pad
from transformers import PreTrainedModel

from lorakiln.models.chat import Chat
from lorakiln.models.hardware import describe, prefers_int8
from lorakiln.models.lora import MultiLoRA
from lorakiln.models.ops.attention import PACKED_ATTENTION
from lorakiln.models.ops.fused import fuse_layers
from lorakiln.models.ops.int8 import CALIBRATION_TEXT, Int8Linear, recording
from lorakiln.models.ops.native import Kernels, kernels_for
from lorakiln.schemas.adapter import Adapter
from lorakiln.schemas.config import Precision
from lorakiln.training.packing import Pack


class PackedModel:
    """Computes the logits of a packed row, each token under its own adapter and any warm-up."""

    def __init__(
        self,
        model: PreTrainedModel,
        warmup: Adapter | None = None,
        calibration: Sequence[int] | None = None,
        stop_tokens: Sequence[int] = (),
    ) -> None:
        """Modifies the model in place. Given `calibration` tokens, it trains in int8 if it can."""
        self._kernels = kernels = kernels_for(model.device, model.dtype)
        fuse_layers(model.requires_grad_(False), kernels)
        int8 = bool(kernels and calibration and _quantize(model, kernels, calibration))
        model.set_attn_implementation(PACKED_ATTENTION)
        self.base, self.stop_tokens = model, stop_tokens
        self.device = describe(model.device, model.dtype, int8)
        self._lora = MultiLoRA(model, kernels)
        self.layout = self._lora.layout
        self._warmup = None
        if warmup:
            weights_rp = self.layout.from_adapter(warmup).to(model.device, model.dtype)
            self._warmup = weights_rp, warmup.scale

    @classmethod
    def at(
        cls, precision: Precision, model: PreTrainedModel, chat: Chat, warmup: Adapter | None = None
    ) -> Self:
        """Wraps the model, in int8 if the precision allows it and the hardware gains by it."""
        sample = chat.pair(CALIBRATION_TEXT, CALIBRATION_TEXT[-40:])
        calibration = sample.tokens if prefers_int8(precision, model.device) else None
        return cls(model, warmup, calibration, chat.stop_tokens)

    def logits(self, weights_srp: Tensor, scale: float, row: Pack) -> Tensor:
        """Returns the logits for the row's targets. The row's slots index `weights_srp`."""
        (chunks, columns), (_, rank, width) = row.slots_cg.shape, weights_srp.shape
        weights_srp = weights_srp.to(self.base.dtype)
        weights_ckp = weights_srp.index_select(0, row.slots_cg.flatten()).view(chunks, -1, width)
        column_k = torch.arange(columns * rank, device=weights_srp.device) // rank
        gains_ctk = (row.column_t.view(chunks, -1, 1) == column_k).to(weights_ckp.dtype) * scale
        if self._warmup:
            warmup_rp, warmup_scale = self._warmup
            weights_ckp = torch.cat([weights_ckp, warmup_rp.expand(chunks, -1, -1)], dim=1)
            gains_ctk = pad(gains_ctk, (0, len(warmup_rp)), value=warmup_scale)
        with self._lora.applied(weights_ckp, gains_ctk):
            return self.base(
                input_ids=row.tokens_t[None],
                position_ids=row.positions_t[None],
                logits_to_keep=row.predictors_l,
                use_cache=False,
                blocks=row.blocks,
                kernels=self._kernels,
            ).logits.squeeze(0)


@torch.enable_grad()
def _quantize(model: PreTrainedModel, kernels: Kernels, tokens: Sequence[int]) -> int:
    """Converts the linear layers to int8, and returns how many it converted.

    One forward and backward pass calibrates each on its inputs and gradients.
    """
    tokens_t = torch.tensor(tokens)
    embedded_1td = model.get_input_embeddings()(tokens_t[None, :-1]).requires_grad_()
    with recording(model) as seen:
        logits_tv = model(inputs_embeds=embedded_1td, use_cache=False).logits[0]
    seen = {
        name: (x, y) for name, (x, y) in seen.items() if kernels.supports(x.shape[-1], y.shape[-1])
    }
    if not seen:
        return 0
    loss = cross_entropy(logits_tv.float(), tokens_t[1:])
    gradients = torch.autograd.grad(loss, [output for _, output in seen.values()])
    for (name, (x, _)), gradient in zip(seen.items(), gradients, strict=True):
        linear = model.get_submodule(name)
        # The head's gradient is thousands of tiny probabilities, which would all round to zero.
        is_head = linear is model.get_output_embeddings()
        quantized = Int8Linear(kernels, linear, x.detach(), None if is_head else gradient)
        model.set_submodule(name, quantized)
    return len(seen)
