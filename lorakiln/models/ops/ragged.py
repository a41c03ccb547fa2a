"""Computes attention on a CPU, in which each query has its own list of keys."""

import ctypes
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor
from torch.nn.functional import pad

from lorakiln.models.ops.native import WIDTH_MULTIPLE, Kernels

MAX_HEAD_SIZE = 256


@dataclass(frozen=True)
class KeyLists:
    """Query t sees the `count_t[t]` keys that are listed in `keys_n` from `first_t[t]` on."""

    keys_n: NDArray[np.int32]
    first_t: NDArray[np.int32]
    count_t: NDArray[np.int32]

    @classmethod
    def of(cls, *arrays: ArrayLike) -> Self:
        return cls(*(np.ascontiguousarray(array, np.int32) for array in arrays))

    @classmethod
    def of_trees(cls, positions_t: NDArray[Any], end_t: NDArray[Any], window: int | None) -> Self:
        """Lists each token's path from the root. It is seen from itself up to `end_t`."""
        token_t, length_t = np.arange(len(end_t)), positions_t + 1
        stop_t, seen_by_t = length_t.cumsum(), end_t - token_t
        key_n = token_t.repeat(seen_by_t)
        query_n = np.arange(len(key_n)) + (end_t - seen_by_t.cumsum())[key_n]
        keys_n = np.empty_like(key_n)
        keys_n[(stop_t - length_t)[query_n] + positions_t[key_n]] = key_n
        count_t = length_t.clip(max=window)
        return cls.of(keys_n, stop_t - count_t, count_t)

    @cached_property
    def max_keys(self) -> int:
        return int(self.count_t.max())


class PositionBias:
    """The score of query t for the n-th key in its list gains `table_hx[head, at_t[t] + n]`."""

    def __init__(self, table_hx: Tensor, at_t: ArrayLike) -> None:
        # The kernel reads whole vectors.
        self.table_hx = pad(table_hx.float(), (0, WIDTH_MULTIPLE)).contiguous()
        self.at_t = np.ascontiguousarray(at_t, np.int32)


def is_supported(kernels: Kernels, head_size: int) -> bool:
    return kernels.supports(head_size) and head_size <= MAX_HEAD_SIZE


def ragged_attention(
    kernels: Kernels,
    qkv: tuple[Tensor, Tensor, Tensor],
    lists: KeyLists,
    scaling: float = 1,
    bias: PositionBias | None = None,
) -> Tensor:
    """Returns attention over q, k and v, each [tokens, heads, size] with any token stride."""
    out_thd = qkv[0].new_empty(qkv[0].shape)
    kernels("attention", out_thd, _arguments(kernels, qkv, lists, scaling, bias))
    return out_thd


class TreeAttention(torch.autograd.Function):
    """Computes self-attention and its gradient. `bounds_b` has each tree's start, then the end."""

    @staticmethod
    def forward(
        ctx: Any, kernels: Kernels, lists: KeyLists, bounds_b: Tensor, scaling: float, *qkv: Tensor
    ) -> Any:
        q, k, v = (each.contiguous() for each in qkv)
        ctx.save_for_backward(q, k, v)
        ctx.given = kernels, lists, bounds_b.int(), scaling
        return ragged_attention(kernels, (q, k, v), lists, scaling)

    @staticmethod
    def backward(ctx: Any, dout_thd: Tensor) -> Any:
        (kernels, lists, bounds_b, scaling), qkv = ctx.given, ctx.saved_tensors
        gradients, scratch = [*map(torch.empty_like, qkv)], torch.empty(2 * qkv[1].numel())
        kernels(
            "attention_backward",
            *(*gradients, scratch, dout_thd.contiguous()),
            *(_arguments(kernels, qkv, lists, scaling, None), bounds_b, len(bounds_b) - 1),
        )
        return None, None, None, None, *gradients


_POINTERS = "q k v keys first count bias_at bias"
_LONGS = "q_stride k_stride v_stride bias_stride queries heads key_heads size most_keys"


class _Arguments(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in _POINTERS.split()),
        *((name, ctypes.c_long) for name in _LONGS.split()),
        ("scaling", ctypes.c_float),
    )


def _arguments(
    kernels: Kernels,
    qkv: tuple[Tensor, Tensor, Tensor],
    lists: KeyLists,
    scaling: float,
    bias: PositionBias | None,
) -> _Arguments:
    queries, heads, size = qkv[0].shape
    assert all(each.dtype == kernels.dtype and each[0].is_contiguous() for each in qkv)
    assert len(lists.count_t) == queries
    return _Arguments(
        *(each.data_ptr() for each in qkv),
        *(array.ctypes.data for array in (lists.keys_n, lists.first_t, lists.count_t)),
        *((bias.at_t.ctypes.data, bias.table_hx.data_ptr()) if bias else (None, None)),
        *(each.stride(0) for each in qkv),
        bias.table_hx.stride(0) if bias else 0,
        *(queries, heads, qkv[1].shape[1], size, lists.max_keys, scaling),
    )
