"""Computes attention inside each prefix tree of a packed row, not over the whole masked row.

Scores are float32 in any precision. Qwen2.5's raw q.k reaches 264,000, where bfloat16 has steps of
2,048, and the softmax of such rounded scores is noise.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from lorakiln.models.ops.native import Kernels
from lorakiln.models.ops.ragged import KeyLists, TreeAttention, is_supported

PACKED_ATTENTION = "lorakiln_packed"


@dataclass(eq=False)
class TreeBlocks:
    """Lays the trees of a row of t tokens into blocks of s lanes that are w places wide.

    No projection sees the empty places. All layers share what is worked out here.
    """

    tokens: list[Tensor]
    """Holds for each block the token at each place, or -1 for an empty place: [s, w]."""
    end_t: Tensor
    """A token is attended to by the tokens from itself up to this index."""
    positions_t: Tensor
    _orders: dict[int, tuple[Tensor, Tensor]] = field(default_factory=dict)
    _masks: dict[object, list[Tensor]] = field(default_factory=dict)
    _lists: dict[int | None, tuple[KeyLists, Tensor]] = field(default_factory=dict)

    def key_lists(self, window: int | None) -> tuple[KeyLists, Tensor]:
        """Returns the key lists and tree bounds that the CPU kernel takes in place of blocks."""
        if window not in self._lists:
            positions_t, end_t = self.positions_t.numpy(), self.end_t.numpy()
            bounds_b = torch.from_numpy(np.flatnonzero(np.append(positions_t, 0) == 0))
            self._lists[window] = KeyLists.of_trees(positions_t, end_t, window), bounds_b
        return self._lists[window]

    def order(self, heads: int) -> tuple[Tensor, Tensor]:
        """Returns the rows of [t * heads] that make each block's [s, heads, w], and the inverse."""
        if heads not in self._orders:
            head_h1 = torch.arange(heads, device=self.end_t.device)[:, None]
            there_n = torch.cat([(t[:, None] * heads + head_h1).flatten() for t in self.tokens])
            # The rows of empty places are negative, and so fall on a spare token at the end.
            back_m = inverse_order(there_n, (len(self.end_t) + 1) * heads)[:-heads]
            self._orders[heads] = there_n.clamp(min=0), back_m
        return self._orders[heads]

    def masks(self, group: int, window: int | None, dtype: torch.dtype) -> list[Tensor]:
        """Returns each block's additive attention mask: [s, 1, group * w, w]."""
        if (kind := (group, window, dtype)) not in self._masks:
            hidden = (~self._sees(token_sw, window) for token_sw in self.tokens)
            self._masks[kind] = [additive_mask(each, group, dtype) for each in hidden]
        return self._masks[kind]

    def _sees(self, token_sw: Tensor, window: int | None) -> Tensor:
        """Returns the boolean mask. An empty place sees only itself, so it passes no gradient."""
        query_sw1, key_s1w = token_sw[:, :, None], token_sw[:, None]
        sees_sww = (key_s1w >= 0) & (key_s1w <= query_sw1) & (query_sw1 < self.end_t[key_s1w])
        if window:
            sees_sww &= self.positions_t[query_sw1] - self.positions_t[key_s1w] < window
        return sees_sww | torch.eye(token_sw.shape[1], dtype=torch.bool, device=token_sw.device)


def inverse_order(there_n: Tensor, rows: int) -> Tensor:
    """Returns for each of so many rows its place in `there_n`, or any one if it has several."""
    back_m = there_n.new_empty(rows)
    back_m[there_n] = torch.arange(len(there_n), device=there_n.device)
    return back_m


def additive_mask(hidden_swl: Tensor, group: int, dtype: torch.dtype) -> Tensor:
    """Returns -inf where a key is hidden from a query, and else 0: [s, 1, group * w, l].

    Query heads that share a key head go below one another, so keys and values aren't copied.
    """
    mask_swl = torch.zeros_like(hidden_swl, dtype=dtype).masked_fill_(hidden_swl, -torch.inf)
    return mask_swl.repeat(1, group, 1)[:, None]


class _PermuteRows(torch.autograd.Function):
    """Selects rows, with a gradient that gathers where autograd's own would scatter, slowly."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, there: Tensor, back: Tensor) -> Any:
        ctx.back = back
        return rows.index_select(0, there)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return gradient.contiguous().index_select(0, ctx.back), None, None


def _by_block(masks: list[Tensor], rows_nd: Tensor, axis: int) -> list[Tensor]:
    """Returns each block's rows as [s, key heads, places, d]. The masks' `axis` counts places."""
    places = [len(mask) * mask.shape[axis] for mask in masks]
    heads = len(rows_nd) // sum(places)
    pieces = zip(rows_nd.split([heads * count for count in places]), masks, strict=True)
    return [piece.view(len(mask), heads, -1, piece.shape[1]) for piece, mask in pieces]


def _packed_attention(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    blocks: TreeBlocks,
    kernels: Kernels | None,
    scaling: float | None = None,
    sliding_window: int | None = None,
    softcap: float | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """Takes [1, heads, t, d] and returns [1, t, heads, d], as transformers expects."""
    heads, tokens, size = query.shape[1:]
    scaling = scaling or size**-0.5
    if kernels and softcap is None and is_supported(kernels, size):
        qkv = (states.squeeze(0).transpose(0, 1) for states in (query, key, value))
        out_thd = TreeAttention.apply(kernels, *blocks.key_lists(sliding_window), scaling, *qkv)
        return out_thd[None], None
    masks = blocks.masks(heads // key.shape[1], sliding_window, attention_dtype(query, softcap))

    def blocked(states: Tensor) -> Tensor:
        rows_md = states.transpose(1, 2).reshape(-1, size)
        return _PermuteRows.apply(rows_md, *blocks.order(states.shape[1]))

    q_nd, k_md, v_md = map(blocked, (query, key, value))
    qkv_blocks = _by_block(masks, q_nd, 2), _by_block(masks, k_md, 3), _by_block(masks, v_md, 3)
    outputs = [attend(*each, scaling, softcap) for each in zip(*qkv_blocks, masks, strict=True)]
    out_nd = torch.cat([each.reshape(-1, size) for each in outputs])
    out_md = _PermuteRows.apply(out_nd, *blocks.order(heads)[::-1])
    return out_md.view(1, tokens, heads, size), None


def attention_dtype(query: Tensor, softcap: float | None) -> torch.dtype:
    """Returns the dtype to attend in, which is that of the mask.

    CUDA's fused kernels keep float32 scores themselves. A CPU's is slow in bfloat16, and none caps.
    """
    return query.dtype if query.is_cuda and softcap is None else torch.float32


def attend(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor, scaling: float, softcap: float | None
) -> Tensor:
    dtype, (q, k, v) = q.dtype, (each.to(mask.dtype) for each in (q, k, v))
    if softcap is None:
        return scaled_dot_product_attention(q, k, v, mask, scale=scaling).to(dtype)
    scores = softcap * torch.tanh(q @ k.mT * (scaling / softcap))
    return ((scores + mask).softmax(-1) @ v).to(dtype)


AttentionInterface.register(PACKED_ATTENTION, _packed_attention)
