"""One forward pass of the base model over a batch, in which every row has its own adapters."""

from collections import abc
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from lorakiln.generation.plain import PlainDecoder
from lorakiln.generation.sequence import Row, Sequence
from lorakiln.generation.slots import AdapterSlots, LoadedAdapter
from lorakiln.models.chat import Chat
from lorakiln.models.forward import paged_logits
from lorakiln.models.hardware import to_device
from lorakiln.models.loading import context_length, load_language_model
from lorakiln.models.lora import AdapterLayout, MultiLoRA
from lorakiln.models.merging import ties
from lorakiln.models.ops.fused import fuse_layers
from lorakiln.models.ops.int8 import CALIBRATION_TEXT
from lorakiln.models.ops.kv_cache import PAGED_ATTENTION, AttentionMetadata, KVCache
from lorakiln.models.ops.transformer import Int8Transformer
from lorakiln.models.parity import attempt, page
from lorakiln.schemas.adapter import Adapter
from lorakiln.schemas.config import Precision


class ModelRunner:
    """Holds the model, the KV cache and the adapters' slots. One thread steps it at a time."""

    def __init__(
        self, model: PreTrainedModel, chat: Chat, warmup: Adapter | None, int8: bool = False
    ) -> None:
        """With `int8`, passes run on the CPU kernels, if there are any for the model."""
        self.model, layout = model, AdapterLayout(model)
        self.int8: Int8Transformer | None = None
        self.plain: PlainDecoder | None = None
        if int8 and (kernels := Int8Transformer.kernels(model)):
            self.int8 = Int8Transformer(kernels, model, chat.prompt(CALIBRATION_TEXT))
            model.set_attn_implementation(PAGED_ATTENTION)
            fuse_layers(model)
        elif attempt(model, partial(page, model)):
            self.plain = PlainDecoder(model)
        self._lora = MultiLoRA(model, layout)
        dtype = torch.float32 if self.int8 else self.model.dtype
        self._slots = AdapterSlots(self._lora.layout.width, dtype, self.model.device)
        self._warmup: Row = [(self.load(warmup), 1.0)] if warmup else []
        self.kv_cache = KVCache()
        self.chat = chat
        self.context_length = context_length(self.model.config)

    @classmethod
    def from_folder(
        cls,
        folder: Path,
        precision: Precision,
        warmup: Adapter | None,
        fingerprint: str | None = None,
    ) -> Self:
        model, chat = load_language_model(folder, precision), Chat.load(folder, fingerprint)
        return cls(model, chat, warmup, int8=precision == "auto")

    def load(self, adapter: Adapter) -> LoadedAdapter:
        """Lays an adapter out in host memory, which any thread may do."""
        return LoadedAdapter(self._lora.layout.from_adapter(adapter), adapter.scale)

    def tied(self, adapters: abc.Sequence[LoadedAdapter]) -> LoadedAdapter:
        each = [(a.weights_rp, a.scale * len(a.weights_rp)) for a in adapters]
        return self.load(ties([self._lora.layout.to_adapter(*one) for one in each]))

    @torch.inference_mode()
    def step(self, counts: dict[Sequence, int]) -> None:
        """Computes so many more tokens of each sequence, with one host sync at the end."""
        total = sum(count * len(seq.live_rows) for seq, count in counts.items())
        with self.int8.threads(total) if self.int8 else nullcontext():
            self._step(counts)

    def _step(self, counts: dict[Sequence, int]) -> None:
        tokens: list[int] = []
        wanted: list[int] = []
        layouts, rows, sizes = [], [], []
        for seq, count in counts.items():
            places = seq.wanted(count)
            sizes.append(len(seq.live_rows) * len(places))
            start, end = seq.num_computed_tokens, seq.num_computed_tokens + count
            for row in seq.live_rows:
                seq.slots[row] += self.kv_cache.allocate(end - len(seq.slots[row]))
                wanted += [len(tokens) + place - start for place in places]
                tokens += seq.tokens[start:end]
                layouts.append((seq.slots[row], count))
                rows.append(seq.prompt.rows[row])
        if self.plain:
            logits_lv = self._one_by_one(self.plain, counts, rows)
        else:
            tokens_t, wanted_l = to_device([tokens, wanted], self.model.device)
            logits_lv = self._forward(tokens_t, wanted_l, layouts, rows)
        logprobs = logits_lv.log_softmax(-1, torch.float32).split(sizes)
        choices = {}
        for (seq, count), own_lv in zip(counts.items(), logprobs, strict=True):
            with seq.isolated():
                shape = (len(seq.live_rows), len(own_lv) // len(seq.live_rows))
                choices[seq] = seq.choose(count, own_lv.unflatten(0, shape))
        on_host = torch.stack([*choices.values()]).tolist() if choices else []
        for seq, choice in zip(choices, on_host, strict=True):
            with seq.isolated():
                seq.advance(counts[seq], choice)

    def _forward(
        self,
        tokens_t: Tensor,
        wanted_l: Tensor,
        layouts: list[tuple[list[int], int]],
        rows: list[Row],
    ) -> Tensor:
        counts = [count for _, count in layouts]
        if self.int8:
            return self.int8(tokens_t, wanted_l, self.kv_cache, layouts, *self.hold(rows, counts))
        attn_metadata = AttentionMetadata(self.kv_cache, layouts, self.model.device)
        with self.adapted(rows, counts):
            return paged_logits(self.model, tokens_t, wanted_l, attn_metadata)

    def _one_by_one(
        self, plain: PlainDecoder, counts: dict[Sequence, int], rows: list[Row]
    ) -> Tensor:
        """Returns what `_forward` would. A chunk of a prompt waits until logits are wanted."""
        weights_kp, gains_nk = (x.to(self.model.dtype) for x in self.hold(rows, [1] * len(rows)))

        def adapted(gains_k: Tensor, count: int) -> AbstractContextManager[None]:
            return self._lora.applied(weights_kp[None], gains_k.expand(1, count, -1))

        keys, logits = [(seq, row) for seq in counts for row in seq.live_rows], []
        for (seq, row), gains_k in zip(keys, gains_nk, strict=True):
            if wanted := seq.wanted(counts[seq]):
                tokens = seq.tokens[: seq.num_computed_tokens + counts[seq]]
                logits.append(plain.logits((seq, row), tokens, wanted, partial(adapted, gains_k)))
        return torch.cat(logits) if logits else gains_nk.new_empty(0, 1)

    @torch.inference_mode()
    def unload(self) -> None:
        """Frees the adapters' slots, so that none outlasts its place in a cache."""
        self._slots.hold([])

    def release(self, seq: Sequence, kept: abc.Sequence[int] = ()) -> None:
        """Frees the KV cache of the sequence's rows, but for those `kept`."""
        for row, slots in enumerate(seq.slots):
            if row not in kept:
                self.kv_cache.free(slots)
                if self.plain:
                    self.plain.release((seq, row))

    def adapted(
        self, rows: abc.Sequence[Row], counts: abc.Sequence[int]
    ) -> AbstractContextManager[None]:
        """Makes `model` apply each row's adapters to so many tokens, in the context."""
        weights_kp, gains_tk = (each.to(self.model.dtype) for each in self.hold(rows, counts))
        return self._lora.applied(weights_kp[None], gains_tk[None])

    def hold(self, rows: abc.Sequence[Row], counts: abc.Sequence[int]) -> tuple[Tensor, Tensor]:
        """Puts the rows' adapters into slots, and returns those, and each token's gains."""
        rows = [[*row, *self._warmup] for row in rows]
        weights_kp, places = self._slots.hold([adapter for row in rows for adapter, _ in row])
        gains_nk = np.zeros((len(rows), len(weights_kp)), np.float32)
        for gains_k, row in zip(gains_nk, rows, strict=True):
            for adapter, weight in row:
                gains_k[places[adapter]] += weight * adapter.scale
        (gains_tk,) = to_device([gains_nk.repeat(counts, 0)], weights_kp.device, np.float32)
        return weights_kp, gains_tk
