"""T5's forward pass, written out for the augmenter's many short prompts.

Beside that of transformers, it fuses the projections that share an input, can multiply in int8,
remembers what it has encoded, and keeps one copy of a prompt's keys and values for all its samples.
"""

from collections import Counter, OrderedDict
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from lorakiln.augmentation.backends.decoding import Prompt
from lorakiln.models.hardware import to_device
from lorakiln.models.kernels import streamline
from lorakiln.models.ops.attention import attend
from lorakiln.models.ops.int8 import Int8Matrix, recording

ENCODER_TOKENS = 768
"""In one pass of the encoder on a CPU, whose cache then holds the activations."""
REMEMBERED_TOKENS = 32_768
"""The method `spans` comes back to most of its prompts, for more samples."""
_IDLE_SHARE = 0.4
"""Prompts that have ended leave the batch once they are so many, since that copies the cache."""

_Product = Callable[[Tensor], Tensor]


class _Layer:
    def __init__(self, block: Any, fuse: Callable[..., _Product]) -> None:
        own, *cross, dense = block.layer
        attention, feed_forward = own.SelfAttention, dense.DenseReluDense
        self.attention_norm, self.dense_norm = own.layer_norm, dense.layer_norm
        self.qkv, self.out = fuse(attention.q, attention.k, attention.v), fuse(attention.o)
        self._is_gated = hasattr(feed_forward, "wi_0")
        ups = [feed_forward.wi_0, feed_forward.wi_1] if self._is_gated else [feed_forward.wi]
        self._up, self._act, self._down = fuse(*ups), feed_forward.act, fuse(feed_forward.wo)
        for layer in cross:
            attention, self.cross_norm = layer.EncDecAttention, layer.layer_norm
            self.cross_q, self.cross_out = fuse(attention.q), fuse(attention.o)
            self.cross_kv = fuse(attention.k, attention.v)

    def feed_forward(self, x_td: Tensor) -> Tensor:
        hidden_tf = self._up(self.dense_norm(x_td))
        if not self._is_gated:
            return self._down(self._act(hidden_tf))
        gate_tf, up_tf = hidden_tf.chunk(2, dim=-1)
        return self._down(self._act(gate_tf).mul_(up_tf))


