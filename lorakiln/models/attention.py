"""Attention inside each tree of a packed row. Over the whole row, nearly all would be masked."""

from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

PACKED_ATTENTION = "lorakiln_packed"
FUSED_ON = ("cuda",)
"""On a CPU, torch's fused bfloat16 kernel is several times slower than plain products."""
_MOST_PADDING = 1.25


class Blocks:
    """Trees of like size, each padded to its block's width w. No projection sees the padding.

    All layers share what is worked out here.
    """

    def __init__(self, trees: list[range], end_t: Tensor, positions_t: Tensor) -> None:
        groups: list[list[range]] = []
        for tree in sorted(trees, key=len):
            if not groups or len(tree) > _MOST_PADDING * max(len(groups[-1][0]), 16):
                groups.append([])
            groups[-1].append(tree)
        self._blocks: list[tuple[Tensor, Tensor]] = []
        for group in groups:
            start_s, stop_s = end_t.new_tensor([(tree.start, tree.stop) for tree in group]).T
            place_sw = start_s[:, None] + torch.arange(len(group[-1]), device=end_t.device)
            is_real_sw = place_sw < stop_s[:, None]
            self._blocks.append((place_sw.minimum(stop_s[:, None] - 1), is_real_sw))
        self._end_t, self._positions_t = end_t, positions_t
        self.order = cache(self._order)
        self.masks = cache(self._masks)

    def _order(self, key_heads: int, group: int) -> tuple[Tensor, Tensor, Tensor]:
        """How [t, heads] becomes every block's [s, key heads, group, w]; the way back; the padding.

        Query heads that share a key head go below one another, so keys and values aren't copied.
        """
        heads = key_heads * group
        head_h1 = torch.arange(heads, device=self._end_t.device)[:, None]
        there_n = torch.cat([(p[:, None] * heads + head_h1).flatten() for p, _ in self._blocks])
        is_real_n = torch.cat([r[:, None].expand(-1, heads, -1).flatten() for _, r in self._blocks])
        back_m = there_n.new_empty(len(self._end_t) * heads)
        back_m[there_n[is_real_n]] = is_real_n.nonzero()[:, 0]
        return there_n, back_m, (~is_real_n).nonzero()[:, 0]

    def _masks(self, group: int, window: int | None, dtype: torch.dtype) -> list[Tensor]:
        """For each block, what to add to its scores: [s, 1, group * w, w]."""
        masks = []
        for place_sw, is_real_sw in self._blocks:
            query_sw1, key_s1w = place_sw[:, :, None], place_sw[:, None]
            sees_sww = (key_s1w <= query_sw1) & (query_sw1 < self._end_t[key_s1w])
            sees_sww &= is_real_sw[:, None]
            if window:
                sees_sww &= self._positions_t[query_sw1] - self._positions_t[key_s1w] < window
            mask_sww = torch.zeros_like(sees_sww, dtype=dtype).masked_fill(~sees_sww, -torch.inf)
            masks.append(mask_sww.repeat(1, group, 1)[:, None])
        return masks


class _Rearranged(torch.autograd.Function):
    """Picks rows. Its gradient picks them back, where autograd's own would scatter, slowly."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, there: Tensor, back: Tensor, unused: Tensor | None) -> Any:
        ctx.back, ctx.unused = back, unused
        return rows.index_select(0, there)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        rows = gradient.contiguous().index_select(0, ctx.back)
        return rows if ctx.unused is None else rows.index_fill_(0, ctx.unused, 0), None, None, None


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
        there_n, back_m, _ = blocks.order(key_heads, group)
        rows_md = states.transpose(1, 2).reshape(-1, size)
        rows_nd = _Rearranged.apply(rows_md, there_n, back_m, None)
        pieces = rows_nd.split([len(mask) * key_heads * group * mask.shape[-1] for mask in masks])
        return [p.view(len(m), key_heads, -1, size) for p, m in zip(pieces, masks, strict=True)]

    inputs = zip(blocked(query, group), blocked(key, 1), blocked(value, 1), masks, strict=True)
    out_nd = torch.cat([attend(*each, scaling, softcap).reshape(-1, size) for each in inputs])
    there_n, back_m, padding = blocks.order(key_heads, group)
    return _Rearranged.apply(out_nd, back_m, there_n, padding).view(1, tokens, heads, size), None


def attend(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor, scaling: float, softcap: float | None
) -> Tensor:
    if softcap is not None:
        return (softcap * torch.tanh(q @ k.mT * (scaling / softcap)) + mask).softmax(-1) @ v
    if q.device.type in FUSED_ON:
        return scaled_dot_product_attention(q, k, v, mask, scale=scaling)
    return torch.add(mask, q @ k.mT, alpha=scaling).softmax(-1) @ v


AttentionInterface.register(PACKED_ATTENTION, _packed_attention)
