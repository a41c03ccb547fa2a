"""Runs the base model on batches in which every row has its own adapters."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from transformers import DynamicCache

from lorakiln.models.bank import Bank
from lorakiln.models.chat import Chat, Sample
from lorakiln.models.kernels import streamline
from lorakiln.models.loading import load_language_model, load_tokenizer
from lorakiln.models.packing import padded
from lorakiln.models.prompts import QUOTES
from lorakiln.schemas.adapter import Adapter
from lorakiln.schemas.config import Precision

BATCH_ROWS = 32
BATCH_TOKENS = 4096
JUDGED_TOKENS = 64
"""How much of a question `likelihoods` looks at."""

Row = Sequence[tuple[Adapter, float]]
"""Adapters whose updates are added, each with its weight."""


@dataclass(frozen=True)
class Prompt:
    tokens: list[int]
    quoted: bool
    """The reply ends at a closing quote."""
    rows: Sequence[Row]
    shares: Sequence[float] = (1.0,)
    """The next token's chances are those of the rows, mixed in these shares."""


@dataclass
class Completion:
    text: str = ""
    log_chance: float = 0
    tokens: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class _Start:
    """One prompt as each of these rows has read it."""

    tokens: list[int]
    rows: list[Row]
    cache: DynamicCache
    logits_bv: Tensor


