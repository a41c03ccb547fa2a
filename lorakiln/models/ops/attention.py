"""Computes attention inside each prefix tree of a packed row, not over the whole masked row."""

from collections.abc import Iterator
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
FUSED_CPU_DTYPES = (torch.float32,)
"""On a CPU, torch's fused bfloat16 kernel is several times slower than plain products."""


@dataclass(eq=False)
class Blocks:
    """Lays the trees of a row of t tokens into blocks of s lanes that are w places wide.

    No projection sees the empty places. All layers share what is worked out here.
    """

    tokens: list[Tensor]
    """Holds for each block the token at each place, or -1 for an empty place: [s, w]."""
    lane_t: Tensor
    """Counts the places, through all blocks, that come before each token's lane."""
    column_t: Tensor
    width_t: Tensor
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
            head_h = torch.arange(heads, device=self.end_t.device)
            places = [t.clamp(min=0)[:, None] * heads + head_h[:, None] for t in self.tokens]
            first_t = self.lane_t * heads + self.column_t
            back_th = first_t[:, None] + self.width_t[:, None] * head_h
            self._orders[heads] = torch.cat([p.flatten() for p in places]), back_th.flatten()
        return self._orders[heads]

    def masks(self, group: int, window: int | None, dtype: torch.dtype) -> list[Tensor]:
        """Returns each block's additive attention mask: [s, 1, group * w, w].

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
        """Returns the boolean mask. An empty place sees only itself, so it passes no gradient."""
        query_sw1, key_s1w = token_sw[:, :, None], token_sw[:, None]
        sees_sww = (key_s1w >= 0) & (key_s1w <= query_sw1) & (query_sw1 < self.end_t[key_s1w])
        if window:
            sees_sww &= self.positions_t[query_sw1] - self.positions_t[key_s1w] < window
        return sees_sww | torch.eye(token_sw.shape[1], dtype=torch.bool, device=token_sw.device)


class _PermuteRows(torch.autograd.Function):
    """Selects rows, with a gradient that gathers where autograd's own would scatter, slowly."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, there: Tensor, back: Tensor) -> Any:
        ctx.back = back
        return rows.index_select(0, there)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return gradient.contiguous().index_select(0, ctx.back), None, None


class _BlockAttention(torch.autograd.Function):
    """Computes attention by plain matrix products, with one output buffer for all blocks."""

    @staticmethod
    def forward(
        ctx: Any, q_nd: Tensor, k_md: Tensor, v_md: Tensor, masks: list[Tensor], scaling: float
    ) -> Any:
        out_nd, probs = torch.empty_like(q_nd), []
        for mask, q, out, k, v in _by_block(masks, [q_nd, out_nd], [k_md, v_md]):
            probs.append(_probabilities(q, k, mask, scaling))
            torch.matmul(probs[-1], v, out=out)
        ctx.save_for_backward(q_nd, k_md, v_md, *probs)
        ctx.masks, ctx.scaling = masks, scaling
        return out_nd

    @staticmethod
    def backward(ctx: Any, dout_nd: Tensor) -> Any:
        q_nd, k_md, v_md, *probs = ctx.saved_tensors
        dq_nd, dk_md, dv_md = map(torch.empty_like, (q_nd, k_md, v_md))
        blocks = _by_block(ctx.masks, [q_nd, dq_nd, dout_nd], [k_md, dk_md, v_md, dv_md])
        for p, (_, q, dq, dout, k, dk, v, dv) in zip(probs, blocks, strict=True):
            dscores = torch.ops.aten._softmax_backward_data(dout @ v.mT, p, -1, p.dtype)
            torch.matmul(p.mT, dout, out=dv)
            torch.matmul(dscores, k, out=dq)
            torch.matmul(dscores.mT, q, out=dk)
        return dq_nd.mul_(ctx.scaling), dk_md.mul_(ctx.scaling), dv_md, None, None


def _by_block(
    masks: list[Tensor], like_queries: list[Tensor], like_keys: list[Tensor]
) -> Iterator[tuple[Tensor, ...]]:
    """Yields each block's mask, and its part of each of the rows as [s, key heads, places, d]."""

    def parts(rows_nd: Tensor, axis: int) -> list[Tensor]:
        places = [len(mask) * mask.shape[axis] for mask in masks]
        heads = len(rows_nd) // sum(places)
        pieces = zip(rows_nd.split([heads * count for count in places]), masks, strict=True)
        return [piece.unflatten(0, (len(mask), heads, -1)) for piece, mask in pieces]

    columns = [*(parts(rows, 2) for rows in like_queries), *(parts(rows, 3) for rows in like_keys)]
    return zip(masks, *columns, strict=True)


def _packed_attention(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    blocks: Blocks,
    kernels: Kernels | None,
    scaling: float,
    sliding_window: int | None = None,
    softcap: float | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """Takes [1, heads, t, d] and returns [1, t, heads, d], as transformers expects."""
    heads, tokens, size = query.shape[1:]
    if kernels and softcap is None and is_supported(kernels, size):
        qkv = (states.squeeze(0).transpose(0, 1) for states in (query, key, value))
        out_thd = TreeAttention.apply(kernels, *blocks.key_lists(sliding_window), scaling, *qkv)
        return out_thd[None], None
    masks = blocks.masks(heads // key.shape[1], sliding_window, query.dtype)

    def blocked(states: Tensor) -> Tensor:
        rows_md = states.transpose(1, 2).reshape(-1, size)
        return _PermuteRows.apply(rows_md, *blocks.order(states.shape[1]))

    q_nd, k_md, v_md = map(blocked, (query, key, value))
    if softcap is None and not _is_fused(q_nd):
        out_nd = _BlockAttention.apply(q_nd, k_md, v_md, masks, scaling)
    else:
        inputs = _by_block(masks, [q_nd], [k_md, v_md])
        outputs = [attend(q, k, v, mask, scaling, softcap) for mask, q, k, v in inputs]
        out_nd = torch.cat([each.reshape(-1, size) for each in outputs])
    out_md = _PermuteRows.apply(out_nd, *blocks.order(heads)[::-1])
    return out_md.view(1, tokens, heads, size), None


def attend(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor, scaling: float, softcap: float | None
) -> Tensor:
    if softcap is not None:
        return (softcap * torch.tanh(q @ k.mT * (scaling / softcap)) + mask).softmax(-1) @ v
    if _is_fused(q):
        return scaled_dot_product_attention(q, k, v, mask, scale=scaling)
    return _probabilities(q, k, mask, scaling) @ v


def _is_fused(q: Tensor) -> bool:
    return q.is_cuda or q.dtype in FUSED_CPU_DTYPES


def _probabilities(q: Tensor, k: Tensor, mask: Tensor, scaling: float) -> Tensor:
    scores = q @ k.mT
    return torch.add(mask, scores, alpha=scaling, out=scores).softmax(-1)


AttentionInterface.register(PACKED_ATTENTION, _packed_attention)
