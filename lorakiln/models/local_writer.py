"""Writes with a Hugging Face model in this process, causal or sequence-to-sequence, in batches."""

import random
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor
from transformers import LogitsProcessor
from transformers.modeling_outputs import BaseModelOutput

from lorakiln.models.chat import Chat
from lorakiln.models.hardware import is_out_of_memory
from lorakiln.models.loading import load_language_model, load_tokenizer
from lorakiln.models.packing import padded
from lorakiln.models.writer import Reply, Request
from lorakiln.schemas.config import Augment, Resources

TOP_K = 50


class LocalWriter:
    def __init__(self, folder: Path, recipe: Augment, resources: Resources) -> None:
        self._model = load_language_model(folder, resources.precision)
        self._tokenizer = load_tokenizer(folder)
        self._chat = None if self._model.config.is_encoder_decoder else Chat(self._tokenizer)
        self._stops = self._chat.stop_tokens if self._chat else [self._tokenizer.eos_token_id]
        self._recipe = recipe
        self._batch_size = resources.generation_batch
        self.follows_instructions = self._chat is not None

    def write(self, requests: Sequence[Request]) -> list[Reply]:
        prompts = [self._encode(request.prompt) for request in requests]
        # Neighbours in this order need little padding and finish at about the same time.
        order = sorted(
            range(len(requests)),
            key=lambda i: (requests[i].max_tokens, len(prompts[i]), prompts[i]),
        )
        replies: dict[int, Reply] = {}
        while batch := order[len(replies) : len(replies) + self._batch_size]:
            try:
                written = self._generate([prompts[i] for i in batch], [requests[i] for i in batch])
                replies.update(zip(batch, written, strict=True))
            except Exception as error:
                if len(batch) == 1 or not is_out_of_memory(error):
                    raise
                self._batch_size = len(batch) // 2
        return [replies[i] for i in range(len(requests))]

    def _encode(self, prompt: str) -> list[int]:
        if self._chat:
            return self._chat.prompt(prompt)
        return self._tokenizer.encode(prompt, truncation=True, split_special_tokens=True)

    @torch.inference_mode()
    def _generate(self, prompts: list[list[int]], requests: list[Request]) -> list[Reply]:
        tokens_bt, mask_bt = padded(prompts, "left" if self._chat else "right", self._model.device)
        encoded = {} if self._chat else {"encoder_outputs": self._encoded(tokens_bt, mask_bt)}
        output_bt = self._model.generate(
            input_ids=tokens_bt,
            attention_mask=mask_bt,
            **encoded,
            max_new_tokens=max(request.max_tokens for request in requests),
            logits_processor=[_SeededSampler(requests, self._recipe)],
            eos_token_id=self._stops,
            pad_token_id=self._stops[0],
        )
        written = output_bt[:, tokens_bt.shape[1] if self._chat else 1 :].tolist()
        return [self._reply(t[: r.max_tokens]) for t, r in zip(written, requests, strict=True)]

    def _encoded(self, tokens_bt: Tensor, mask_bt: Tensor) -> BaseModelOutput:
        """The samples of one prompt share one pass of the encoder."""
        rows_u2t, row_b = torch.stack([tokens_bt, mask_bt], 1).unique(dim=0, return_inverse=True)
        states_utd = self._model.get_encoder()(rows_u2t[:, 0], rows_u2t[:, 1]).last_hidden_state
        return BaseModelOutput(states_utd[row_b])

    def _reply(self, tokens: list[int]) -> Reply:
        end = next((i for i, token in enumerate(tokens) if token in self._stops), len(tokens))
        text = self._tokenizer.decode(tokens[:end], skip_special_tokens=True)
        return Reply(text.strip(), min(end + 1, len(tokens)), complete=end < len(tokens))


class _SeededSampler(LogitsProcessor):
    """Top-p sampling in which each row draws from its own seed, whatever its batch mates are."""

    def __init__(self, requests: list[Request], recipe: Augment) -> None:
        self._dice = [None if r.seed is None else random.Random(r.seed) for r in requests]
        self._recipe = recipe

    def __call__(self, input_ids: Tensor, scores_bv: Tensor) -> Tensor:
        top_bk, tokens_bk = scores_bv.topk(min(TOP_K, scores_bv.shape[1]))
        chance_bk = (top_bk / self._recipe.temperature).softmax(-1)
        chance_bk[chance_bk.cumsum(-1) - chance_bk >= self._recipe.top_p] = 0
        mass_bk = chance_bk.cumsum(-1)
        draw_b = mass_bk.new_tensor([die.random() if die else 0 for die in self._dice])
        choice_b1 = (mass_bk < draw_b[:, None] * mass_bk[:, -1:]).sum(-1, keepdim=True)
        return torch.full_like(scores_bv, -torch.inf).scatter_(1, tokens_bk.gather(1, choice_b1), 0)
