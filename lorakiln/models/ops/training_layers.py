"""Runs a Llama on an x86 CPU with one kernel call a layer each way, for training in int8.

Around products this fast, torch's other steps would take as long again.
"""

import ctypes
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from lorakiln.models.ops import ragged
from lorakiln.models.ops.int8 import Int8Matrix, Samples
from lorakiln.models.ops.native import Kernels
from lorakiln.models.ops.operands import OPERANDS

_PRODUCTS = (
    ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
    ("self_attn.o_proj",),
    ("mlp.gate_proj", "mlp.up_proj"),
    ("mlp.down_proj",),
)
"""Projections of the same input are one product."""
_SAVED = ("qkv", "middle", "gate_up", "hidden")
_SCRATCH = ("left", "bytes", "step", "scratch")


class _Layer(ctypes.Structure):
    _fields_ = (
        ("matrices", ctypes.c_void_p * 5 * (2 * len(_PRODUCTS))),
        ("norms", ctypes.c_void_p * 2),
        ("width", ctypes.c_long),
        ("inner", ctypes.c_long),
        ("epsilon", ctypes.c_float),
    )


class _Sizes(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_long)
        for name in ("trees", "room", "threads", "runs", "slots", "rank", "stride")
    )


class Int8Layers:
    """Computes a frozen model's logits or losses on prefix trees, under adapters that learn."""

    def __init__(self, kernels: Kernels, model: Any, samples: Samples) -> None:
        self.kernels, self._config, self._body = kernels, model.config, model.model
        self._head = model.lm_head
        self._head_product = Int8Matrix(kernels, self._head.weight, None, samples[self._head][0])
        self.layers = [self._quantized(each, samples) for each in self._body.layers]

    def hidden(
        self,
        tokens_t: Tensor,
        positions_t: Tensor,
        trees: tuple[ragged.KeyLists, Tensor],
        slot_t: Tensor,
        weights_skp: Tensor,
        gains_k: Tensor,
    ) -> Tensor:
        """Returns what the head sees of each token, under the adapter in that token's slot."""
        x_td, attention = self._body.embed_tokens(tokens_t), self._body.layers[0].self_attn
        heads = self._config.num_attention_heads, self._config.num_key_value_heads
        qkv = [x_td.new_empty(len(x_td), count, attention.head_dim) for count in (*heads, heads[1])]
        lists, bounds_b = trees
        arguments = ragged.attention_arguments(self.kernels, qkv, lists, attention.scaling, None)
        rotary = self._body.rotary_emb(x_td, positions_t[None])
        run = _Pass(self, arguments, lists, bounds_b, rotary, slot_t, gains_k)
        return self._body.norm(_Body.apply(run, x_td, weights_skp.float().contiguous()))

    def logits(self, hidden_ld: Tensor) -> Tensor:
        return (self._head if hidden_ld.requires_grad else self._head_product)(hidden_ld)

    def losses(self, hidden_ld: Tensor, targets_l: Tensor) -> Tensor:
        """Returns each target's cross-entropy, with a gradient that is right to about 1%."""
        logits_lv = self._head_product(hidden_ld.detach())
        return _HeadLoss.apply(self.kernels, hidden_ld, logits_lv, self._head.weight, targets_l)

    def _quantized(self, layer: Any, samples: Samples) -> _Layer:
        forward, transposed = [], []
        for names in _PRODUCTS:
            parts = [getattr(each, "base", each) for each in map(layer.get_submodule, names)]
            weight_oi = torch.cat([each.weight for each in parts])
            bias_o = None if parts[0].bias is None else torch.cat([each.bias for each in parts])
            gradient_to = torch.cat([samples[each][1] for each in parts], dim=-1)
            forward.append(Int8Matrix(self.kernels, weight_oi, bias_o, samples[parts[0]][0]))
            transposed.append(Int8Matrix(self.kernels, weight_oi.T, None, gradient_to))
        norms = layer.input_layernorm.weight, layer.post_attention_layernorm.weight
        packed = _Layer(
            tuple(tuple(map(Tensor.data_ptr, each.operands)) for each in forward + transposed),
            tuple(map(Tensor.data_ptr, norms)),
            *layer.mlp.down_proj.weight.shape,
            self._config.rms_norm_eps,
        )
        packed.owners = forward, transposed, norms  # keeps the addresses valid
        return packed


