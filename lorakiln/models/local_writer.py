"""Writes with a Hugging Face model in this process, causal or sequence-to-sequence, in batches."""

import math
import random
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from lorakiln.models.chat import Chat
from lorakiln.models.decoding import Decoding
from lorakiln.models.hardware import generation_rows, is_out_of_memory, keep_freed_memory
from lorakiln.models.kernels import streamline
from lorakiln.models.loading import load_language_model, load_tokenizer
from lorakiln.models.writer import Reply, Request
from lorakiln.schemas.config import Augment, Resources

TOP_K = 50
_IDLE_SHARE = 0.2
"""Rows that have ended leave the batch once they are so many, since that copies the cache."""


class LocalWriter:
    def __init__(self, folder: Path, recipe: Augment, resources: Resources) -> None:
        keep_freed_memory()
        self._model = load_language_model(folder, resources.precision)
        streamline(self._model)
        self._tokenizer = load_tokenizer(folder)
        self._chat = None if self._model.config.is_encoder_decoder else Chat(self._tokenizer)
        self._stops = self._chat.stop_tokens if self._chat else [self._tokenizer.eos_token_id]
        self._recipe = recipe
        self.at_once = resources.generation_batch or generation_rows(self._model)
        self.follows_instructions = self._chat is not None

    def write(self, requests: Sequence[Request]) -> list[Reply]:
        encoded = {text: self._encode(text) for text in {request.prompt for request in requests}}
        prompts = [encoded[request.prompt] for request in requests]
        # Neighbours in this order need little padding and finish at about the same time.
        order = sorted(
            range(len(requests)),
            key=lambda i: (requests[i].max_tokens, len(prompts[i]), prompts[i]),
        )
        replies: dict[int, Reply] = {}
        while rest := order[len(replies) :]:
            batch = rest[: math.ceil(len(rest) / math.ceil(len(rest) / self.at_once))]
            try:
                written = self._generate([prompts[i] for i in batch], [requests[i] for i in batch])
                replies.update(zip(batch, written, strict=True))
            except Exception as error:
                if len(batch) == 1 or not is_out_of_memory(error):
                    raise
                self.at_once = len(batch) // 2
        return [replies[i] for i in range(len(requests))]

    def _encode(self, prompt: str) -> tuple[int, ...]:
        if self._chat:
            return tuple(self._chat.prompt(prompt))
        return tuple(self._tokenizer.encode(prompt, truncation=True, split_special_tokens=True))

    @torch.inference_mode()
    def _generate(self, prompts: list[tuple[int, ...]], requests: list[Request]) -> list[Reply]:
        dice = [None if each.seed is None else random.Random(each.seed) for each in requests]
        written: list[list[int]] = [[] for _ in requests]
        decoding, rows, ended = Decoding(self._model, prompts), list(range(len(requests))), set()
        while True:
            token_b = self._sample(decoding.logits_bv, [dice[row] for row in rows])
            for row, token in zip(rows, token_b.tolist(), strict=True):
                if row not in ended:
                    written[row].append(token)
                    if token in self._stops or len(written[row]) >= requests[row].max_tokens:
                        ended.add(row)
            going = [b for b, row in enumerate(rows) if row not in ended]
            if not going:
                return list(map(self._reply, written))
            if len(going) <= (1 - _IDLE_SHARE) * len(rows):
                decoding.keep(kept_b := token_b.new_tensor(going))
                token_b, rows = token_b[kept_b], [rows[b] for b in going]
            decoding.extend(token_b)

    def _sample(self, logits_bv: Tensor, dice: list[random.Random | None]) -> Tensor:
        """Top-p sampling, where each row draws from its own seed, whatever its batch mates."""
        if not any(dice):
            return logits_bv.max(-1).indices
        top_bk, tokens_bk = logits_bv.float().topk(min(TOP_K, logits_bv.shape[1]))
        chance_bk = (top_bk / self._recipe.temperature).softmax(-1)
        chance_bk[chance_bk.cumsum(-1) - chance_bk >= self._recipe.top_p] = 0
        mass_bk = chance_bk.cumsum(-1)
        draw_b = mass_bk.new_tensor([die.random() if die else 0 for die in dice])
        choice_b1 = (mass_bk < draw_b[:, None] * mass_bk[:, -1:]).sum(-1, keepdim=True)
        return tokens_bk.gather(1, choice_b1)[:, 0]

    def _reply(self, tokens: list[int]) -> Reply:
        complete = tokens[-1] in self._stops
        text = self._tokenizer.decode(tokens[: len(tokens) - complete], skip_special_tokens=True)
        return Reply(text.strip(), len(tokens), complete)