class T5Decoder:
    """A `Decoder`. p counts prompts, l their tokens, n sequences, h heads and k a head's width."""

    def __init__(self, model: Any, calibration: Prompt | None = None) -> None:
        """Given `calibration` tokens, its products are in int8."""
        streamline(model)
        self._start = model.generation_config.decoder_start_token_id
        samples = _linear_inputs(model, calibration, self._start) if calibration else {}

        def fuse(*linears: nn.Linear) -> _Product:
            weight_oi = torch.cat([each.weight for each in linears])
            if calibration:
                return Int8Matrix(weight_oi, None, samples[linears[0]])
            return lambda x: linear(x, weight_oi)

        config, encoder, decoder = model.config, model.encoder, model.decoder
        self._heads, self._device = (config.num_heads, config.d_kv), model.device
        self._embed_input, self._embed_output = encoder.embed_tokens, decoder.embed_tokens
        self._encoder = [_Layer(block, fuse) for block in encoder.block]
        self._decoder = [_Layer(block, fuse) for block in decoder.block]
        self._encoder_norm, self._decoder_norm = encoder.final_layer_norm, decoder.final_layer_norm
        self._encoder_bias, self._decoder_bias = (
            stack.block[0].layer[0].SelfAttention.compute_bias for stack in (encoder, decoder)
        )
        self._head = fuse(model.lm_head)
        self._output_scale = config.d_model**-0.5 if config.scale_decoder_outputs else 1.0
        self._remembered: OrderedDict[Prompt, Tensor] = OrderedDict()
        self.release()

    def release(self) -> None:
        self._cross: list[Tensor] = []
        """For each layer, the keys and values of the prompts: [2, p, h, l, k]."""
        self._own: list[Tensor] = []
        """Likewise, of the tokens generated so far: [n, 2, h, tokens, k]."""
        self._prompts: list[int] = []
        """That of each sequence."""

    def prefill(self, prompts: Sequence[Prompt]) -> Tensor:
        self.release()
        encoded_td = torch.cat(self._encoded(prompts))
        token_pl, self._mask_p11l, _ = self._padding(prompts, encoded_td.dtype)
        for layer in self._decoder:
            self._cross.append(self._by_head(layer.cross_kv(encoded_td), token_pl))
            self._own.append(
                encoded_td.new_empty(len(prompts), 2, self._heads[0], 0, self._heads[1])
            )
        self._prompts = list(range(len(prompts)))
        return self.decode(self._prompts, [self._start] * len(prompts))

    def decode(self, parents: Sequence[int], tokens: Sequence[int]) -> Tensor:
        self._prompts = [self._prompts[parent] for parent in parents]
        self._drop_ended_prompts()
        # For attention to its prompt, a sequence takes one of `most` places beside its siblings.
        siblings, ranks = Counter[int](), []
        for prompt in self._prompts:
            ranks.append(siblings[prompt])
            siblings[prompt] += 1
        most, count = max(ranks) + 1, len(self._mask_p11l)
        places = [prompt * most + rank for prompt, rank in zip(self._prompts, ranks, strict=True)]
        parent_n, token_n, place_n = to_device([parents, tokens, places], self._device)

        x_nd, past = self._embed_output(token_n), self._own[0].shape[3]
        bias_1h1t = self._decoder_bias(past + 1, past + 1)[:, :, -1:]
        for n, layer in enumerate(self._decoder):
            qkv_n3h1k = layer.qkv(layer.attention_norm(x_nd)).unflatten(
                1, (3, self._heads[0], 1, -1)
            )
            kept = self._own[n].index_select(0, parent_n)
            own = self._own[n] = torch.cat([kept, qkv_n3h1k[:, 1:]], dim=3)
            x_nd += layer.out(
                attend(qkv_n3h1k[:, 0], *own.unbind(1), bias_1h1t, 1, None).flatten(1)
            )

            q_nd = layer.cross_q(layer.cross_norm(x_nd))
            q_md = q_nd.new_zeros(count * most, q_nd.shape[1]).index_copy_(0, place_n, q_nd)
            q_phmk = q_md.view(count, most, *self._heads).transpose(1, 2)
            out_phmk = attend(q_phmk, *self._cross[n].unbind(), self._mask_p11l, 1, None)
            x_nd += layer.cross_out(out_phmk.transpose(1, 2).reshape_as(q_md)[place_n])
            x_nd += layer.feed_forward(x_nd)
        return self._head(self._decoder_norm(x_nd) * self._output_scale)

    def _drop_ended_prompts(self) -> None:
        kept = {prompt: n for n, prompt in enumerate(dict.fromkeys(self._prompts))}
        if len(kept) <= (1 - _IDLE_SHARE) * len(self._mask_p11l):
            (kept_p,) = to_device([list(kept)], self._device)
            for n, states_2phlk in enumerate(self._cross):
                self._cross[n] = states_2phlk.index_select(1, kept_p)
            self._mask_p11l = self._mask_p11l[kept_p]
            self._prompts = [kept[prompt] for prompt in self._prompts]

    def _encoded(self, prompts: Sequence[Prompt]) -> list[Tensor]:
        """Returns the encoder's output for each. Neighbours should be alike in length."""
        known = {p: self._remembered.pop(p) for p in prompts if p in self._remembered}
        new = [prompt for prompt in prompts if prompt not in known]
        while new:
            size = len(new) if self._device.type == "cuda" else ENCODER_TOKENS // len(new[0]) + 1
            some, new = new[:size], new[size:]
            outputs = self._encode(some).split(list(map(len, some)))
            known.update(zip(some, map(torch.clone, outputs), strict=True))
        self._remembered.update(known)
        surplus = sum(map(len, self._remembered)) - REMEMBERED_TOKENS
        while surplus > 0:
            surplus -= len(self._remembered.popitem(last=False)[0])
        return [known[prompt] for prompt in prompts]

    def _encode(self, prompts: Sequence[Prompt]) -> Tensor:
        """The prompts lie end to end, and are padded only for attention."""
        x_td = self._embed_input(*to_device([np.concatenate(prompts)], self._device))
        token_pl, mask_p11l, place_t = self._padding(prompts, x_td.dtype)
        bias_phll = self._encoder_bias(token_pl.shape[1], token_pl.shape[1]) + mask_p11l
        for layer in self._encoder:
            qkv_3phlk = self._by_head(layer.qkv(layer.attention_norm(x_td)), token_pl)
            out_plhk = attend(*qkv_3phlk.unbind(), bias_phll.contiguous(), 1, None).transpose(1, 2)
            x_td += layer.out(out_plhk.flatten(2).flatten(0, 1).index_select(0, place_t))
            x_td += layer.feed_forward(x_td)
        return self._encoder_norm(x_td)

    def _padding(self, prompts: Sequence[Prompt], dtype: torch.dtype) -> tuple[Tensor, ...]:
        """Returns the token at each padded place, the mask, and the place of each token."""
        lengths_p1 = np.array([[len(prompt)] for prompt in prompts])
        starts_p1 = np.array([*accumulate(map(len, prompts), initial=0)])[:-1, None]
        is_real_pl = (column_l := np.arange(lengths_p1.max())) < lengths_p1
        arrays = [starts_p1 + column_l * is_real_pl, is_real_pl, np.flatnonzero(is_real_pl)]
        token_pl, real_pl, place_t = to_device(arrays, self._device)
        return token_pl, real_pl.to(dtype).log()[:, None, None], place_t

    def _by_head(self, states_tx: Tensor, token_pl: Tensor) -> Tensor:
        """[t, j * h * k] becomes [j, p, h, l, k], in one gather."""
        heads, width = self._heads
        row_j1h1 = torch.arange(states_tx.shape[1] // width, device=self._device)
        row_j1h1 = row_j1h1.view(-1, 1, heads, 1)
        row_jphl = token_pl[:, None] * row_j1h1.numel() + row_j1h1
        rows_md = states_tx.view(-1, width).index_select(0, row_jphl.flatten())
        return rows_md.view(*row_jphl.shape, width)


def _linear_inputs(model: Any, tokens: Prompt, start: int) -> dict[nn.Module, Tensor]:
    """What each linear layer takes as the model reads these tokens, and is made to repeat them."""
    with recording(model) as seen, torch.no_grad():
        model(torch.tensor([tokens]), decoder_input_ids=torch.tensor([[start, *tokens]]))
    return {model.get_submodule(name): x for name, (x, _) in seen.items()}