class _Pass:
    """Holds what the layers of one pass share, and what each saves for the way back."""

    def __init__(
        self,
        model: Int8Layers,
        attention: Any,
        lists: ragged.KeyLists,
        bounds_b: Tensor,
        rotary: tuple[Tensor, Tensor],
        slot_t: Tensor,
        gains_k: Tensor,
    ) -> None:
        self._kernels, self._layers, self._attention = model.kernels, model.layers, attention
        self._lists = lists  # keeps the addresses valid
        self._tree_sizes = ragged.tree_sizes(lists, bounds_b)
        self._slot_n, count_n = slot_t.int().unique_consecutive(return_counts=True)
        if len(slot_t) != attention.queries:
            raise ValueError("each token needs a slot")
        starts_n = pad(count_n.cumsum(0), (1, 0)).int()
        self._indices = gains_k.float(), starts_n, self._slot_n, bounds_b.int()
        self._cos, self._sin = rotary
        self._saved: list[list[Tensor]] = []

    def forward(self, x_td: Tensor, weights_skp: Tensor, saves: bool) -> Tensor:
        if not 0 <= self._slot_n.min() <= self._slot_n.max() < len(weights_skp):
            raise ValueError(f"a token's slot isn't one of the {len(weights_skp)} adapters'")
        self._sizes = _Sizes(*self._tree_sizes, len(self._slot_n), *weights_skp.shape)
        self._scratch = self._empty(*_SCRATCH)
        self._scratch[-1].zero_()  # what lies in its spare rows could be slow to multiply
        for n, factors in enumerate(self._by_layer(weights_skp)):
            own = [x_td, *self._empty(*_SAVED)]
            x_td = torch.empty_like(x_td)
            self._kernels("training_layer", x_td, *own, *self._shared(n, factors, self._sin))
            if saves:
                self._saved.append(own)
        return x_td

    def backward(self, dx_td: Tensor, weights_skp: Tensor) -> Tensor:
        dx_td, gradient_skp = dx_td.contiguous().clone(), torch.zeros_like(weights_skp)
        scratch, unturning = self._empty("right", "wide", "dhidden"), -self._sin
        each = enumerate(zip(*map(self._by_layer, (weights_skp, gradient_skp)), strict=True))
        for n, (factors, gradient) in reversed([*each]):
            tensors = dx_td, gradient, *scratch, *self._saved.pop()
            shared = self._shared(n, factors, unturning)
            self._kernels("training_layer_backward", *tensors, *shared, int(n == 0))
        return gradient_skp

    def _shared(self, n: int, factors: Tensor, sin: Tensor) -> tuple[Any, ...]:
        tensors = factors, *self._indices, self._cos, sin, *self._scratch
        return *tensors, self._layers[n], self._attention, self._sizes

    def _by_layer(self, weights_skp: Tensor) -> tuple[Tensor, ...]:
        return weights_skp.flatten(0, 1).chunk(len(self._layers), 1)

    def _empty(self, *roles: str) -> list[Tensor]:
        sizes = self._layers[0], self._attention, self._sizes, 0
        operands = OPERANDS["training_layer_backward"](*sizes)
        return [operands[role].empty(self._kernels.dtype) for role in roles]


class _Body(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, run: _Pass, x_td: Tensor, weights_skp: Tensor) -> Any:
        ctx.run = run
        ctx.save_for_backward(weights_skp)
        return run.forward(x_td, weights_skp, saves=ctx.needs_input_grad[2])

    @staticmethod
    def backward(ctx: Any, dy_td: Tensor) -> Any:
        return None, None, ctx.run.backward(dy_td, *ctx.saved_tensors)


class _HeadLoss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, kernels: Kernels, x_ld: Tensor, logits_lv: Tensor, head_vd: Tensor, ids_l: Tensor
    ) -> Any:
        if not 0 <= ids_l.min() <= ids_l.max() < len(head_vd):
            raise ValueError("a target lies outside the vocabulary")
        ctx.dx_ld = torch.empty_like(x_ld, dtype=torch.float32)
        loss_l = ctx.dx_ld.new_empty(len(x_ld))
        tensors = loss_l, ctx.dx_ld, logits_lv, head_vd, ids_l.int()
        kernels("head_loss", *tensors, len(x_ld), *head_vd.shape)
        return loss_l

    @staticmethod
    def backward(ctx: Any, gradient_l: Tensor) -> Any:
        return None, ctx.dx_ld * gradient_l[:, None], None, None, None
