"""A batch of prompts while a model continues them, one token at a time."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers import DynamicCache, EncoderDecoderCache, PreTrainedModel
from transformers.modeling_outputs import BaseModelOutput

from lorakiln.models.packing import padded

_ENCODED_ROWS = 12


class Decoding:
    """Equal prompts are read once. `logits_bv` has each row's scores for its next token."""

    logits_bv: Tensor

    def __init__(self, model: PreTrainedModel, prompts: Sequence[tuple[int, ...]]) -> None:
        self._model = model
        self._states_btd: Tensor | None = None
        distinct = {prompt: n for n, prompt in enumerate(dict.fromkeys(prompts))}
        side = "right" if model.config.is_encoder_decoder else "left"
        tokens_bt, self._mask_bt = padded(list(distinct), side, model.device)
        if model.config.is_encoder_decoder:
            self._states_btd = self._encoded(tokens_bt)
            self._cache = EncoderDecoderCache(DynamicCache(), DynamicCache())
            start = model.generation_config.decoder_start_token_id
            tokens_bt = tokens_bt.new_full((len(distinct), 1), start)
        else:
            self._cache = DynamicCache(config=model.config)
        self._read(tokens_bt)
        if len(distinct) < len(prompts):
            self.keep(tokens_bt.new_tensor([distinct[prompt] for prompt in prompts]))

    def extend(self, token_b: Tensor) -> None:
        if self._states_btd is None:
            self._mask_bt = torch.cat([self._mask_bt, torch.ones_like(token_b)[:, None]], dim=1)
        self._read(token_b[:, None])

    def keep(self, row_b: Tensor) -> None:
        """These become the batch's rows."""
        self._cache.reorder_cache(row_b)
        self._mask_bt, self.logits_bv = self._mask_bt[row_b], self.logits_bv.index_select(0, row_b)
        if self._states_btd is not None:  # by now only their shape matters: the cache has the rest
            self._states_btd = self._states_btd[:1].expand(len(row_b), -1, -1)

    def _encoded(self, tokens_bt: Tensor) -> Tensor:
        """A few neighbours at a time, which the caller's order makes alike in length."""
        rows = len(tokens_bt) if tokens_bt.is_cuda else _ENCODED_ROWS
        pieces = []
        for some_bt, mask_bt in zip(tokens_bt.split(rows), self._mask_bt.split(rows), strict=True):
            width = int(mask_bt.sum(1).max())
            output = self._model.get_encoder()(some_bt[:, :width], mask_bt[:, :width])
            pieces.append(pad(output.last_hidden_state, (0, 0, 0, tokens_bt.shape[1] - width)))
        return torch.cat(pieces)

    def _read(self, tokens_bt: Tensor) -> None:
        shared = {"attention_mask": self._mask_bt, "cache": self._cache, "use_cache": True}
        if self._states_btd is None:
            positions_bt = (self._mask_bt.cumsum(1) - 1).clamp(min=0)[:, -tokens_bt.shape[1] :]
            output = self._model(tokens_bt, position_ids=positions_bt, logits_to_keep=1, **shared)
        else:
            encoded = BaseModelOutput(self._states_btd)
            output = self._model(decoder_input_ids=tokens_bt, encoder_outputs=encoded, **shared)
        self.logits_bv = output.logits[:, -1]