class Generator:
    """For one thread at a time."""

    def __init__(self, folder: Path, precision: Precision, warmup: Adapter | None) -> None:
        self._model = load_language_model(folder, precision)
        streamline(self._model)
        self._bank = Bank(self._model, warmup)
        self._weights: WeakKeyDictionary[Adapter, Tensor] = WeakKeyDictionary()
        self._start: _Start | None = None
        self.chat = Chat(load_tokenizer(folder))
        self.context_length: int = self._model.config.max_position_embeddings

    @torch.inference_mode()
    def complete(self, prompts: Sequence[Prompt], max_tokens: int) -> list[Completion]:
        """Decodes greedily."""
        completions = [Completion() for _ in prompts]
        for batch in _batches([(len(prompt.rows), len(prompt.tokens)) for prompt in prompts]):
            self._decode([(prompts[i], completions[i]) for i in batch], max_tokens)
        return completions

    @torch.inference_mode()
    def likelihoods(self, questions: Sequence[tuple[str, Row]]) -> list[float]:
        """The log of the chance that the model, with each row's adapters, asks that question.

        A lone question is read as its whole prompt, so that `complete` needn't read it again.
        """
        samples = [self.chat.asking(question, JUDGED_TOKENS) for question, _ in questions]
        whole = self._whole_prompt({question for question, _ in questions}, samples)
        found: dict[int, float] = {}
        for batch in _batches([(1, len(sample.tokens)) for sample in samples]):
            inputs = [whole or samples[i].tokens for i in batch]
            tokens_bt, mask_bt = padded(inputs, "right", self._device)
            first, rows = samples[0].first_target, [questions[i][1] for i in batch]
            with self._adapted(rows):
                cache = DynamicCache(config=self._model.config)
                logits_btv = self._model(tokens_bt, mask_bt, cache=cache, use_cache=True).logits
            self._start = _Start(whole, rows, cache, logits_btv[:, -1].clone()) if whole else None
            for i, tokens_t, logits_tv in zip(batch, tokens_bt, logits_btv, strict=True):
                end = len(samples[i].tokens)
                chances_tv = logits_tv[first - 1 : end - 1].float().log_softmax(-1)
                found[i] = chances_tv.gather(1, tokens_t[first:end, None]).sum().item()
        return [found[i] for i in range(len(samples))]

    def _whole_prompt(self, questions: set[str], samples: list[Sample]) -> list[int] | None:
        if len(questions) != 1 or len(tokens := self.chat.prompt(*questions)) > 2 * JUDGED_TOKENS:
            return None
        return tokens if tuple(tokens[: len(samples[0].tokens)]) == samples[0].tokens else None

    def _resumed(self, prompts: list[Prompt]) -> tuple[DynamicCache, Tensor | None]:
        """With the first token's log chances, if `likelihoods` has just read this very prompt."""
        start, self._start = self._start, None
        rows = [row for prompt in prompts for row in prompt.rows]
        if start and len(rows) == 1 and prompts[0].tokens == start.tokens and rows[0] in start.rows:
            row_1 = torch.tensor([start.rows.index(rows[0])], device=self._device)
            start.cache.batch_select_indices(row_1)
            return start.cache, start.logits_bv[row_1].float().log_softmax(-1)
        return DynamicCache(config=self._model.config), None

    def _decode(self, going: list[tuple[Prompt, Completion]], max_tokens: int) -> None:
        """b counts the rows of all prompts that are still going. One that ends leaves the batch."""
        rows = [prompt.tokens for prompt, _ in going for _ in prompt.rows]
        tokens_bt, mask_bt = padded(rows, "left", self._device)
        cache, known_bv = self._resumed([prompt for prompt, _ in going])
        while going:
            sizes = [len(prompt.rows) for prompt, _ in going]
            sizes_p = mask_bt.new_tensor(sizes)
            shares = [share for prompt, _ in going for share in prompt.shares]
            log_shares_b1 = torch.tensor(shares, device=self._device).log()[:, None]
            ended = [False]
            with self._adapted([row for prompt, _ in going for row in prompt.rows]):
                while not any(ended):
                    own_bv = self._next(tokens_bt, mask_bt, cache) if known_bv is None else known_bv
                    chances_bv, known_bv = own_bv + log_shares_b1, None
                    mixed_pv = torch.stack([each.logsumexp(0) for each in chances_bv.split(sizes)])
                    chance_p, token_p = mixed_pv.max(-1)
                    steps = zip(going, token_p.tolist(), chance_p.tolist(), strict=True)
                    ended = [
                        self._extend(*each, t, chance, max_tokens) for each, t, chance in steps
                    ]
                    tokens_bt = token_p.repeat_interleave(sizes_p)[:, None]
                    mask_bt = torch.cat([mask_bt, torch.ones_like(tokens_bt)], dim=1)
            kept = (1 - mask_bt.new_tensor(ended)).repeat_interleave(sizes_p).nonzero()[:, 0]
            cache.batch_select_indices(kept)
            tokens_bt, mask_bt = tokens_bt[kept], mask_bt[kept]
            going = [each for each, done in zip(going, ended, strict=True) if not done]

    def _next(self, tokens_bt: Tensor, mask_bt: Tensor, cache: DynamicCache) -> Tensor:
        positions_bt = (mask_bt.cumsum(1) - 1).clamp(min=0)[:, -tokens_bt.shape[1] :]
        output = self._model(
            input_ids=tokens_bt,
            attention_mask=mask_bt,
            position_ids=positions_bt,
            cache=cache,
            use_cache=True,
            logits_to_keep=1,
        )
        return output.logits[:, -1].float().log_softmax(-1)

    def _extend(
        self, prompt: Prompt, completion: Completion, token: int, chance: float, max_tokens: int
    ) -> bool:
        """True if that was its last token."""
        completion.log_chance += chance
        if token in self.chat.stop_tokens:
            return True
        completion.tokens.append(token)
        completion.text = self.chat.tokenizer.decode(completion.tokens, skip_special_tokens=True)
        if prompt.quoted and (quote := QUOTES.search(completion.text)):
            completion.text = completion.text[: quote.start()]
            return True
        return len(completion.tokens) >= min(max_tokens, self.context_length - len(prompt.tokens))

    def _adapted(self, rows: Sequence[Row]) -> AbstractContextManager[None]:
        adapters = dict.fromkeys(adapter for row in rows for adapter, _ in row)
        columns = {adapter: column for column, adapter in enumerate(adapters)}
        gates_b1n = torch.zeros(len(rows), 1, len(adapters))
        for b, row in enumerate(rows):
            for adapter, weight in row:
                gates_b1n[b, 0, columns[adapter]] += weight * adapter.scale
        for adapter in (adapter for adapter in adapters if adapter not in self._weights):
            self._weights[adapter] = self._bank.from_adapter(adapter).to(self._model.dtype)
        weights = [self._weights[adapter] for adapter in adapters]
        return self._bank.applied(weights, gates_b1n.to(self._device))

    @property
    def _device(self) -> torch.device:
        return self._model.device


def _batches(sizes: list[tuple[int, int]]) -> Iterator[list[int]]:
    """Groups the indexes of (rows, tokens in each) by like length."""
    batch: list[int] = []
    rows = 0
    for i in sorted(range(len(sizes)), key=lambda i: sizes[i][1]):
        more, tokens = sizes[i]
        if batch and (rows + more > BATCH_ROWS or (rows + more) * tokens > BATCH_TOKENS):
            yield batch
            batch, rows = [], 0
        batch.append(i)
        rows += more
    if batch:
        yield batch
