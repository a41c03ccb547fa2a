"""One pass of the base model over many runs, in which every row has its own adapters."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Self

import numpy as np
import torch
from transformers import PreTrainedModel

from lorakiln.generation.slots import AdapterSlots, Loaded
from lorakiln.models.chat import Chat
from lorakiln.models.composition import ties
from lorakiln.models.hardware import to_device
from lorakiln.models.kernels import streamline
from lorakiln.models.loading import context_length, load_language_model, load_tokenizer
from lorakiln.models.lora import MultiLoRA
from lorakiln.models.paging import PAGED_ATTENTION, Pages, Pool
from lorakiln.schemas.adapter import Adapter
from lorakiln.schemas.config import Precision
from lorakiln.serving.runs import Row, Run


class Generator:
    """Its passes are for one thread at a time."""

    def __init__(self, model: PreTrainedModel, chat: Chat, warmup: Adapter | None) -> None:
        self._model = model
        self._model.set_attn_implementation(PAGED_ATTENTION)
        streamline(self._model)
        self._lora = MultiLoRA(self._model)
        self._slots = AdapterSlots(self._lora.layout.width, self._model.dtype, self._model.device)
        self._warmup: Row = [(self.load(warmup), 1.0)] if warmup else []
        self.pool = Pool()
        self.chat = chat
        self.context_length = context_length(self._model.config)

    @classmethod
    def from_folder(cls, folder: Path, precision: Precision, warmup: Adapter | None) -> Self:
        return cls(load_language_model(folder, precision), Chat(load_tokenizer(folder)), warmup)

    def load(self, adapter: Adapter) -> Loaded:
        """From any thread, since it only copies on the host."""
        return Loaded(self._lora.layout.from_adapter(adapter), adapter.scale)

    def tied(self, adapters: Sequence[Loaded]) -> Loaded:
        each = [(a.weights_rp, a.scale * len(a.weights_rp)) for a in adapters]
        return self.load(ties([self._lora.layout.to_adapter(*one) for one in each]))

    @torch.inference_mode()
    def step(self, counts: dict[Run, int]) -> None:
        """Each run's rows read so many more of its tokens. The host waits once, at the end."""
        tokens: list[int] = []
        wanted: list[int] = []
        sequences, rows, sizes = [], [], []
        for run, count in counts.items():
            places = run.wanted(count)
            sizes.append(len(run.going) * len(places))
            for row in run.going:
                run.slots[row] += self.pool.take(run.read + count - len(run.slots[row]))
                wanted += [len(tokens) + place - run.read for place in places]
                tokens += run.tokens[run.read : run.read + count]
                sequences.append((run.slots[row], count))
                rows.append(run.prompt.rows[row])
        pages = Pages(self.pool, sequences, self._model.device)
        tokens_t, wanted_l = to_device([tokens, wanted], self._model.device)
        with self._adapted(rows, [count for _, count in sequences]):
            logits_lv = self._model(
                input_ids=tokens_t[None],
                position_ids=pages.positions_t[None],
                logits_to_keep=wanted_l,
                use_cache=False,
                pages=pages,
            ).logits[0]
        log_chances = logits_lv.log_softmax(-1, torch.float32).split(sizes)
        choices = [
            run.choose(count, own_lv.unflatten(0, (len(run.going), len(own_lv) // len(run.going))))
            for (run, count), own_lv in zip(counts.items(), log_chances, strict=True)
        ]
        for (run, count), choice in zip(counts.items(), torch.stack(choices).tolist(), strict=True):
            run.advance(count, choice)

    @torch.inference_mode()
    def unload(self) -> None:
        """Frees the adapters' slots, so that none outlasts its place in a cache."""
        self._slots.hold([])

    def release(self, run: Run, kept: Sequence[int] = ()) -> None:
        """Frees the slots of its other rows."""
        for row, slots in enumerate(run.slots):
            if row not in kept:
                self.pool.give_back(slots)

    def _adapted(self, rows: Sequence[Row], counts: Sequence[int]) -> AbstractContextManager[None]:
        rows = [[*row, *self._warmup] for row in rows]
        weights_kp, places = self._slots.hold([adapter for row in rows for adapter, _ in row])
        gates_nk = np.zeros((len(rows), len(weights_kp)), np.float32)
        for gates_k, row in zip(gates_nk, rows, strict=True):
            for adapter, weight in row:
                gates_k[places[adapter]] += weight * adapter.scale
        (gates_tk,) = to_device([gates_nk.repeat(counts, 0)], weights_kp.device, np.float32)
        return self._lora.applied(weights_kp[None], gates_tk[None].to(weights_kp.dtype))
