"""Runs T5's forward pass on the CPU kernels, for the augmenter and the second reader.

Unlike transformers, it pads nothing, never reorders its KV cache, can multiply in int8, can cache
the encoder's outputs, and keeps one copy of a prompt's keys and values for all its samples.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from lorakiln.models.decoding import Prompt
from lorakiln.models.ops.fused import fuse_layers
from lorakiln.models.ops.int8 import Int8Matrix, recording
from lorakiln.models.ops.native import Kernels, kernels_for
from lorakiln.models.ops.ragged import KeyLists, PositionBias, is_supported, ragged_attention

BATCH_SIZE = 192
"""Batches are large, since a step reads all the decoder's weights however few sequences run."""
ENCODER_TOKENS = 768
"""One pass of the encoder takes this many tokens, so that the CPU's cache holds the activations."""
ENCODER_CACHE_TOKENS = 32_768
"""Encoder outputs are cached because the method `spans` repeats most of its prompts."""

_Product = Callable[[Tensor], Tensor]


def supported_kernels(model: Any) -> Kernels | None:
    """Returns the CPU kernels if the model is a T5 that `T5Decoder` can run here, or else None."""
    config = model.config
    kernels = kernels_for(model.device, model.dtype) if config.model_type == "t5" else None
    if kernels and is_supported(kernels, config.d_kv):
        return kernels if kernels.supports(config.d_model, config.d_ff, config.vocab_size) else None
    return None


class _Layer:
    def __init__(self, block: Any, kernels: Kernels, fuse: Callable[..., _Product]) -> None:
        own, *cross, dense = block.layer
        attention, feed_forward = own.SelfAttention, dense.DenseReluDense
        self.attention_norm, self._dense_norm = own.layer_norm, dense.layer_norm
        self.qkv, self.out = fuse(attention.q, attention.k, attention.v), fuse(attention.o)
        self._is_gated = hasattr(feed_forward, "wi_0")
        ups = [feed_forward.wi_0, feed_forward.wi_1] if self._is_gated else [feed_forward.wi]
        self._up, self._act, self._down = fuse(*ups), feed_forward.act, fuse(feed_forward.wo)
        self._kernels = kernels
        for layer in cross:
            attention, self.cross_norm = layer.EncDecAttention, layer.layer_norm
            self.cross_q, self.cross_out = fuse(attention.q), fuse(attention.o)
            self.cross_kv = fuse(attention.k, attention.v)

    def feed_forward(self, x_td: Tensor) -> Tensor:
        hidden_tx = self._up(self._dense_norm(x_td))
        if not self._is_gated:
            return self._down(self._act(hidden_tx))
        gate_tf, up_tf = hidden_tx.chunk(2, dim=-1)
        if not isinstance(self._act, nn.GELU):
            return self._down(self._act(gate_tf) * up_tf)
        self._kernels("gated_gelu", y_tf := x_td.new_empty(up_tf.shape), hidden_tx, *up_tf.shape)
        return self._down(y_tf)


