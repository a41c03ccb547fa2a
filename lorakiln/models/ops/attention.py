"""Attention inside each tree of a packed row. Over the whole row, nearly all would be masked."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

PACKED_ATTENTION = "lorakiln_packed"


@dataclass(eq=False)
class Blocks:
    """The trees of a row of t tokens, laid into blocks of s lanes that are w places wide.

    No projection sees the empty places. All layers share what is worked out here.
    """

    tokens: list[Tensor]
    """For each block, the token at each place, or -1: [s, w]."""
    lane_t: Tensor
    """How many places, through all blocks, come before each token's lane."""
    column_t: Tensor
    width_t: Tensor
    end_t: Tensor
    """A token is seen by those from itself up to this one."""
    positions_t: Tensor
    _orders: dict[int, tuple[Tensor, Tensor]] = field(default_factory=dict)
    _masks: dict[object, list[Tensor]] = field(default_factory=dict)

    def order(self, heads: int) -> tuple[Tensor, Tensor]:
        """The rows of [t * heads] that make every block's [s, heads, w], and the way back."""
        if heads not in self._orders:
            head_h = torch.arange(heads, device=self.end_t.device)
            places = [t.clamp(min=0)[:, None] * heads + head_h[:, None] for t in self.tokens]
            first_t = self.lane_t * heads + self.column_t
            back_th = first_t[:, None] + self.width_t[:, None] * head_h
            self._orders[heads] = torch.cat([p.flatten() for p in places]), back_th.flatten()
        return self._orders[heads]

    def masks(self, group: int, window: int | None, dtype: torch.dtype) -> list[Tensor]:
        """For each block, what to add to its scores: [s, 1, group * w, w].

        Query heads that share a key head go below one another, so keys and values aren't copied.
        """
        if (kind := (group, window, dtype)) not in self._masks:
            hidden = (~self._sees(token_sw, window).repeat(1, group, 1) for token_sw in self.tokens)
            self._masks[kind] = [
                torch.zeros_like(each, dtype=dtype).masked_fill_(each, -torch.inf)[:, None]
                for each in hidden
            ]
        return self._masks[kind]

    def _sees(self, token_sw: Tensor, window: int | None) -> Tensor:
        """An empty place sees only itself, and so passes no gradient to any token."""
        query_sw1, key_s1w = token_sw[:, :, None], token_sw[:, None]
        sees_sww = (key_s1w >= 0) & (key_s1w <= query_sw1) & (query_sw1 < self.end_t[key_s1w])
        if window:
            sees_sww &= self.positions_t[query_sw1] - self.positions_t[key_s1w] < window
        return sees_sww | torch.eye(token_sw.shape[1], dtype=torch.bool, device=token_sw.device)


class _Rearranged(torch.autograd.Function):
    """Picks rows. Its gradient picks them back, where autograd's own would scatter, slowly."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, there: Tensor, back: Tensor) -> Any:
        ctx.back = back
        return rows.index_select(0, there)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return gradient.contiguous().index_select(0, ctx.back), None, None


def _packed_attention(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    blocks: Blocks,
    scaling: float,
    sliding_window: int | None = None,
    softcap: float | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """Takes [1, heads, t, d] and returns [1, t, heads, d], as transformers expects."""
    heads, tokens, size = query.shape[1:]
    key_heads = key.shape[1]
    masks = blocks.masks(group := heads // key_heads, sliding_window, query.dtype)

    def blocked(states: Tensor, group: int) -> list[Tensor]:
        there_n, back_m = blocks.order(key_heads * group)
        rows_md = states.transpose(1, 2).reshape(-1, size)
        rows_nd = _Rearranged.apply(rows_md, there_n, back_m)
        pieces = rows_nd.split([len(mask) * key_heads * group * mask.shape[-1] for mask in masks])
        return [p.view(len(m), key_heads, -1, size) for p, m in zip(pieces, masks, strict=True)]

    inputs = zip(blocked(query, group), blocked(key, 1), blocked(value, 1), masks, strict=True)
    out_nd = torch.cat([attend(*each, scaling, softcap).reshape(-1, size) for each in inputs])
    there_n, back_m = blocks.order(heads)
    return _Rearranged.apply(out_nd, back_m, there_n).view(1, tokens, heads, size), None


def is_fused(q: Tensor) -> bool:
    """On a CPU, torch's fused bfloat16 kernel is several times slower than plain products."""
    return q.is_cuda or q.dtype == torch.float32


def attend(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor, scaling: float, softcap: float | None
) -> Tensor:
    if softcap is not None:
        return (softcap * torch.tanh(q @ k.mT * (scaling / softcap)) + mask).softmax(-1) @ v
    if is_fused(q):
        return scaled_dot_product_attention(q, k, v, mask, scale=scaling)
    return torch.add(mask, q @ k.mT, alpha=scaling).softmax(-1) @ v


AttentionInterface.register(PACKED_ATTENTION, _packed_attention)
