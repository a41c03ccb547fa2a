"""Runs a Llama on an x86 CPU with one kernel call a layer, for generation.

A pass of one token has to read every weight and does little else. So the weights are int8, and the
rest is nearly exact: the inputs of products have 13 bits, and all other numbers are float32.
"""

import ctypes
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from lorakiln.models.ops import ragged
from lorakiln.models.ops.int8 import Int8Matrix, recording
from lorakiln.models.ops.kv_cache import KVCache
from lorakiln.models.ops.native import Kernels, kernels_for
from lorakiln.models.ops.operands import OPERANDS

_ARCHITECTURES = ("llama", "mistral", "qwen2")
"""The kernel is these models' layer, written out in C."""
_PROJECTIONS = (
    *(f"self_attn.{name}_proj" for name in ("q", "k", "v", "o")),
    *(f"mlp.{name}_proj" for name in ("gate", "up", "down")),
)
_SCRATCH = ("left", "right", "normed", "bytes", "step", "hidden")
_PRODUCTS_PER_THREAD = 4e9
"""With fewer multiplications than this, a thread would mostly spin, waiting for the others."""
_TOKENS_PER_READING = 16
"""Reading a weight from memory takes as long as multiplying by it for so many tokens."""

_Matrix = ctypes.c_void_p * 5


class _Layer(ctypes.Structure):
    _fields_ = (
        ("matrices", _Matrix * len(_PROJECTIONS)),
        ("norms", ctypes.c_void_p * 2),
        ("width", ctypes.c_long),
        ("inner", ctypes.c_long),
        ("epsilon", ctypes.c_float),
    )


class Int8Transformer:
    """Computes a frozen model's logits, over a KV cache and with adapters for each token."""

    def __init__(self, kernels: Kernels, model: Any, sample: Sequence[int]) -> None:
        """`sample` is any text's tokens, which show the channels that are outliers."""
        self._kernels, self._config, body = kernels, model.config, model.model
        self._embed, self._rotary = body.embed_tokens, body.rotary_emb
        self._weights = model.num_parameters()
        with recording(model) as seen, torch.no_grad():
            model(torch.tensor([sample]), use_cache=False, logits_to_keep=len(sample) // 4)
        samples = {model.get_submodule(name): x_ti for name, (x_ti, _) in seen.items()}

        def quantized(linear: nn.Linear) -> Int8Matrix:
            return Int8Matrix(kernels, linear.weight, linear.bias, samples[linear], fine=True)

        self._head, self._norm_d = quantized(model.lm_head), body.norm.weight.float()
        self._size, self._scaling = (first := body.layers[0].self_attn).head_dim, first.scaling
        self._layers = []
        for each in body.layers:
            matrices = [quantized(each.get_submodule(name)) for name in _PROJECTIONS]
            norms = [
                n.weight.float() for n in (each.input_layernorm, each.post_attention_layernorm)
            ]
            layer = _Layer(
                tuple(tuple(map(Tensor.data_ptr, matrix.operands)) for matrix in matrices),
                tuple(map(Tensor.data_ptr, norms)),
                *each.mlp.down_proj.weight.shape,
                self._config.rms_norm_eps,
            )
            layer.owners = matrices, norms  # keeps the addresses valid
            self._layers.append(layer)

    @staticmethod
    def kernels(model: PreTrainedModel) -> Kernels | None:
        """Returns None unless there are kernels for this machine and this model."""
        config = model.config
        if config.model_type not in _ARCHITECTURES or config.hidden_act != "silu":
            return None
        kernels = kernels_for(model.device, torch.float32)
        size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
        widths = config.hidden_size, config.intermediate_size, config.vocab_size, size // 2
        if not (kernels and kernels.supports(*widths) and ragged.is_supported(kernels, size)):
            return None
        return None if getattr(config, "sliding_window", None) else kernels

    def threads(self, tokens: int) -> AbstractContextManager[None]:
        """Limits the calling thread's work, torch's too, to the threads that such a pass fills."""
        products = self._weights * (tokens + _TOKENS_PER_READING)
        return self._kernels.threads(max(1, int(products / _PRODUCTS_PER_THREAD)))

    def __call__(
        self,
        tokens_t: Tensor,
        wanted_l: Tensor,
        kv_cache: KVCache,
        sequences: Sequence[tuple[list[int], int]],
        weights_kp: Tensor,
        gains_tk: Tensor,
    ) -> Tensor:
        """Returns the logits at the places `wanted_l`, and stores the tokens' keys and values.

        Each of `sequences` has the slots of all its tokens, and how many of those are new.
        `weights_kp` holds the adapters as `AdapterLayout` does.
        """
        config, lists = self._config, _key_lists(sequences)
        x_td = self._embed(tokens_t).float()
        cos, sin = self._rotary(x_td, torch.from_numpy(lists.count_t - 1)[None])
        q_thd = x_td.new_empty(len(x_td), config.num_attention_heads, self._size)
        like_02hd = x_td.new_empty(0, 2, config.num_key_value_heads, self._size)
        caches = [kv_cache.layer(n, like_02hd) for n in range(len(self._layers))]
        qkv = q_thd, caches[0][:, 0], caches[0][:, 1]
        attention = ragged.attention_arguments(self._kernels, qkv, lists, self._scaling, None)
        sizes = attention, len(caches[0]), weights_kp.stride(0), len(weights_kp)
        operands = OPERANDS["transformer_layer"](self._layers[0], *sizes)
        scratch = [operands[role].empty(self._kernels.dtype) for role in _SCRATCH]
        factors = weights_kp.chunk(len(self._layers), 1)
        for layer, cache, factors_kp in zip(self._layers, caches, factors, strict=True):
            tensors = x_td, cache, cos, sin, factors_kp, gains_tk, *scratch
            self._kernels("transformer_layer", *tensors, layer, *sizes)
        norm = self._norm_d.shape, self._norm_d, config.rms_norm_eps
        return self._head(nn.functional.rms_norm(x_td[wanted_l], *norm))


def _key_lists(sequences: Sequence[tuple[list[int], int]]) -> ragged.KeyLists:
    length_s = np.array([len(slots) for slots, _ in sequences])
    first_t = (length_s.cumsum() - length_s).repeat([new for _, new in sequences])
    count_t = [len(slots) - later for slots, new in sequences for later in reversed(range(new))]
    return ragged.KeyLists.of(np.concatenate([slots for slots, _ in sequences]), first_t, count_t)