class T5Decoder:
    """Implements `Decoder` for T5. t counts tokens, n sequences, h heads, and k a head's width."""

    def __init__(
        self, model: Any, kernels: Kernels, calibration: Prompt | None = None, caches: bool = True
    ) -> None:
        """Modifies the model in place. Given `calibration` tokens, it multiplies in int8."""
        from cachetools import LRUCache  # which a machine that only runs the GPU check lacks

        self._caches = caches
        fuse_layers(model, kernels)
        self._kernels, self._start = kernels, model.generation_config.decoder_start_token_id
        samples = _linear_inputs(model, calibration, self._start) if calibration else {}

        def fuse(*linears: nn.Linear) -> _Product:
            weight_oi = torch.cat([each.weight for each in linears])
            if calibration:
                return Int8Matrix(kernels, weight_oi, None, samples[linears[0]])
            return lambda x: linear(x, weight_oi)

        config, encoder, decoder = model.config, model.encoder, model.decoder
        self._heads = config.num_heads, config.d_kv
        self._embed_input, self._embed_output = encoder.embed_tokens, decoder.embed_tokens
        self._encoder = [_Layer(block, kernels, fuse) for block in encoder.block]
        self._decoder = [_Layer(block, kernels, fuse) for block in decoder.block]
        self._encoder_norm, self._decoder_norm = encoder.final_layer_norm, decoder.final_layer_norm
        self._encoder_bias, self._decoder_bias = (
            stack.block[0].layer[0].SelfAttention.compute_bias for stack in (encoder, decoder)
        )
        self._head = fuse(model.lm_head)
        self._output_scale = config.d_model**-0.5 if config.scale_decoder_outputs else 1.0
        self._encoder_cache = LRUCache[Prompt, Tensor](ENCODER_CACHE_TOKENS, len)
        self.release()

    def release(self) -> None:
        self._cross_kv: list[Tensor] = []
        """Holds for each layer the keys and values of the prompts' tokens: [t, 2, h, k]."""
        self._self_kv: list[Tensor] = []
        """Holds for each layer the keys and values of the generated tokens, and room for more."""
        self._generated = 0

    def prefill(self, prompts: Sequence[Prompt]) -> Tensor:
        self.release()
        encoded_td = torch.cat(self._encoded(prompts))
        for layer in self._decoder:
            self._cross_kv.append(self._by_head(layer.cross_kv(encoded_td)))
            self._self_kv.append(encoded_td.new_empty(16 * len(prompts), 2, *self._heads))
        length_n = np.array([len(prompt) for prompt in prompts])
        self._prompts = KeyLists.of(range(len(encoded_td)), length_n.cumsum() - length_n, length_n)
        self._paths_nt = np.empty((len(prompts), 0), np.int32)
        return self.decode(range(len(prompts)), [self._start] * len(prompts))

    def decode(self, parents: Sequence[int], tokens: Sequence[int]) -> Tensor:
        parent_n, before = np.array(parents), self._prompts
        self._prompts = KeyLists(before.keys_n, before.first_t[parent_n], before.count_t[parent_n])
        new = slice(self._generated, self._generated + len(tokens))
        self._generated = new.stop
        self._paths_nt = np.column_stack([self._paths_nt[parent_n], range(new.start, new.stop)])
        count, length = self._paths_nt.shape
        paths = KeyLists.of(self._paths_nt.ravel(), np.arange(count) * length, [length] * count)
        bias = PositionBias(self._decoder_bias(length, length)[0, :, -1], [0] * count)

        x_nd = self._embed_output(torch.tensor(tokens))
        for n, layer in enumerate(self._decoder):
            while len(kv_t2hk := self._self_kv[n]) < new.stop:
                self._self_kv[n] = torch.cat([kv_t2hk, kv_t2hk])
            qkv_n3hk = self._by_head(layer.qkv(layer.attention_norm(x_nd)))
            kv_t2hk[new] = qkv_n3hk[:, 1:]
            x_nd += layer.out(self._attend(qkv_n3hk[:, 0], kv_t2hk, paths, bias))
            q_nhk = layer.cross_q(layer.cross_norm(x_nd)).view(count, *self._heads)
            x_nd += layer.cross_out(self._attend(q_nhk, self._cross_kv[n], self._prompts))
            x_nd += layer.feed_forward(x_nd)
        return self._head(self._decoder_norm(x_nd) * self._output_scale)

    def _encoded(self, prompts: Sequence[Prompt]) -> list[Tensor]:
        """Returns the encoder's output for each prompt, from the cache where it can."""
        cached = {p: self._encoder_cache[p] for p in prompts if p in self._encoder_cache}
        new = [prompt for prompt in prompts if prompt not in cached]
        while new:
            size = np.cumsum([len(prompt) for prompt in new]).searchsorted(ENCODER_TOKENS) + 1
            some, new = new[:size], new[size:]
            outputs = self._encode(some).split(list(map(len, some)))
            cached.update(zip(some, map(torch.clone, outputs), strict=True))
        self._encoder_cache.update(cached if self._caches else {})
        return [cached[prompt] for prompt in prompts]

    def _encode(self, prompts: Sequence[Prompt]) -> Tensor:
        x_td = self._embed_input(torch.from_numpy(np.concatenate(prompts)))
        length_p, token_t = np.array([len(prompt) for prompt in prompts]), np.arange(len(x_td))
        first_t = (length_p.cumsum() - length_p).repeat(length_p)
        lists = KeyLists.of(token_t, first_t, length_p.repeat(length_p))
        # The bias goes by distance alone: the last query's row and the first one's hold them all.
        bias_hll = self._encoder_bias(lists.max_keys, lists.max_keys)[0]
        table_hx = torch.cat([bias_hll[:, -1], bias_hll[:, 0, 1:]], dim=1)
        bias = PositionBias(table_hx, lists.max_keys - 1 - (token_t - first_t))
        for layer in self._encoder:
            qkv_t3hk = self._by_head(layer.qkv(layer.attention_norm(x_td)))
            x_td += layer.out(self._attend(qkv_t3hk[:, 0], qkv_t3hk[:, 1:], lists, bias))
            x_td += layer.feed_forward(x_td)
        return self._encoder_norm(x_td)

    def _by_head(self, states_tx: Tensor) -> Tensor:
        return states_tx.view(len(states_tx), -1, *self._heads)

    def _attend(
        self, q_thk: Tensor, kv_s2hk: Tensor, lists: KeyLists, bias: PositionBias | None = None
    ) -> Tensor:
        qkv = q_thk, kv_s2hk[:, 0], kv_s2hk[:, 1]
        return ragged_attention(self._kernels, qkv, lists, bias=bias).flatten(1)


def _linear_inputs(model: Any, tokens: Prompt, start: int) -> dict[nn.Module, Tensor]:
    """Returns each linear layer's input as the model reads these tokens and repeats them."""
    with recording(model) as seen, torch.no_grad():
        model(torch.tensor([tokens]), decoder_input_ids=torch.tensor([[start, *tokens]]))
    return {model.get_submodule(name): x for name, (x, _) in seen.items()}
