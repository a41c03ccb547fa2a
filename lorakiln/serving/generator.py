"""One pass of the base model over many runs, in which every row has its own adapters."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import torch

from lorakiln.models.bank import Bank
from lorakiln.models.chat import Chat
from lorakiln.models.composition import ties
from lorakiln.models.kernels import streamline
from lorakiln.models.loading import context_length, load_language_model, load_tokenizer
from lorakiln.models.paging import PAGED_ATTENTION, Pages, Pool
from lorakiln.schemas.adapter import Adapter
from lorakiln.schemas.config import Precision
from lorakiln.serving.runs import Loaded, Row, Run


class Generator:
    """Its passes are for one thread at a time."""

    def __init__(self, folder: Path, precision: Precision, warmup: Adapter | None) -> None:
        self._model = load_language_model(folder, precision)
        self._model.set_attn_implementation(PAGED_ATTENTION)
        streamline(self._model)
        self._bank = Bank(self._model, warmup)
        self.pool = Pool()
        self.chat = Chat(load_tokenizer(folder))
        self.context_length = context_length(self._model.config)

    def load(self, adapter: Adapter) -> Loaded:
        """From any thread, since it only copies."""
        return Loaded(self._bank.from_adapter(adapter), adapter.scale)

    def tied(self, adapters: Sequence[Loaded]) -> Loaded:
        each = [(a.weights_rp, a.scale * len(a.weights_rp)) for a in adapters]
        return self.load(ties([self._bank.to_adapter(*one) for one in each]))

    @torch.inference_mode()
    def step(self, counts: dict[Run, int]) -> None:
        """Each run's rows read so many more of its tokens."""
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
        with self._adapted(rows, [count for _, count in sequences]):
            logits_lv = self._model(
                input_ids=pages.slot_t.new_tensor([tokens]),
                position_ids=pages.positions_t[None],
                logits_to_keep=pages.slot_t.new_tensor(wanted),
                use_cache=False,
                pages=pages,
            ).logits[0]
        log_chances = logits_lv.log_softmax(-1, torch.float32).split(sizes)
        for (run, count), own_lv in zip(counts.items(), log_chances, strict=True):
            run.advance(count, own_lv.unflatten(0, (len(run.going), len(own_lv) // len(run.going))))

    def release(self, run: Run, kept: Sequence[int] = ()) -> None:
        """Frees the slots of its other rows."""
        for row, slots in enumerate(run.slots):
            if row not in kept:
                self.pool.give_back(slots)

    def _adapted(self, rows: Sequence[Row], counts: Sequence[int]) -> AbstractContextManager[None]:
        adapters = dict.fromkeys(adapter for row in rows for adapter, _ in row)
        columns = {adapter: column for column, adapter in enumerate(adapters)}
        gates = [[0.0] * len(adapters) for _ in rows]
        for own, row in zip(gates, rows, strict=True):
            for adapter, weight in row:
                own[columns[adapter]] += weight * adapter.scale
        gates_tn = torch.tensor(gates).repeat_interleave(torch.tensor(counts), dim=0)
        weights = [adapter.weights_rp for adapter in adapters]
        return self._bank.applied(weights, gates_tn[None].to(self._model.device))
