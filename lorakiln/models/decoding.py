"""Runs prefill and decode on a batch of prompts, with any model of transformers."""

from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import DynamicCache, EncoderDecoderCache, PreTrainedModel
from transformers.modeling_outputs import BaseModelOutput

from lorakiln.models.hardware import to_device
from lorakiln.models.loading import cache_argument

_IDLE_SHARE = 0.2
"""Finished rows leave the batch once they are this share of it, since that copies the KV cache."""

Prompt = tuple[int, ...]


class Decoder(Protocol):
    """Returns from `prefill` and `decode` the next-token logits, as [sequences, vocabulary]."""

    def prefill(self, prompts: Sequence[Prompt]) -> Tensor:
        """Begins a new batch with these prompts."""

    def decode(self, parents: Sequence[int], tokens: Sequence[int]) -> Tensor:
        """Replaces the sequences with the last call's `parents`, each extended by its token."""

    def release(self) -> None:
        """Frees the batch's KV cache."""


class CachedDecoder:
    """Implements `Decoder` with the model's own forward pass and KV cache."""

    def __init__(self, model: PreTrainedModel) -> None:
        self._model = model
        self._cache_name = cache_argument(model)
        self.release()

    def release(self) -> None:
        self._cache = DynamicCache(config=self._model.config)
        self._encoded_btd: Tensor | None = None
        self._rows: list[int] = []
        """Maps each sequence to its row of the KV cache."""

    def prefill(self, prompts: Sequence[Prompt]) -> Tensor:
        self.release()
        model, self._rows = self._model, list(range(len(prompts)))
        side = "right" if model.config.is_encoder_decoder else "left"
        tokens_bt, self._mask_bt = padded(prompts, side, model.device)
        if model.config.is_encoder_decoder:
            self._encoded_btd = model.get_encoder()(tokens_bt, self._mask_bt).last_hidden_state
            self._cache = EncoderDecoderCache(DynamicCache(), DynamicCache())
            start = model.generation_config.decoder_start_token_id
            tokens_bt = tokens_bt.new_full((len(prompts), 1), start)
        return self._forward(tokens_bt)

    def decode(self, parents: Sequence[int], tokens: Sequence[int]) -> Tensor:
        rows, device = [self._rows[parent] for parent in parents], self._model.device
        if len(set(rows)) < len(rows) or len(rows) <= (1 - _IDLE_SHARE) * len(self._mask_bt):
            self._keep(*to_device([rows], device))
            rows = list(range(len(rows)))
        self._rows = rows
        row_n, token_n = to_device([rows, tokens], device)
        token_b1 = token_n.new_zeros(len(self._mask_bt)).index_copy_(0, row_n, token_n)[:, None]
        if self._encoded_btd is None:
            self._mask_bt = torch.cat([self._mask_bt, torch.ones_like(token_b1)], dim=1)
        return self._forward(token_b1).index_select(0, row_n)

    def _keep(self, row_b: Tensor) -> None:
        self._cache.reorder_cache(row_b)
        self._mask_bt = self._mask_bt[row_b]
        if self._encoded_btd is not None:  # only its shape matters now: the cache has the rest
            self._encoded_btd = self._encoded_btd[:1].expand(len(row_b), -1, -1)

    def _forward(self, tokens_bt: Tensor) -> Tensor:
        shared = {"attention_mask": self._mask_bt, self._cache_name: self._cache, "use_cache": True}
        if self._encoded_btd is None:
            positions_bt = (self._mask_bt.cumsum(1) - 1).clamp(min=0)[:, -tokens_bt.shape[1] :]
            output = self._model(tokens_bt, position_ids=positions_bt, logits_to_keep=1, **shared)
        else:
            encoded = BaseModelOutput(self._encoded_btd)
            output = self._model(decoder_input_ids=tokens_bt, encoder_outputs=encoded, **shared)
        return output.logits[:, -1]


def padded(rows: Sequence[Sequence[int]], side: str, device: torch.device) -> tuple[Tensor, Tensor]:
    """Returns the tokens and their mask, with a row for each sequence."""
    tokens = [torch.tensor(row) for row in rows]
    masks = list(map(torch.ones_like, tokens))
    tokens_bt, mask_bt = to_device(
        [pad_sequence(t, True, 0, side) for t in (tokens, masks)], device
    )
    return tokens_bt, mask_bt
