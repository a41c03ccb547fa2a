"""Runs the frozen base model for training with many adapters: on packed rows, if it allows that."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers import PreTrainedModel

from lorakiln.models.chat import Chat, Sample
from lorakiln.models.forward import forward
from lorakiln.models.hardware import describe, prefers_int8, to_device
from lorakiln.models.lora import AdapterLayout, MultiLoRA
from lorakiln.models.ops.attention import PACKED_ATTENTION
from lorakiln.models.ops.fused import fuse_layers, token_losses
from lorakiln.models.ops.int8 import CALIBRATION_TEXT, calibrate, quantize
from lorakiln.models.ops.native import Kernels, kernels_for
from lorakiln.models.ops.training_layers import Int8Layers
from lorakiln.models.ops.transformer import Int8Transformer
from lorakiln.models.parity import attempt, is_half, page, restorer, unsuitable
from lorakiln.schemas.adapter import Adapter
from lorakiln.schemas.config import Precision
from lorakiln.schemas.results import Device
from lorakiln.training import packing
from lorakiln.training.compilation import Tuner, Tuning
from lorakiln.training.packing import Pack
from lorakiln.training.parity import PeftReference


class PackedModel:
    """Computes the logits of a packed row, each token under its own adapter and any warm-up."""

    def __init__(
        self,
        model: PreTrainedModel,
        warmup: Adapter | None = None,
        calibration: Sequence[int] | None = None,
        stop_tokens: Sequence[int] = (),
    ) -> None:
        """Modifies the model in place, to train in the fastest way that agrees with PEFT.

        If none does, it raises ConfigError. Given `calibration` tokens, it tries int8 too.
        """
        self.base, self.stop_tokens = model.requires_grad_(False), stop_tokens
        self.layout = AdapterLayout(model)
        self.kernels = kernels_for(model.device, model.dtype)
        self._warmup: tuple[Tensor, float] | None = None
        self._layers: Int8Layers | None = None
        self.tuner: Tuner | None = None
        self.packs = self._in_int8 = False
        self._fallbacks = self._choose_path(calibration)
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

    @property
    def device(self) -> Device:
        """Says where and how the model has trained so far."""
        failures = self.tuner.failures if self.tuner else {}
        fallbacks = [f"trains without {path} ({why})" for path, why in failures.items()]
        return replace(
            describe(self.base.device, self.base.dtype, self._in_int8),
            backend=self.tuner.backend if self.tuner else None,
            fallback="; ".join(self._fallbacks + fallbacks) or None,
        )

    def compile(self, tuning: Tuning) -> None:
        """Lets `losses` compile the shapes that recur, where passes have buckets.

        No other thread may use the GPU then, which would break the capture of a CUDA graph.
        """
        if self.packs and not self.kernels and self.base.device.type in packing.BUCKETED_ON:
            self.tuner = Tuner(self.base, self._lora, tuning)

    def release(self) -> bool:
        """Gives up memory that is held only for speed, and says whether there was any."""
        return bool(self.tuner and self.tuner.release())

    def logits(self, weights_srp: Tensor, scale: float, row: Pack) -> Tensor:
        """Returns the logits for the row's targets. The row's slots index `weights_srp`."""
        if self._layers:
            return self._layers.logits(self._hidden(self._layers, weights_srp, scale, row))
        return (self._packed if self.packs else self._padded)(weights_srp, scale, row)

    def losses(self, weights_srp: Tensor, scale: float, row: Pack) -> Tensor:
        """Returns the cross-entropy of each of the row's targets. It allows one backward pass."""
        if self._layers:
            hidden_ld = self._hidden(self._layers, weights_srp, scale, row)
            return self._layers.losses(hidden_ld, row.targets_l)
        if self.tuner:
            operands = self._operands(weights_srp, scale, row.slots_cg, row.column_t)
            return self.tuner.losses(*operands, row)
        return token_losses(self.logits(weights_srp, scale, row), row.targets_l)

    def _choose_path(self, calibration: Sequence[int] | None) -> list[str]:
        """Prepares the model, and returns what had to be done in a plainer way, and why."""
        model, own_attention = self.base, self.base.config._attn_implementation
        reference = PeftReference(model, self.layout)
        if why := attempt(model, reference.compute):
            raise unsuitable(model, f"PEFT fails on it ({why})")

        def packed() -> None:
            fuse_layers(model, self.kernels)
            model.set_attn_implementation(PACKED_ATTENTION)
            self._lora = MultiLoRA(model, self.layout, self.kernels)
            reference.check(self._packed)

        def padded() -> None:
            self._lora = MultiLoRA(model, self.layout)
            reference.check(self._padded)

        def in_int8(kernels: Kernels, tokens: Sequence[int]) -> None:
            model.set_attn_implementation(own_attention)
            samples = calibrate(model, kernels, tokens)
            model.set_attn_implementation(PACKED_ATTENTION)
            if self.layout.is_feed_forward and Int8Transformer.kernels(model):
                layers = Int8Layers(kernels, model, samples)
                reference.check(lambda *given: layers.logits(self._hidden(layers, *given)), True)
                self._layers = layers
            else:
                quantize(model, kernels, samples)
                reference.check(self._packed, int8=True)
            self._in_int8 = True

        fallbacks, restore = [], restorer(model)
        if not self.layout.is_feed_forward:
            fallbacks.append("adapts attention or its like, for lack of dense feed-forward layers")
        unpaged = attempt(model, partial(page, model))
        restore()
        if why := unpaged or attempt(model, packed):
            if failure := attempt(model, padded):
                hint = ", which resources.precision=float32 may mend" if is_half(model) else ""
                raise unsuitable(model, f"training it here differs from PEFT ({failure}){hint}")
            answers = ", and answers one sequence at a time" if unpaged else ""
            return [*fallbacks, f"trains on padded batches, without kernels{answers} ({why})"]
        self.packs = True
        if self.kernels and calibration:
            if why := attempt(model, partial(in_int8, self.kernels, calibration)):
                fallbacks.append(f"trains without int8 ({why})")
            if not Int8Transformer.kernels(model):
                fallbacks.append("answers without the int8 kernels")
        return fallbacks

    def _hidden(self, layers: Int8Layers, weights_srp: Tensor, scale: float, row: Pack) -> Tensor:
        """Runs the kernels' layers, and returns what the head sees before each target."""
        slot_t = row.slots_cg.gather(1, row.column_t.clamp(min=0).view(len(row.slots_cg), -1))
        gains_k = torch.full(weights_srp.shape[1:2], float(scale))
        if self._warmup:
            warmup_rp, warmup_scale = self._warmup
            weights_srp = torch.cat([weights_srp, warmup_rp.expand(len(weights_srp), -1, -1)], 1)
            gains_k = pad(gains_k, (0, len(warmup_rp)), value=warmup_scale)
        trees = row.tokens_t, row.positions_t, row.blocks.key_lists(None)
        return layers.hidden(*trees, slot_t.flatten(), weights_srp, gains_k)[row.predictors_l]

    def _packed(self, weights_srp: Tensor, scale: float, row: Pack) -> Tensor:
        return self._forward(
            *(weights_srp, scale, row.slots_cg, row.column_t, row.tokens_t[None], row.predictors_l),
            position_ids=row.positions_t[None],
            blocks=row.blocks,
            kernels=self.kernels,
        )

    def _padded(self, weights_srp: Tensor, scale: float, row: Pack) -> Tensor:
        """Gives each sample a row of the model's own batch. Those of like length share a pass."""
        groups: dict[int, list[tuple[int, Sample]]] = defaultdict(list)
        for slot, sample in dict.fromkeys(row.samples):
            groups[len(sample.tokens).bit_length()].append((slot, sample))
        logits: dict[tuple[int, Sample], Tensor] = {}
        for group in groups.values():
            slots, samples = zip(*group, strict=True)
            width = max(len(sample.tokens) for sample in samples) - 1
            # Padding comes last, where no token of a causal model sees it.
            tokens = [
                np.pad(s.tokens[:-1], (0, width + 1 - len(s.tokens)), "edge") for s in samples
            ]
            places = [np.arange(s.first_target, len(s.tokens)) - 1 for s in samples]
            wanted = np.concatenate([own + n * width for n, own in enumerate(places)])
            slots_g, column_n = np.unique(slots, return_inverse=True)
            indices = [slots_g[None], column_n.repeat(width), np.stack(tokens), wanted]
            logits_lv = self._forward(weights_srp, scale, *to_device(indices, weights_srp.device))
            logits.update(zip(group, logits_lv.split([*map(len, places)]), strict=True))
        logits_lv = torch.cat([logits[each] for each in row.samples])
        return pad(logits_lv, (0, 0, 0, len(row.targets_l) - len(logits_lv)))

    def _forward(
        self,
        weights_srp: Tensor,
        scale: float,
        slots_cg: Tensor,
        column_t: Tensor,
        tokens_nt: Tensor,
        wanted_l: Tensor,
        **options: Any,
    ) -> Tensor:
        """Runs one pass. `slots_cg` and `column_t` give each token's adapter, as in a `Pack`."""
        with self._lora.applied(*self._operands(weights_srp, scale, slots_cg, column_t)):
            return forward(self.base, tokens_nt, wanted_l, **options)[0]

    def _operands(
        self, weights_srp: Tensor, scale: float, slots_cg: Tensor, column_t: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Returns each chunk's weights and each token's gains, whose shapes don't depend on s."""
        (chunks, columns), (_, rank, width) = slots_cg.shape, weights_srp.shape
        weights_srp = weights_srp.to(self.base.dtype)
        weights_ckp = weights_srp.index_select(0, slots_cg.flatten()).view(chunks, -1, width)
        column_k = torch.arange(columns * rank, device=weights_srp.device) // rank
        gains_ctk = (column_t.view(chunks, -1, 1) == column_k).to(weights_ckp.dtype) * scale
        if self._warmup:
            warmup_rp, warmup_scale = self._warmup
            weights_ckp = torch.cat([weights_ckp, warmup_rp.expand(chunks, -1, -1)], dim=1)
            gains_ctk = pad(gains_ctk, (0, len(warmup_rp)), value=warmup_scale)
        return weights_ckp, gains_ctk
